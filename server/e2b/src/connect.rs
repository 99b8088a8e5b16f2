//! The Connect protocol, with JSON and no compression.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt};
use rewarm_api::Code;
use rewarm_daemon::access::Call;
use rewarm_daemon::http::{self, header};
use rewarm_daemon::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

use crate::gone;

pub(crate) const STREAM: &str = "application/connect+json";
const MAX_MESSAGE_BYTES: usize = 7 << 20;
const END_OF_STREAM: u8 = 2;
const QUEUED_MESSAGES: usize = 4;
/// Proxies commonly drop a connection that is silent for a minute.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(30);

fn envelope(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let length = u32::try_from(text.len()).expect("a message is one chunk of output");
    [&[flags][..], &length.to_be_bytes(), text.as_bytes()].concat().into()
}

fn describe(failure: &Error) -> (StatusCode, Value) {
    let (status, code) = match failure.code {
        Code::UnknownVm => {
            return (StatusCode::BAD_GATEWAY, json!({ "code": "unavailable", "message": gone(failure) }));
        }
        Code::BadRequest => (400, "invalid_argument"),
        Code::Unauthorized => (401, "unauthenticated"),
        Code::Forbidden => (403, "permission_denied"),
        Code::NotFound | Code::UnknownCommand => (404, "not_found"),
        Code::NameTaken => (409, "already_exists"),
        Code::TooManyRequests | Code::QuotaExceeded | Code::TooLarge => (429, "resource_exhausted"),
        Code::VmFailed | Code::Paused | Code::NoDaemon | Code::Interrupted | Code::HostFull => {
            (503, "unavailable")
        }
        Code::Timeout | Code::TooSlow => (504, "deadline_exceeded"),
        _ => (500, "internal"),
    };
    (
        StatusCode::from_u16(status).expect("it has three digits"),
        json!({ "code": code, "message": failure.message }),
    )
}

fn ending(result: Result<()>) -> Bytes {
    envelope(
        END_OF_STREAM,
        &result.map_or_else(|failure| json!({ "error": describe(&failure).1 }), |()| json!({})),
    )
}

pub(crate) fn refusal(failure: Error, is_stream: bool) -> Response {
    if is_stream {
        return ([(CONTENT_TYPE, STREAM)], ending(Err(failure))).into_response();
    }
    let (status, error) = describe(&failure);
    (status, Json(error)).into_response()
}

/// A stream cannot tell a sandbox that is being removed from one that has crashed. Programs look for E2B's words.
fn explain_loss(failure: Error) -> Error {
    match failure.code {
        Code::VmFailed => Error::new(
            failure.code,
            format!("The sandbox was killed or reached its end of life, or it failed: {failure}"),
        ),
        _ => failure,
    }
}

pub(crate) fn timed_out() -> Error {
    Error::new(Code::Timeout, "the timeout has passed")
}

/// The client's deadline.
pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    header(headers, "connect-timeout-ms")?.parse().ok().filter(|&limit| limit > 0).map(Duration::from_millis)
}

/// The request of a call that is no stream.
pub(crate) async fn whole<T: DeserializeOwned>(call: &Call, request: Request) -> Result<T> {
    http::Body::from_request(request, &call.state).await?.json()
}

/// The request of a call that answers with a stream.
pub(crate) async fn only<T: DeserializeOwned>(call: &Call, request: Request) -> Result<T> {
    let body = http::Body::from_request(request, &call.state).await?;
    let only = messages(body.0.into()).next().await;
    only.ok_or_else(|| Error::malformed("it has no message"))?
}

pub(crate) fn messages<T: DeserializeOwned>(body: Body) -> impl Stream<Item = Result<T>> + Unpin {
    let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let frames = LengthDelimitedCodec::builder()
        .length_field_offset(1)
        .max_frame_length(MAX_MESSAGE_BYTES)
        .new_read(bytes);
    frames.map(|frame| serde_json::from_slice(&frame.map_err(Error::malformed)?).map_err(Error::malformed))
}

/// The answer of a call that takes a stream.
pub(crate) fn acknowledgement() -> Response {
    ([(CONTENT_TYPE, STREAM)], [envelope(0, &json!({})), ending(Ok(()))].concat()).into_response()
}

/// Where a stream's messages go. Sending waits while the client is behind.
pub(crate) struct Outbox(mpsc::Sender<Bytes>);

impl Outbox {
    pub(crate) async fn send(&self, message: Value) {
        _ = self.0.send(envelope(0, &message)).await;
    }
}

/// Answers with what `work` sends. It is dropped when the client goes, or at its deadline.
pub(crate) fn stream<Work: Future<Output = Result<()>> + Send + 'static>(
    call: Call,
    (limit, keepalive): (Option<Duration>, Value),
    work: impl FnOnce(Outbox) -> Work,
) -> Response {
    let (sender, mut messages) = mpsc::channel(QUEUED_MESSAGES);
    let work = work(Outbox(sender.clone()));
    let pinger = Outbox(sender.clone());
    tokio::spawn(async move {
        let ping = async {
            loop {
                tokio::time::sleep(KEEPALIVE_INTERVAL).await;
                pinger.send(keepalive.clone()).await;
            }
        };
        let result = tokio::select! {
            result = call.attend(work) => result.map_err(explain_loss),
            () = tokio::time::sleep(limit.unwrap_or(Duration::MAX)) => Err(timed_out()),
            () = sender.closed() => return,
            never = ping => never,
        };
        _ = sender.send(ending(result)).await;
    });
    let body =
        futures_util::stream::poll_fn(move |context| messages.poll_recv(context)).map(Ok::<_, Infallible>);
    ([(CONTENT_TYPE, STREAM)], Body::from_stream(body)).into_response()
}
