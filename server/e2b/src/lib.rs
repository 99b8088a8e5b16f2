//! E2B's API, as its SDKs of version 2 call it. A sandbox is a leased VM with a [`Record`](record::Record).
//!
//! E2B serves commands and files from a daemon in each guest. Here the host serves them, through the guest init, so
//! any image will do and the guest never sees a token.

#![forbid(unsafe_code)]

mod building;
mod connect;
mod control;
mod creation;
mod entrance;
mod filesystem;
mod interpreter;
mod listing;
mod metrics;
mod network;
mod process;
mod record;
mod rights;
mod templates;
mod timeouts;
mod transfer;

use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use rewarm_api::Code;
use rewarm_daemon::access::Call;
use rewarm_daemon::base_image::BuiltIn;
use rewarm_daemon::http::header;
use rewarm_daemon::{Chore, Error, Result, Service, State, chores};
use serde_json::json;

use crate::building::{tags, uploads};

/// The version of E2B's guest daemon that is reported, which decides what the SDKs ask for. Later ones have files'
/// metadata, which is not kept here.
const ENVD_VERSION: &str = "0.5.7";

const CONTROL_PREFIXES: [&str; 7] =
    ["/sandboxes", "/v2/", "/v3/", "/snapshots", "/templates", "/volumes", "/secrets"];

/// E2B's routes, and the timeouts of sandboxes.
pub struct E2b;

impl Service for E2b {
    fn token_routes(&self) -> Router<Arc<State>> {
        control_routes()
    }

    fn open_routes(&self, state: &Arc<State>) -> Router<Arc<State>> {
        let by_grant = middleware::from_fn_with_state(Arc::clone(state), uploads::by_grant);
        sandbox_routes(state).route(uploads::ROUTE, put(uploads::receive).route_layer(by_grant))
    }

    fn images(&self) -> &'static [BuiltIn] {
        &[interpreter::IMAGE]
    }

    fn wrap(&self, router: Router<Arc<State>>) -> Router<Arc<State>> {
        router.layer(middleware::from_fn(reshape_failures))
    }

    fn before_preview<'a>(&self, call: &'a Call) -> BoxFuture<'a, Result<()>> {
        record::wake(call).map_ok(drop).boxed()
    }

    fn host_chores(&self, state: &Arc<State>) -> Vec<Chore> {
        chores!(state, timeouts::enforce)
    }

    fn expire<'a>(&self, state: &'a Arc<State>, now: SystemTime) -> BoxFuture<'a, Result<()>> {
        building::expire(state, now).boxed()
    }
}

/// The routes that take a token.
fn control_routes() -> Router<Arc<State>> {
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
        .route("/sandboxes/{vm}/metrics", get(metrics::list))
        .route("/sandboxes/{vm}/network", put(network::update))
        .route("/snapshots", get(templates::list))
        .route("/templates/{template}", delete(templates::remove))
        .route("/templates/aliases/{template}", get(templates::exists))
        .route("/v3/templates", post(building::request))
        .route("/templates/{template}/files/{hash}", get(uploads::link))
        .route("/v2/templates/{template}/builds/{build}", post(building::start))
        .route("/templates/{template}/builds/{build}/status", get(building::status))
        .route("/templates/tags", post(tags::assign).delete(tags::remove))
        .route("/templates/{template}/tags", get(tags::list))
}

/// The routes that take a sandbox's own token, or a signature made with it.
fn sandbox_routes(state: &Arc<State>) -> Router<Arc<State>> {
    Router::new()
        .route("/process.Process/{method}", post(process::serve))
        .route("/filesystem.Filesystem/{method}", post(filesystem::serve))
        .route("/files", get(transfer::download).post(transfer::upload))
        .route("/execute", post(interpreter::execute))
        .route("/contexts", get(interpreter::contexts).post(interpreter::contexts))
        .route("/contexts/{context}", delete(interpreter::contexts))
        .route("/contexts/{context}/restart", post(interpreter::contexts))
        .route("/health", get(health))
        .route_layer(middleware::from_fn_with_state(Arc::clone(state), entrance::by_access_token))
}

async fn health(sandbox: entrance::Sandbox) -> Result<StatusCode> {
    sandbox.require_alive().await.map(|()| StatusCode::NO_CONTENT)
}

fn is_control(path: &str) -> bool {
    CONTROL_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}

fn unsupported(what: &str) -> Error {
    Error::new(Code::BadRequest, format!("rewarm does not support {what} of E2B's API"))
}

/// Gives the failures of E2B's routes the shapes that its SDKs read.
async fn reshape_failures(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_control = is_control(path);
    let is_plain = ["/files", "/health", "/execute"].contains(&path) || interpreter::is_of_contexts(path);
    let is_rpc = path.starts_with("/process.") || path.starts_with("/filesystem.");
    let is_stream =
        header(request.headers(), "content-type").is_some_and(|kind| kind.starts_with(connect::STREAM));
    let (mut parts, body) = next.run(request).await.into_parts();
    let Some(mut failure) = parts.extensions.remove::<Error>().filter(|_| is_control || is_plain || is_rpc)
    else {
        return Response::from_parts(parts, body);
    };
    if is_control && matches!(failure.code, Code::NotFound | Code::WrongMethod) {
        // The SDKs would take a 404 for a sandbox that is gone.
        failure = unsupported("this call");
        parts.status = failure.code.status();
    } else if is_rpc {
        return connect::refusal(failure, is_stream);
    } else if is_plain && failure.code == Code::UnknownVm {
        (parts.status, failure.message) = (StatusCode::BAD_GATEWAY, gone(&failure));
    }
    parts.headers.remove("content-length");
    let body = Json(json!({ "code": parts.status.as_u16(), "message": failure.message }));
    (parts, body).into_response()
}

/// The SDKs look for these words.
fn gone(failure: &Error) -> String {
    format!("The sandbox was not found: {failure}")
}
