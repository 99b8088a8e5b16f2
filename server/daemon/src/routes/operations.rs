//! The routes for whoever runs the daemon.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use serde_json::Value;

use crate::access::Call;
use crate::api::{Audited, Page, Shutdown, Status, VmState};
use crate::http::{Api, Nothing, Paging, admin, member};
use crate::own_settings::Problem;
use crate::state::State;
use crate::{Code, Failure, metrics};

pub(super) fn add(api: &mut Api) {
    api.get(member("/v1/status", "getStatus", "Show the daemon"), status);
    api.post(admin("/v1/shutdown", "shutDown", "Stop the daemon"), shutdown);
    api.get(admin("/v1/audit", "listAudit", "Read the audit log, newest first"), audit);
    let (route, text) =
        (admin("/metrics", "getMetrics", "Figures for Prometheus"), Api::raw_result(metrics::MEDIA_TYPE));
    api.other::<Nothing, _>((Method::GET, route), (Value::Null, text), scrape);
}

async fn status(call: Call, _: Nothing) -> Result<Status, Failure> {
    Ok(Status {
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        data_dir: call.options.data_dir.clone(),
        started: call.started,
        on_demand: call.options.on_demand,
        images: call.runtime.images().list()?.len(),
        vms: call.runtime.list().iter().filter(|vm| vm.state != VmState::Stopped).count(),
        warm_vms: call.runtime.warm_vms(),
        url: call.url.as_ref().map(|url| url.origin().ascii_serialization()),
        host: call.member.as_ref().map(|member| member.fleet.host().to_owned()),
    })
}

async fn shutdown(call: Call, request: Shutdown) -> Result<(), Failure> {
    call.shut_down(request).await
}

async fn audit(call: Call, paging: Paging) -> Result<Page<Audited>, Failure> {
    call.audited(paging).await
}

async fn scrape(call: Call) -> Result<impl IntoResponse, Failure> {
    Ok(([(CONTENT_TYPE, metrics::MEDIA_TYPE)], metrics::render(&call).await?))
}

/// Anyone may ask, so the answer names no path.
pub(super) async fn readiness(
    extract::State(state): extract::State<Arc<State>>,
) -> Result<StatusCode, Failure> {
    let obstacle = if state.is_draining.load(Ordering::SeqCst) || state.stopping.is_cancelled() {
        "the daemon is exiting"
    } else if matches!(state.settings_problem(None), Some(Problem::Mistake(_))) {
        "the settings file has a mistake"
    } else if state.pool().await.is_err() {
        if state.member.is_some() { "PostgreSQL does not answer" } else { "the database cannot be opened" }
    } else if state.runtime.host().select(state.options.context.engine).await.is_err() {
        "no engine can run here"
    } else {
        return Ok(StatusCode::NO_CONTENT);
    };
    Err(Failure::new(Code::NoDaemon, obstacle))
}
