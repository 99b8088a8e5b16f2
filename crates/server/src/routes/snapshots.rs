//! The routes for snapshots, forks and pauses.

use std::sync::Arc;

use axum::extract::{self, Path, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use serde::de::IgnoredAny;

use super::{Answer, Shared};
use crate::api::{Fork, Resume, Rollback, RolledBack, SnapshotId, SnapshotInfo};
use crate::state::State;
use crate::{Code, Failure, stream};

pub(super) fn router() -> Router<Arc<State>> {
    Router::new()
        .route("/v1/snapshots", get(list))
        .route("/v1/snapshots/{id}", get(show).delete(remove))
        .route("/v1/vms/{id}/snapshot", get(snapshot))
        .route("/v1/vms/{id}/fork", get(fork))
        .route("/v1/vms/{id}/pause", get(pause))
        .route("/v1/vms/{id}/resume", get(resume))
        .route("/v1/vms/{id}/rollback", get(rollback))
}

async fn list(state: Shared) -> Answer<Vec<SnapshotInfo>> {
    Ok(Json(state.runtime.snapshots()?.into_iter().map(Into::into).collect()))
}

async fn show(state: Shared, Path(id): Path<String>) -> Answer<SnapshotInfo> {
    Ok(Json(state.runtime.find_snapshot(parse(&id)?)?.into()))
}

async fn remove(state: Shared, Path(id): Path<String>) -> Answer<SnapshotId> {
    let id = parse(&id)?;
    state.runtime.remove_snapshot(id).await?;
    Ok(Json(id))
}

fn parse(id: &str) -> Result<SnapshotId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::UnknownSnapshot, error))
}

async fn snapshot(
    extract::State(state): Shared,
    Path(id): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    stream::serve(state, upgrade, |state, IgnoredAny, _| async move {
        Ok(SnapshotInfo::from(state.runtime.snapshot(&id).await?))
    })
}

async fn fork(extract::State(state): Shared, Path(id): Path<String>, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Fork { count, ttl }, peer| async move {
        Ok(state.runtime.fork(&id, count, ttl, peer.report.clone()).await?)
    })
}

async fn pause(extract::State(state): Shared, Path(id): Path<String>, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, IgnoredAny, _| async move { Ok(state.runtime.pause(&id).await?) })
}

async fn resume(
    extract::State(state): Shared,
    Path(id): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    stream::serve(state, upgrade, |state, Resume { context, reboot }, peer| async move {
        let context = state.keeping_engine(context, state.runtime.info(&id)?.engine).await;
        let settings = state.settings(context, &peer.report).await?;
        Ok(state.runtime.resume(&id, reboot, settings, peer.report.clone()).await?)
    })
}

async fn rollback(
    extract::State(state): Shared,
    Path(id): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    stream::serve(state, upgrade, |state, Rollback { snapshot }, peer| async move {
        let (vm, previous) = state.runtime.roll_back(&id, snapshot, peer.report.clone()).await?;
        Ok(RolledBack { vm, previous: previous.into() })
    })
}
