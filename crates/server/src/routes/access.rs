//! The routes that reach into a VM.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{self, Path, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};

use super::{Answer, Shared};
use crate::api::{Attach, Command, CommandId, CommandInfo, Connect, Files, Kill, Run};
use crate::command::{self, Visit, files, port};
use crate::state::State;
use crate::stream;

pub(super) fn router() -> Router<Arc<State>> {
    Router::new()
        .route("/v1/runs", get(run))
        .route("/v1/vms/{id}/exec", get(exec))
        .route("/v1/vms/{id}/commands", get(list).post(start_detached))
        .route("/v1/vms/{id}/commands/{command}/attach", get(attach))
        .route("/v1/vms/{id}/commands/{command}/kill", post(kill))
        .route("/v1/vms/{id}/upload", get(upload))
        .route("/v1/vms/{id}/download", get(download))
        .route("/v1/vms/{id}/connect", get(connect))
}

async fn run(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Run { context, target, command }, peer| async move {
        let requested = Instant::now();
        let settings = state.settings_for(&target, context, &peer.report).await?;
        let (vm, hold) = state.runtime.restore(target, &settings, &peer.report).await?;
        let visit = Visit { vm, workspace: &hold, requested, stopping: &state.stopping };
        command::run(visit, None, command, peer).await
    })
}

async fn exec(extract::State(state): Shared, Path(id): Path<String>, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, command: Command, peer| async move {
        let requested = Instant::now();
        let (vm, hold) = state.runtime.hold(&id).await?;
        let visit = Visit { vm, workspace: &hold, requested, stopping: &state.stopping };
        command::run(visit, Some(CommandId::random()), command, peer).await
    })
}

async fn attach(
    extract::State(state): Shared,
    Path((id, name)): Path<(String, String)>,
    upgrade: WebSocketUpgrade,
) -> Response {
    stream::serve(state, upgrade, |state, Attach { offset }, peer| async move {
        let requested = Instant::now();
        let (vm, hold) = state.runtime.hold(&id).await?;
        let visit = Visit { vm, workspace: &hold, requested, stopping: &state.stopping };
        command::attach(visit, &name, offset, peer).await
    })
}

async fn start_detached(
    state: Shared,
    Path(id): Path<String>,
    Json(command): Json<Command>,
) -> Answer<CommandInfo> {
    let (_, hold) = state.runtime.hold(&id).await?;
    command::start_detached(&hold, command).await.map(Json)
}

async fn list(state: Shared, Path(id): Path<String>) -> Answer<Vec<CommandInfo>> {
    let (_, hold) = state.runtime.hold(&id).await?;
    command::list(hold.machine()).await.map(Json)
}

async fn kill(
    state: Shared,
    Path((id, name)): Path<(String, String)>,
    Json(Kill { signal }): Json<Kill>,
) -> Answer<CommandInfo> {
    let (_, hold) = state.runtime.hold(&id).await?;
    command::kill(hold.machine(), &name, signal).await.map(Json)
}

async fn upload(
    extract::State(state): Shared,
    Path(id): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    stream::serve(state, upgrade, |state, request: Files, peer| async move {
        let (_, hold) = state.runtime.hold(&id).await?;
        files::upload(&hold, request, peer).await
    })
}

async fn download(
    extract::State(state): Shared,
    Path(id): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    stream::serve(state, upgrade, |state, request: Files, peer| async move {
        let (_, hold) = state.runtime.hold(&id).await?;
        files::download(&hold, request, peer).await
    })
}

async fn connect(
    extract::State(state): Shared,
    Path(id): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    stream::serve(state, upgrade, |state, Connect { port }, peer| async move {
        let (_, hold) = state.runtime.hold(&id).await?;
        port::connect(hold.machine(), port, peer).await
    })
}
