//! Each route, from its request to the runtime and back.

mod access;
mod images;
mod sessions;
mod snapshots;
mod store;

use std::sync::Arc;

use axum::extract::{self, Path, Request, WebSocketUpgrade};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use rewarm_agent_runtime::{Terms, VmState};

use crate::api::{Lease, Renew, Shutdown, Status, Target, VmInfo, VmLogs, WarmUp, Warmed};
use crate::state::State;
use crate::{Code, Failure, socket, stream};

type Shared = extract::State<Arc<State>>;
type Answer<T> = Result<Json<T>, Failure>;

pub(crate) fn router(state: &Arc<State>) -> Router {
    Router::new()
        .route("/v1/status", get(status))
        .route("/v1/shutdown", post(shutdown))
        .merge(access::router())
        .merge(images::router())
        .merge(sessions::router())
        .merge(snapshots::router())
        .merge(store::router())
        .route("/v1/vms", get(list_vms))
        .route("/v1/vms/{id}", delete(remove_vm))
        .route("/v1/vms/{id}/logs", get(vm_logs))
        .route("/v1/vms/{id}/renew", post(renew))
        .route("/v1/leases", get(lease))
        .route("/v1/warm-ups", get(warm_up))
        .fallback(async || Failure::new(Code::BadRequest, "this daemon has no such route"))
        .layer(middleware::from_fn_with_state(Arc::clone(state), admit))
        .with_state(Arc::clone(state))
}

async fn admit(state: Shared, request: Request, next: Next) -> Result<Response, Failure> {
    state.admit(request.headers().get(socket::BUILD_HEADER).and_then(|value| value.to_str().ok()))?;
    Ok(next.run(request).await)
}

async fn status(state: Shared) -> Answer<Status> {
    Ok(Json(Status {
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        data_dir: state.options.data_dir.clone(),
        started: state.started,
        on_demand: state.options.on_demand,
        images: state.runtime.images().list()?.len(),
        vms: state.runtime.list().iter().filter(|vm| vm.state != VmState::Stopped).count(),
        warm_vms: state.runtime.warm_vms(),
    }))
}

async fn shutdown(state: Shared, Json(request): Json<Shutdown>) -> Answer<()> {
    state.shut_down(request).await.map(Json)
}

async fn list_vms(state: Shared) -> Json<Vec<VmInfo>> {
    Json(state.runtime.list())
}

async fn remove_vm(state: Shared, Path(id): Path<String>) -> Answer<VmInfo> {
    Ok(Json(state.runtime.remove(&id).await?))
}

async fn vm_logs(state: Shared, Path(id): Path<String>) -> Answer<VmLogs> {
    let (console, services) = state.runtime.logs(&id).await?;
    Ok(Json(VmLogs { console, services: services.into_iter().collect() }))
}

async fn lease(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Lease { context, target, ttl, idle }, peer| async move {
        let settings = state.settings_for(&target, context, &peer.report).await?;
        Ok(state.runtime.lease(target, Terms { ttl, idle }, &settings, &peer.report).await?)
    })
}

async fn renew(state: Shared, Path(id): Path<String>, Json(Renew { ttl }): Json<Renew>) -> Answer<VmInfo> {
    Ok(Json(state.runtime.renew(&id, ttl).await?))
}

async fn warm_up(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, WarmUp { context, target }, peer| async move {
        if matches!(target, Target::Snapshot(_) | Target::Reboot(_)) {
            return Err(Failure::new(Code::BadRequest, "only an image or a repository can be warmed up"));
        }
        let settings = state.settings(context, &peer.report).await?;
        Ok(Warmed { ready: state.runtime.warm_up(target, &settings, &peer.report).await? })
    })
}
