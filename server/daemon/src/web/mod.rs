//! The web app: its files, which are in the binary, and signing a browser in.

pub(crate) mod browsers;
mod jar;
mod oauth;

use std::sync::Arc;

use axum::Router;
use axum::extract::{self, Path, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use url::Url;

use crate::api::SessionId;
use crate::http::{gate, header};
use crate::state::State;
use crate::{Code, Failure, preview};

#[derive(rust_embed::Embed)]
#[folder = "web"]
struct Files;

pub(crate) fn routes(state: &Arc<State>) -> Router<Arc<State>> {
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
) -> Result<Response, Failure> {
    gate::slow_strangers(&state, request.extensions().get().copied(), "signing in")?;
    Ok(([(CACHE_CONTROL, "no-store")], next.run(request).await).into_response())
}

async fn file(
    extract::State(state): extract::State<Arc<State>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let file =
        Files::get(&name).ok_or_else(|| Failure::new(Code::NotFound, "the web app has no such file"))?;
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

impl State {
    /// Where people reach the web app.
    pub(crate) fn public_url(&self) -> Option<Url> {
        self.api_rules().url.or_else(|| self.url.clone())
    }

    pub(crate) fn page_of(&self, session: SessionId) -> Option<String> {
        self.public_url().map(|url| format!("{url}#/sessions/{session}"))
    }
}
