//! Reading a request, within its limits, with the API's own errors.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

use crate::api::MAX_PROMPT_BYTES;
use crate::state::State;
use crate::{Code, Failure};

/// JSON may take six bytes for one.
pub(crate) const MAX_BODY_BYTES: usize = 7 * MAX_PROMPT_BYTES;

/// A request with no fields.
#[derive(JsonSchema)]
pub(crate) struct Nothing {}

impl<'de> Deserialize<'de> for Nothing {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self {})
    }
}

pub(crate) struct Query<T>(pub(crate) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(Failure::malformed)
    }
}

/// A whole body.
pub(crate) struct Body(pub(crate) Bytes);

impl FromRequest<Arc<State>> for Body {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &Arc<State>) -> Result<Self, Failure> {
        Self::read(state, request.into_body(), MAX_BODY_BYTES).await
    }
}

impl Body {
    pub(crate) async fn read(state: &State, body: axum::body::Body, limit: usize) -> Result<Self, Failure> {
        let too_large = || {
            Failure::new(Code::TooLarge, format!("the request is larger than {} MiB, the limit", limit >> 20))
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let read = Limited::new(body, limit).collect();
        match tokio::time::timeout(state.patience(), read).await.map_err(|_| too_slow(state.patience()))? {
            Ok(body) => Ok(Self(body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
            Err(error) => Err(Failure::malformed(error)),
        }
    }

    /// No body at all is an object with no fields.
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(if self.0.is_empty() { b"{}" } else { &self.0 }).map_err(Failure::malformed)
    }
}

/// A body of any length, which must keep coming.
pub(crate) fn chunks(
    body: axum::body::Body,
    patience: Duration,
) -> impl Stream<Item = Result<Bytes, Failure>> + Send + Unpin + 'static {
    Box::pin(futures_util::stream::unfold(body.into_data_stream(), move |mut body| async move {
        let next = match tokio::time::timeout(patience, body.next()).await {
            Ok(next) => next?.map_err(Failure::malformed),
            Err(_) => Err(too_slow(patience)),
        };
        Some((next, body))
    }))
}

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn too_slow(patience: Duration) -> Failure {
    Failure::new(
        Code::TooSlow,
        format!("the request did not arrive within {}", humantime::format_duration(patience)),
    )
}
