//! The web app: its files, which are inside the binary, and signing a browser in.

#![forbid(unsafe_code)]

mod admission;
mod browsers;
mod jar;
mod oauth;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{self, Path, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::future::{BoxFuture, FutureExt};
use rewarm_api::Code;
use rewarm_daemon::access::Principal;
use rewarm_daemon::http::{gate, header};
use rewarm_daemon::{Error, Result, Service, State, preview};

#[derive(rust_embed::Embed)]
#[folder = "app"]
struct Files;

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
        .route("/auth/logout", post(browsers::sign_out))
        .route_layer(middleware::from_fn_with_state(Arc::clone(state), slow_down))
        .route("/", get(|state, headers| file(state, Path("index.html".to_owned()), headers)))
        .route("/app/{file}", get(file))
}

async fn slow_down(
    extract::State(state): extract::State<Arc<State>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    gate::slow_strangers(&state, request.extensions().get().copied(), "signing in")?;
    Ok(([(CACHE_CONTROL, "no-store")], next.run(request).await).into_response())
}

async fn file(
    extract::State(state): extract::State<Arc<State>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Response> {
    let file = Files::get(&name).ok_or_else(|| Error::new(Code::NotFound, "the web app has no such file"))?;
    let previews = preview::base(&state)
        .map_or("'none'".to_owned(), |url| format!("{}://*.{}", url.scheme(), url.authority()));
    let policy = format!(
        "default-src 'self'; frame-src {previews}; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; \
         object-src 'none'; require-trusted-types-for 'script'"
    );
    let tag = format!(
        "\"{:.32}\"",
        blake3::Hasher::new().update(&file.data).update(policy.as_bytes()).finalize().to_hex().as_str()
    );
    let status = if header(&headers, "if-none-match") == Some(&tag) {
        StatusCode::NOT_MODIFIED
    } else {
        StatusCode::OK
    };
    let about = [
        (CONTENT_TYPE, format!("{}; charset=utf-8", file.metadata.mimetype())),
        (ETAG, tag),
        (CONTENT_SECURITY_POLICY, policy),
    ];
    let fixed =
        [(CACHE_CONTROL, "no-cache"), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (REFERRER_POLICY, "same-origin")];
    Ok((status, about, fixed, file.data).into_response())
}
