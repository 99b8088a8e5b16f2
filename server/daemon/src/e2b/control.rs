//! The life of a sandbox that exists.

use axum::Json;
use axum::http::StatusCode;
use rewarm_images::Reporter;
use rewarm_leases::to_the_end;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::creation::Rest;
use super::record::{DEFAULT_TIMEOUT_S, Record, end_after};
use crate::access::Call;
use crate::api::{VmInfo, VmState};
use crate::http::Body;
use crate::{Code, Failure};

async fn take_turn(call: &Call) -> Result<(OwnedMutexGuard<()>, VmInfo, Record), Failure> {
    let turn = call.sandboxes.turns.take(call.runtime.info(call.vm())?.id).await;
    call.sandbox(call.vm()).await.map(|(vm, record)| (turn, vm, record))
}

pub(super) async fn show(call: Call) -> Result<Json<Value>, Failure> {
    let (vm, record) = call.sandbox(call.vm()).await?;
    record.describe_for(&call, &vm).await.map(Json)
}

pub(super) async fn kill(call: Call) -> Result<StatusCode, Failure> {
    let (vm, _) = call.sandbox(call.vm()).await?;
    to_the_end(async move { call.remove_sandbox(vm.id).await }).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Timeout {
    timeout: Option<u32>,
    #[serde(flatten)]
    rest: Rest,
}

/// It resumes a paused sandbox. It may make a running one's timeout later, and never sooner.
pub(super) async fn connect(call: Call, body: Body) -> Result<(StatusCode, Json<Value>), Failure> {
    let Timeout { timeout, rest } = body.json()?;
    rest.refuse()?;
    to_the_end(async move {
        let ((_turn, vm, mut record), timeout_s) =
            (take_turn(&call).await?, timeout.unwrap_or(DEFAULT_TIMEOUT_S));
        let status = if record.end.is_some() { StatusCode::OK } else { StatusCode::CREATED };
        if vm.state != VmState::Running {
            let context = call.keeping_engine(call.options.context.clone(), vm.engine).await;
            let settings = call.settings(context, &Reporter::new(drop)).await?;
            call.attend(call.state.resume_vm(call.vm(), false, settings, Reporter::new(drop))).await?;
        }
        if !record.issuers.contains(&call.who.token) {
            record.issuers.push(call.who.token);
        }
        if record.end < end_after(timeout_s) {
            call.prolong(vm.id, &mut record, timeout_s).await?;
        } else {
            call.save_sandbox(vm.id, &record).await?;
        }
        Ok((status, Json(record.describe_for(&call, &vm).await?)))
    })
    .await
}

pub(super) async fn set_timeout(call: Call, body: Body) -> Result<StatusCode, Failure> {
    let timeout_s =
        body.json::<Timeout>()?.timeout.ok_or_else(|| Failure::malformed("missing field `timeout`"))?;
    let (_turn, vm, mut record) = take_turn(&call).await?;
    if record.end.is_none() {
        return Err(Failure::new(Code::UnknownVm, format!("{} is paused", vm.id)));
    }
    call.prolong(vm.id, &mut record, timeout_s).await.map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn pause(call: Call, body: Body) -> Result<StatusCode, Failure> {
    body.json::<Rest>()?.refuse()?;
    to_the_end(async move {
        let (_in_progress, (_turn, vm, record)) = (call.streams.token(), take_turn(&call).await?);
        if record.end.is_none() {
            return Err(Failure::new(Code::WrongState, format!("{} is paused already", vm.id)));
        }
        // The SDKs read any 409 as that.
        let failed = |failure: Failure| match failure.status() {
            StatusCode::CONFLICT => Failure::new(Code::Internal, failure),
            _ => failure,
        };
        call.pause_sandbox(&vm, record).await.map(|()| StatusCode::NO_CONTENT).map_err(failed)
    })
    .await
}
