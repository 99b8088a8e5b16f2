//! Long requests over a WebSocket: one request in, then progress and data both ways, then one result.
//!
//! The socket is read the whole time, and the work is dropped the moment that it closes. That is what
//! ends a VM or a build when its client is killed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{Message, Utf8Bytes, WebSocket};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use rewarm_api::{Channel, Code, Control, Event, Notice};
use rewarm_images::Reporter;
use rewarm_types::image::Progress;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite;

use crate::access::Call;
use crate::fleet::routing::Unplaced;
use crate::http::too_slow;
use crate::{Error, Result};

const MAX_MESSAGE_BYTES: usize = 8 * 1024 * 1024;
const QUEUED_MESSAGES: usize = 64;

/// The client, as the work sees it.
pub(crate) struct Peer {
    pub(crate) report: Reporter,
    pub(crate) sender: Sender,
    /// Standard input. It ends when the client ends it.
    pub(crate) input: mpsc::Receiver<Bytes>,
    /// Signals and sizes.
    pub(crate) controls: mpsc::Receiver<Control>,
}

impl Peer {
    /// Stands in for the client of a request that only waits for its result.
    pub(crate) fn absent() -> Self {
        Self::with_input([].into_iter()).0
    }

    /// A client that has sent all its input, and what is sent to it.
    pub(crate) fn with_input<'a>(
        chunks: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> (Self, mpsc::Receiver<Message>) {
        let (queue, input) = mpsc::channel(chunks.len() + 1);
        let (sender, messages) = Sender::new();
        chunks.for_each(|chunk| _ = queue.try_send(Bytes::copy_from_slice(chunk)));
        (Self { report: Reporter::new(drop), sender, input, controls: mpsc::channel(1).1 }, messages)
    }
}

/// Sending waits while the client is behind. A client that has gone is noticed by the reader.
#[derive(Clone)]
pub(crate) struct Sender(mpsc::Sender<Message>);

impl Sender {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Message>) {
        let (outbox, messages) = mpsc::channel(QUEUED_MESSAGES);
        (Self(outbox), messages)
    }

    pub(crate) fn is_absent(&self) -> bool {
        self.0.is_closed()
    }

    pub(crate) async fn event(&self, event: Event<()>) {
        _ = self.0.send(text(&event)).await;
    }

    pub(crate) async fn notice(&self, notice: Notice) {
        _ = self.0.send(text(&notice)).await;
    }

    pub(crate) async fn data(&self, channel: Channel, bytes: &[u8]) {
        _ = self.0.send(Message::binary([&[channel as u8], bytes].concat())).await;
    }
}

pub(crate) fn serve<Request, T, Work>(
    call: Call,
    upgrade: WebSocketUpgrade,
    work: impl FnOnce(Call, Request, Peer) -> Work + Send + 'static,
) -> Response
where
    Request: DeserializeOwned + Send,
    T: Serialize + Send,
    Work: Future<Output = Result<T>> + Send,
{
    let in_progress = call.in_progress();
    // The default read buffer is 128 KiB, all of it cleared before each read.
    upgrade.max_message_size(MAX_MESSAGE_BYTES).read_buffer_size(16 * 1024).on_upgrade(async move |socket| {
        let mut socket = socket;
        let opening = async {
            let patience = call.patience();
            let first = tokio::time::timeout(patience, read_first(&mut socket))
                .await
                .map_err(|_| too_slow(patience))??;
            match call.unplaced.clone() {
                Some(unplaced) if Unplaced::clone(&unplaced).pass_on(&call, &first, &mut socket).await? => {
                    Ok(None)
                }
                _ => serde_json::from_str(&first).map(Some).map_err(Error::malformed),
            }
        };
        let Some(request) = call.attend(opening).await.transpose() else {
            return drop(socket.send(Message::Close(None)).await);
        };
        let (sink, mut source) = socket.split();
        let (outbox, messages) = mpsc::channel(QUEUED_MESSAGES);
        let (input_sender, input) = mpsc::channel(1);
        let (control_sender, controls) = mpsc::channel(QUEUED_MESSAGES);
        let peer = Peer { report: reporter(&outbox), sender: Sender(outbox.clone()), input, controls };

        let attended = call.clone();
        let report = peer.report.clone();
        let state = Arc::clone(&call.state);
        let respond = async {
            tokio::select! {
                failure = state.giving_way(&report) => Err(failure),
                result = Box::pin(work(call, request?, peer)) => result,
                failure = receive(&mut source, input_sender, control_sender) => Err(failure),
            }
        };
        let respond = async move {
            let result = attended.attend(respond).await;
            let last = text(&result.map_err(crate::failure).map_or_else(Event::Failed, Event::Done));
            _ = outbox.send(last).await;
            _ = outbox.send(Message::Close(None)).await;
        };
        tokio::join!(respond, transmit(sink, messages));
        drop(in_progress);
    })
}

/// A step's output is dropped when the client is behind; the build log has all of it.
fn reporter(outbox: &mpsc::Sender<Message>) -> Reporter {
    let outbox = outbox.clone();
    Reporter::new(move |progress| {
        if !matches!(progress, Progress::Output(_)) || outbox.capacity() > QUEUED_MESSAGES / 2 {
            _ = outbox.try_send(text(&Event::<()>::Progress(progress)));
        }
    })
}

fn text(event: &impl Serialize) -> Message {
    Message::text(crate::to_json(event))
}

async fn read_first(socket: &mut WebSocket) -> Result<Utf8Bytes> {
    match socket.next().await {
        Some(Ok(Message::Text(request))) => Ok(request),
        Some(Err(error)) => match error.into_inner().downcast::<tungstenite::Error>().map(|error| *error) {
            Ok(tungstenite::Error::Capacity(_)) => {
                let message =
                    format!("the request is larger than {} MiB, the limit", MAX_MESSAGE_BYTES >> 20);
                Err(Error::new(Code::TooLarge, message))
            }
            Ok(error) => Err(Error::malformed(error)),
            Err(error) => Err(Error::malformed(error)),
        },
        _ => Err(Error::malformed("the first message must be the request, as text")),
    }
}

/// Reads until the client goes or misbehaves. It never waits for the work.
async fn receive(
    source: &mut SplitStream<WebSocket>,
    input: mpsc::Sender<Bytes>,
    controls: mpsc::Sender<Control>,
) -> Error {
    let mut input = Some(input);
    while let Some(Ok(message)) = source.next().await {
        match message {
            Message::Binary(bytes) => {
                if let Some(Err(mpsc::error::TrySendError::Full(_))) =
                    input.as_ref().map(|input| input.try_send(bytes))
                {
                    return Error::malformed("input was sent before it was wanted");
                }
            }
            Message::Text(control) => match serde_json::from_str(&control) {
                Ok(Control::CloseInput) => input = None,
                Ok(control) => _ = controls.try_send(control),
                Err(error) => return Error::malformed(error),
            },
            Message::Close(_) => break,
            Message::Ping(_) | Message::Pong(_) => {}
        }
    }
    Error::new(Code::Interrupted, "the client has gone")
}

async fn transmit(mut sink: SplitSink<WebSocket, Message>, mut messages: mpsc::Receiver<Message>) {
    while let Some(message) = messages.recv().await {
        let is_last = matches!(message, Message::Close(_));
        if sink.send(message).await.is_err() || is_last {
            return;
        }
    }
}
