//! Reading a request, within its limits, with the API's own errors.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use futures_util::{Stream, StreamExt};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use rewarm_api::{Code, MAX_PROMPT_BYTES};
use rewarm_types::model::BadModelName;
use serde::de::DeserializeOwned;

use crate::state::State;
use crate::{Error, Result};

/// JSON may take six bytes for one.
pub(crate) const MAX_BODY_BYTES: usize = 7 * MAX_PROMPT_BYTES;

/// A query.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(Error::malformed)
    }
}

/// A whole body.
pub struct Body(pub Bytes);

impl FromRequest<Arc<State>> for Body {
    type Rejection = Error;

    async fn from_request(request: Request, state: &Arc<State>) -> Result<Self> {
        Self::read(state, request.into_body(), MAX_BODY_BYTES).await
    }
}

impl Body {
    /// Reads a body of at most `limit` bytes.
    pub async fn read(state: &State, body: axum::body::Body, limit: usize) -> Result<Self> {
        let too_large = || {
            Error::new(Code::TooLarge, format!("the request is larger than {} MiB, the limit", limit >> 20))
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let read = Limited::new(body, limit).collect();
        match tokio::time::timeout(state.patience(), read).await.map_err(|_| too_slow(state.patience()))? {
            Ok(body) => Ok(Self(body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
            Err(error) => Err(Error::malformed(error)),
        }
    }

    /// No body at all is an object with no fields.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let json = if self.0.is_empty() { b"{}".as_slice() } else { &*self.0 };
        serde_json::from_slice(json).map_err(|error| match BadModelName::sentence_in(&error) {
            Some(sentence) => Error::new(Code::BadModel, sentence),
            None => Error::malformed(error),
        })
    }
}

/// A body of any length, which must keep coming.
pub fn chunks(
    body: axum::body::Body,
    patience: Duration,
) -> impl Stream<Item = Result<Bytes>> + Send + Unpin + 'static {
    Box::pin(futures_util::stream::unfold(body.into_data_stream(), move |mut body| async move {
        let next = match tokio::time::timeout(patience, body.next()).await {
            Ok(next) => next?.map_err(Error::malformed),
            Err(_) => Err(too_slow(patience)),
        };
        Some((next, body))
    }))
}

/// A header's value, if it is text.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The error for a request that took longer than `patience` to arrive.
pub fn too_slow(patience: Duration) -> Error {
    Error::new(
        Code::TooSlow,
        format!("the request did not arrive within {}", humantime::format_duration(patience)),
    )
}
