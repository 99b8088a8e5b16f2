//! The life of a sandbox that exists.

use axum::Json;
use axum::http::StatusCode;
use rewarm_api::{Code, VmInfo, VmState};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::Body;
use rewarm_daemon::{Error, Result};
use rewarm_images::Reporter;
use rewarm_machine::to_the_end;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use crate::creation::Rest;
use crate::record::{self, DEFAULT_TIMEOUT_S, Record, end_after};

pub(crate) async fn locked(call: &Call) -> Result<(OwnedMutexGuard<()>, VmInfo, Record)> {
    let lock = record::lock_record(call, call.vm()).await;
    record::get(call, call.vm()).await.map(|(vm, record)| (lock, vm, record))
}

pub(crate) async fn show(call: Call) -> Result<Json<Value>> {
    let (vm, record) = record::get(&call, call.vm()).await?;
    record.describe_for(&call, &vm).await.map(Json)
}

pub(crate) async fn kill(call: Call) -> Result<StatusCode> {
    let (vm, _) = record::get(&call, call.vm()).await?;
    to_the_end(async move { record::remove(&call, vm.id).await }).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Timeout {
    timeout: Option<u32>,
    #[serde(flatten)]
    rest: Rest,
}

/// Resumes a paused sandbox. A running one's timeout may become later, and never sooner.
pub(crate) async fn connect(call: Call, body: Body) -> Result<(StatusCode, Json<Value>)> {
    let Timeout { timeout, rest } = body.json()?;
    rest.refuse()?;
    to_the_end(async move {
        let (_lock, vm, mut record) = locked(&call).await?;
        let timeout_s = timeout.unwrap_or(DEFAULT_TIMEOUT_S);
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
            record::prolong(&call, vm.id, &mut record, timeout_s).await?;
        } else {
            record::save(&call, vm.id, &record).await?;
        }
        Ok((status, Json(record.describe_for(&call, &vm).await?)))
    })
    .await
}

pub(crate) async fn set_timeout(call: Call, body: Body) -> Result<StatusCode> {
    let timeout_s =
        body.json::<Timeout>()?.timeout.ok_or_else(|| Error::malformed("missing field `timeout`"))?;
    let (_lock, vm, mut record) = locked(&call).await?;
    if record.end.is_none() {
        return Err(Error::new(Code::UnknownVm, format!("{} is paused", vm.id)));
    }
    record::prolong(&call, vm.id, &mut record, timeout_s).await.map(|()| StatusCode::NO_CONTENT)
}

pub(crate) async fn pause(call: Call, body: Body) -> Result<StatusCode> {
    body.json::<Rest>()?.refuse()?;
    to_the_end(async move {
        let _in_progress = call.streams.token();
        let (_lock, vm, record) = locked(&call).await?;
        if record.end.is_none() {
            return Err(Error::new(Code::WrongState, format!("{} is paused already", vm.id)));
        }
        // The SDKs read any 409 as that.
        let failed = |failure: Error| match failure.code.status() {
            StatusCode::CONFLICT => Error::new(Code::Internal, failure),
            _ => failure,
        };
        record::pause(&call, &vm, record).await.map(|()| StatusCode::NO_CONTENT).map_err(failed)
    })
    .await
}
