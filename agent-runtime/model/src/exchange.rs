//! One attempt: sending a request, and reading its stream.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use rewarm_types::model::{Protocol, Reply};
use serde_json::Value;
use sse_stream::SseStream;
use tokio::time::timeout;

use crate::error::Failure;
use crate::protocols::{self, Progress};
use crate::refusal::status_of;
use crate::{Activity, Model};

const MAX_STREAM_BYTES: usize = 64 << 20;
const MAX_REFUSAL_BYTES: usize = 64 << 10;

impl Model {
    pub(crate) async fn exchange(
        &self,
        protocol: Protocol,
        body: String,
        tell: &mut (impl FnMut(Activity<'_>) + Send),
    ) -> Result<Reply, Failure> {
        let patience = self.traits.stall_timeout;
        let request = self.http.post(self.endpoint.url(protocols::route(protocol)));
        let request = request.headers(self.endpoint.headers.clone()).header(CONTENT_TYPE, "application/json");
        let response = timeout(patience, request.body(body).send())
            .await
            .map_err(|_| self.broken(&stalled(patience)))?
            .map_err(|error| self.broken(&error.without_url()))?;
        let status = response.status();
        let kind = response.headers().get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
        if !status.is_success() || kind.starts_with(b"text/html") {
            let headers = response.headers().clone();
            return Err(self.judge(
                status,
                &headers,
                &read_start(response, MAX_REFUSAL_BYTES, patience).await,
            ));
        }

        let mut decoder = protocols::decoder(protocol);
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(chunks(response, patience)));
        while let Some(event) = events.next().await {
            let data = event.map_err(|error| self.broken(&error))?.data.unwrap_or_default();
            if data.is_empty() {
                continue;
            } else if data == "[DONE]" {
                return Ok(decoder.finish());
            }
            let event: Value = serde_json::from_str(&data).map_err(|error| self.broken(&error))?;
            if let Some(error) = error_in(&event) {
                return Err(self.judge(status_of(error), &HeaderMap::new(), &error.to_string()));
            } else if decoder.take(event, tell) == Progress::Whole {
                return Ok(decoder.finish());
            }
        }
        if decoder.has_stop() {
            Ok(decoder.finish())
        } else {
            Err(Failure::Broken("the reply broke off".to_owned()))
        }
    }

    fn broken(&self, error: &(dyn std::error::Error + 'static)) -> Failure {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Failure::Broken(format!("{}: {cause}", self.origin()))
    }
}

/// Each protocol has its own place for an error that comes after the status.
fn error_in(event: &Value) -> Option<&Value> {
    let nested = [&event["error"], &event["response"]["error"]].into_iter().find(|error| !error.is_null());
    nested.or((event["type"] == "error").then_some(event))
}

fn stalled(patience: Duration) -> io::Error {
    io::Error::other(format!("nothing came for {}", humantime::format_duration(patience)))
}

/// A response's body. Any byte keeps it alive, since a model that thinks unseen sends only pings, for minutes.
fn chunks(response: Response, patience: Duration) -> impl Stream<Item = io::Result<Bytes>> {
    stream::try_unfold((response, 0), move |(mut response, total_bytes)| async move {
        let chunk = timeout(patience, response.chunk()).await.map_err(|_| stalled(patience))?;
        let Some(chunk) = chunk.map_err(|error| io::Error::other(error.without_url()))? else {
            return Ok(None);
        };
        let total_bytes = total_bytes + chunk.len();
        if total_bytes > MAX_STREAM_BYTES {
            return Err(io::Error::other("the reply is longer than 64 MiB"));
        }
        Ok(Some((chunk, (response, total_bytes))))
    })
}

/// As much of a body as comes, up to about `limit` bytes.
pub(crate) async fn read_start(mut response: Response, limit: usize, patience: Duration) -> String {
    let mut body = Vec::new();
    while body.len() < limit
        && let Ok(Ok(Some(chunk))) = timeout(patience, response.chunk()).await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into_owned()
}
