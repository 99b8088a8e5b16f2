//! Long requests over a WebSocket: one request in, then progress and data both ways, then one result.
//!
//! The socket is read the whole time, and the work is dropped the moment that it closes. That is what
//! ends a VM or a build when its client is killed.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::{Message, WebSocket};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use rewarm_imagebuilder::{Progress, Reporter};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::api::{Channel, Control, Event, Notice};
use crate::state::State;
use crate::{Code, Failure};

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

/// Sending waits while the client is behind. A client that has gone is noticed by the reader.
#[derive(Clone)]
pub(crate) struct Sender(mpsc::Sender<Message>);

impl Sender {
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
    state: Arc<State>,
    upgrade: WebSocketUpgrade,
    work: impl FnOnce(Arc<State>, Request, Peer) -> Work + Send + 'static,
) -> Response
where
    Request: DeserializeOwned + Send,
    T: Serialize + Send,
    Work: Future<Output = Result<T, Failure>> + Send,
{
    let in_progress = state.streams.token();
    // The default read buffer is 128 KiB, all of it cleared before each read.
    upgrade.max_message_size(MAX_MESSAGE_BYTES).read_buffer_size(16 * 1024).on_upgrade(async move |socket| {
        let (sink, mut source) = socket.split();
        let (outbox, messages) = mpsc::channel(QUEUED_MESSAGES);
        let (input_sender, input) = mpsc::channel(1);
        let (control_sender, controls) = mpsc::channel(QUEUED_MESSAGES);
        let peer = Peer { report: reporter(&outbox), sender: Sender(outbox.clone()), input, controls };

        let stopping = state.stopping.clone();
        let respond = async {
            let request = read_request(&mut source).await?;
            tokio::select! {
                result = work(state, request, peer) => result,
                failure = receive(&mut source, input_sender, control_sender) => Err(failure),
            }
        };
        let respond = async move {
            let interrupted = || Err(Failure::new(Code::Interrupted, "the daemon was shut down"));
            let result = stopping.run_until_cancelled(respond).await.unwrap_or_else(interrupted);
            let last = text(&result.map_or_else(Event::Failed, Event::Done));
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
    Message::text(serde_json::to_string(event).expect("events are plain data with UTF-8 paths"))
}

async fn read_request<Request: DeserializeOwned>(
    source: &mut SplitStream<WebSocket>,
) -> Result<Request, Failure> {
    match source.next().await {
        Some(Ok(Message::Text(request))) => serde_json::from_str(&request).map_err(bad_request),
        Some(Err(error)) => Err(bad_request(error)),
        _ => Err(bad_request("the first message must be the request, as text")),
    }
}

/// Reads until the client goes or misbehaves. It never waits for the work.
async fn receive(
    source: &mut SplitStream<WebSocket>,
    input: mpsc::Sender<Bytes>,
    controls: mpsc::Sender<Control>,
) -> Failure {
    let mut input = Some(input);
    while let Some(Ok(message)) = source.next().await {
        match message {
            Message::Binary(bytes) => {
                if let Some(Err(mpsc::error::TrySendError::Full(_))) =
                    input.as_ref().map(|input| input.try_send(bytes))
                {
                    return bad_request("input was sent before it was wanted");
                }
            }
            Message::Text(control) => match serde_json::from_str(&control) {
                Ok(Control::CloseInput) => input = None,
                Ok(control) => _ = controls.try_send(control),
                Err(error) => return bad_request(error),
            },
            Message::Close(_) => break,
            Message::Ping(_) | Message::Pong(_) => {}
        }
    }
    Failure::new(Code::Interrupted, "the client has gone")
}

async fn transmit(mut sink: SplitSink<WebSocket, Message>, mut messages: mpsc::Receiver<Message>) {
    while let Some(message) = messages.recv().await {
        let is_last = matches!(message, Message::Close(_));
        if sink.send(message).await.is_err() || is_last {
            return;
        }
    }
}

fn bad_request(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::BadRequest, format!("malformed request: {cause}"))
}
