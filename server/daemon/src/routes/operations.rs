//! The routes for whoever runs the daemon.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use rewarm_api::{AuditListing, Audited, Code, Nothing, Page, Paging, Shutdown, Status, VmState, routes};
use rewarm_records::AuditFilter;

use crate::access::Call;
use crate::http::{Api, Paged};
use crate::settings::own::Problem;
use crate::state::State;
use crate::{Error, Result, metrics};

pub(super) fn add(api: &mut Api) {
    api.get(routes::GET_STATUS, status);
    api.post(routes::SHUT_DOWN, shutdown);
    api.get(routes::LIST_AUDIT, audit);
    api.get_raw(routes::GET_METRICS, metrics::MEDIA_TYPE, scrape);
}

async fn status(call: Call, _: Nothing) -> Result<Status> {
    Ok(Status {
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        data_dir: call.options.data_dir.clone(),
        started: call.life.started,
        on_demand: call.options.on_demand,
        images: call.runtime.images().list().len(),
        vms: call.runtime.list_here().iter().filter(|vm| vm.state != VmState::Stopped).count(),
        warm_vms: call.runtime.warm_vms(),
        url: call.url.as_ref().map(|url| url.origin().ascii_serialization()),
        host: call.runtime.fleet().host(),
    })
}

async fn shutdown(call: Call, request: Shutdown) -> Result<()> {
    call.shut_down(request).await
}

async fn audit(call: Call, listing: AuditListing) -> Result<Page<Audited>> {
    let AuditListing { limit, cursor, user, search, failed, before } = listing;
    let paging = Paging { limit, cursor };
    let filter = AuditFilter { user, search, is_failed: failed, before };
    paging.page_of(call.records.audited(&filter, paging.after()?, paging.limit()? + 1).await?)
}

async fn scrape(call: Call) -> Result<impl IntoResponse> {
    Ok(([(CONTENT_TYPE, metrics::MEDIA_TYPE)], metrics::render(&call).await?))
}

/// Anyone may ask, so the answer names no path.
pub(super) async fn readiness(extract::State(state): extract::State<Arc<State>>) -> Result<StatusCode> {
    let obstacle = if state.life.is_draining.load(Ordering::SeqCst) || state.stopping.is_cancelled() {
        "the daemon is exiting"
    } else if matches!(state.settings_problem(None), Some(Problem::Mistake(_))) {
        "the settings file has a mistake"
    } else if state.records.check_answers().is_err() {
        "PostgreSQL does not answer"
    } else if state.records.check_in_place().await.is_err() {
        "the database is lost"
    } else if state.runtime.host().select(state.options.context.engine).await.is_err() {
        "no engine can run here"
    } else {
        return Ok(StatusCode::NO_CONTENT);
    };
    Err(Error::new(Code::NoDaemon, obstacle))
}
