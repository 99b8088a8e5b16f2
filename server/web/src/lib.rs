//! The web app: its files, which are inside the binary, and signing a browser in.

#![forbid(unsafe_code)]

mod admission;
mod browsers;
mod files;
mod first_admin;
mod jar;
mod oauth;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{self, Path, Request};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderMap, Method};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::future::{BoxFuture, FutureExt};
use rewarm_daemon::access::Principal;
use rewarm_daemon::http::gate;
use rewarm_daemon::{Result, Service, State};

/// The web app's routes, and its cookies in place of tokens.
pub struct Web;

impl Service for Web {
    fn open_routes(&self, state: &Arc<State>) -> Router<Arc<State>> {
        routes(state)
    }

    fn caller<'a>(
        &self,
        state: &'a State,
        method: &'a Method,
        headers: &'a HeaderMap,
    ) -> BoxFuture<'a, Result<Option<Principal>>> {
        browsers::sender(state, method, headers).boxed()
    }

    fn host_chores(&self, state: &Arc<State>) -> Vec<rewarm_daemon::Chore> {
        rewarm_daemon::chores!(state, first_admin::log_link)
    }

    fn expire<'a>(&self, state: &'a Arc<State>, now: SystemTime) -> BoxFuture<'a, Result<()>> {
        browsers::remove(state, None, now).boxed()
    }
}

fn routes(state: &Arc<State>) -> Router<Arc<State>> {
    Router::new()
        .route("/auth/methods", get(oauth::methods))
        .route("/auth/forges/{name}", get(oauth::begin))
        .route("/auth/callback", get(oauth::finish))
        .route("/auth/token", post(browsers::sign_in))
        .route("/auth/first-admin", post(first_admin::redeem))
        .route("/auth/logout", post(browsers::sign_out))
        .route_layer(middleware::from_fn_with_state(Arc::clone(state), slow_down))
        .route("/", get(|state, headers| files::serve(state, Path("index.html".to_owned()), headers)))
        .route("/app/{file}", get(files::serve))
}

async fn slow_down(
    extract::State(state): extract::State<Arc<State>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    gate::slow_strangers(&state, request.extensions().get().copied(), "signing in")?;
    Ok(([(CACHE_CONTROL, "no-store")], next.run(request).await).into_response())
}
