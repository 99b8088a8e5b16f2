//! Request bodies that a handler leaves unread, as every refusal does.
//!
//! hyper closes a connection whose body is dropped half-way, after a response that promised to keep it open. The
//! client's next request is then lost, and a reset can even overtake the response. So the rest of a body is read here,
//! and where that may not succeed the response says `Connection: close`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as HttpBody, Frame, SizeHint};

use crate::Result;

/// How much of an unwanted body is read and thrown away, and for how long.
const MAX_DISCARDED_BYTES: usize = 16 << 20;
const DISCARD_LIMIT: Duration = Duration::from_secs(30);

/// Answers `request` with `serve`, and leaves its connection either usable or announced as closing.
pub(crate) async fn finishing_body<Answer: Future<Output = Response>>(
    request: Request,
    serve: impl FnOnce(Request) -> Answer,
) -> Response {
    if request.body().is_end_stream() {
        return serve(request).await;
    }
    // A client that waits for `100 Continue` may never send its body once it has a response.
    let can_be_discarded = !request.headers().contains_key(header::EXPECT)
        && request.body().size_hint().exact().is_some_and(|bytes| bytes <= MAX_DISCARDED_BYTES as u64);
    let is_finished = Arc::new(AtomicBool::new(false));
    let watch = |body| Body::new(Watched { body, is_finished: Arc::clone(&is_finished) });
    let mut response = serve(request.map(watch)).await;
    if !can_be_discarded && !is_finished.load(Ordering::Relaxed) {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// A body that is read to its end even if it is dropped.
struct Watched {
    body: Body,
    is_finished: Arc<AtomicBool>,
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if frame.is_none() || self.body.is_end_stream() {
            self.is_finished.store(true, Ordering::Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if !self.is_finished.load(Ordering::Relaxed) {
            let mut rest = Limited::new(std::mem::take(&mut self.body), MAX_DISCARDED_BYTES);
            let discard = async move { while let Some(Ok(_)) = rest.frame().await {} };
            tokio::spawn(tokio::time::timeout(DISCARD_LIMIT, discard));
        }
    }
}
