//! The web app's files, which `build.rs` has bundled and gzipped, and their Content Security Policy.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use axum::extract::{self, Path};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, REFERRER_POLICY, VARY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use flate2::read::GzDecoder;
use rewarm_api::Code;
use rewarm_daemon::http::header;
use rewarm_daemon::{Error, Result, State, preview};

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// A debug build serves the bundle in this folder, if it is set, so that a changed page needs no new binary.
const DEVELOPMENT_BUNDLE: &str = "REWARM_WEB_DIR";

pub(crate) async fn serve(
    extract::State(state): extract::State<Arc<State>>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Response> {
    let gzipped = find(&name).ok_or_else(|| Error::new(Code::NotFound, "the web app has no such file"))?;
    let policy = policy(&state);
    let digest = blake3::Hasher::new().update(&gzipped).update(policy.as_bytes()).finalize();
    // It is weak, since it stands for both encodings.
    let tag = format!("W/\"{:.32}\"", digest.to_hex().as_str());
    let is_cached = header(&headers, "if-none-match") == Some(&tag);
    let about = [(ETAG, tag), (CONTENT_SECURITY_POLICY, policy)];
    let fixed = [
        (CONTENT_TYPE, media_type(&name)),
        (CACHE_CONTROL, "no-cache"),
        (VARY, "accept-encoding"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
    ];

    if is_cached {
        return Ok((StatusCode::NOT_MODIFIED, about, fixed).into_response());
    } else if header(&headers, "accept-encoding").is_some_and(|encodings| encodings.contains("gzip")) {
        return Ok((about, fixed, [(CONTENT_ENCODING, "gzip")], gzipped).into_response());
    }
    let mut plain = Vec::new();
    GzDecoder::new(&*gzipped).read_to_end(&mut plain).map_err(|error| Error::new(Code::Internal, error))?;
    Ok((about, fixed, plain).into_response())
}

fn find(name: &str) -> Option<Cow<'static, [u8]>> {
    if cfg!(debug_assertions)
        && !name.contains('/')
        && let Some(folder) = std::env::var_os(DEVELOPMENT_BUNDLE)
    {
        return std::fs::read(std::path::Path::new(&folder).join(format!("{name}.gz"))).ok().map(Cow::Owned);
    }
    FILES.iter().find(|(each, _)| *each == name).map(|(_, gzipped)| Cow::Borrowed(*gzipped))
}

fn policy(state: &State) -> String {
    let previews = preview::base(state)
        .map_or("'none'".to_owned(), |url| format!("{}://*.{}", url.scheme(), url.authority()));
    format!(
        "default-src 'self'; frame-src {previews}; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; \
         object-src 'none'; require-trusted-types-for 'script'"
    )
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
