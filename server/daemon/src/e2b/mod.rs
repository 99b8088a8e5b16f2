//! E2B's API, as its SDKs of version 2 call it. A sandbox is a leased VM with a [`Record`](record::Record).
//!
//! E2B serves commands and files from a daemon in each guest. Here the host serves them, through our own agent, so
//! any image will do and the guest never sees a token.

mod connect;
mod control;
mod creation;
mod entrance;
mod filesystem;
mod listing;
mod process;
mod record;
mod templates;
mod transfer;

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde_json::json;

pub(crate) use self::record::{Sandboxes, enforce_timeouts, wake};
use crate::http::header;
use crate::state::State;
use crate::{Code, Failure};

/// It decides what the SDKs ask for. Later ones have files' metadata, which is not kept here.
const ENVD_VERSION: &str = "0.5.7";

const CONTROL_PREFIXES: [&str; 7] =
    ["/sandboxes", "/v2/", "/v3/", "/snapshots", "/templates", "/volumes", "/secrets"];

/// Those that take a token.
pub(crate) fn control_routes() -> Router<Arc<State>> {
    Router::new()
        .route("/sandboxes", post(creation::create))
        .route("/v2/sandboxes", get(listing::list).post(creation::create))
        .route("/sandboxes/{vm}", get(control::show).delete(control::kill))
        .route("/sandboxes/{vm}/connect", post(control::connect))
        .route("/v2/sandboxes/{vm}/connect", post(control::connect))
        .route("/sandboxes/{vm}/timeout", post(control::set_timeout))
        .route("/sandboxes/{vm}/pause", post(control::pause))
        .route("/sandboxes/{vm}/fork", post(creation::fork))
        .route("/sandboxes/{vm}/snapshots", post(templates::snapshot))
        .route("/snapshots", get(templates::list))
        .route("/templates/{template}", delete(templates::remove))
}

/// Those that take a sandbox's own token, or a signature made with it.
pub(crate) fn sandbox_routes(state: &Arc<State>) -> Router<Arc<State>> {
    Router::new()
        .route("/process.Process/{method}", post(process::serve))
        .route("/filesystem.Filesystem/{method}", post(filesystem::serve))
        .route("/files", get(transfer::download).post(transfer::upload))
        .route("/health", get(async |_: entrance::Sandbox| StatusCode::NO_CONTENT))
        .route_layer(middleware::from_fn_with_state(Arc::clone(state), entrance::by_grant))
}

/// The SDKs would take a 404 for a sandbox that is gone.
pub(crate) fn unsupported_route(path: &str) -> Option<Failure> {
    is_control(path).then(|| unsupported("this call"))
}

fn is_control(path: &str) -> bool {
    CONTROL_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}

fn unsupported(what: &str) -> Failure {
    Failure::new(Code::BadRequest, format!("rewarm does not support {what} of E2B's API"))
}

/// Gives the failures of E2B's routes the shapes that its SDKs read.
pub(crate) async fn reshape_failures(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let (is_control, is_plain) = (is_control(path), path == "/files" || path == "/health");
    let is_rpc = path.starts_with("/process.") || path.starts_with("/filesystem.");
    let is_stream =
        header(request.headers(), "content-type").is_some_and(|kind| kind.starts_with(connect::STREAM));
    let (mut parts, body) = next.run(request).await.into_parts();
    let Some(mut failure) = parts.extensions.remove::<Failure>().filter(|_| is_control || is_plain || is_rpc)
    else {
        return Response::from_parts(parts, body);
    };
    if is_rpc {
        return connect::refusal(failure, is_stream);
    } else if is_plain && failure.code == Code::UnknownVm {
        (parts.status, failure.message) = (StatusCode::BAD_GATEWAY, gone(&failure));
    }
    parts.headers.remove("content-length");
    let body = Json(json!({ "code": parts.status.as_u16(), "message": failure.message }));
    (parts, body).into_response()
}

/// The SDKs look for these words.
fn gone(failure: &Failure) -> String {
    format!("The sandbox was not found: {failure}")
}
