//! One epoch's state, and the two tasks that move its frames.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::task::AbortHandle;

use super::{Error, Event};
use crate::frame::{self, Decoder};
use crate::protocol::{Answer, CHUNK_BYTES, GuestMessage, HostMessage, Id, Response, WINDOW_BYTES, cost};

/// Frames that may wait for a guest that has stopped reading.
const MAX_QUEUED_FRAMES: usize = 16 * 1024;

/// How many of those may be input, which waits for its turn instead.
const MAX_QUEUED_INPUTS: usize = 256;

/// What an earlier epoch may have left in the stream's buffers.
const MAX_STALE_BYTES: usize = 16 * 1024 * 1024;

pub(super) struct Epoch {
    outbox: mpsc::Sender<Queued>,
    input_turns: Arc<Semaphore>,
    phase: watch::Sender<Phase>,
    last_id: AtomicU64,
    table: Mutex<Table>,
}

struct Queued {
    frame: Vec<u8>,
    _turn: Option<OwnedSemaphorePermit>,
}

enum Phase {
    Opening,
    Open,
    Closed(Error),
}

#[derive(Default)]
pub(super) struct Table {
    pub(super) commands: HashMap<Id, Running>,
    pub(super) calls: HashMap<Id, oneshot::Sender<Result<Answer, String>>>,
    pub(super) requests: HashMap<Id, oneshot::Sender<Result<Response, String>>>,
}

/// A command or a connection.
pub(super) struct Running {
    /// Bounded by `output_window`.
    pub(super) events: mpsc::UnboundedSender<Event>,
    pub(super) output_window: usize,
    pub(super) input_window: Arc<Semaphore>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.input_window.close();
    }
}

impl Epoch {
    pub(super) fn open(stream: UnixStream) -> (Arc<Self>, [AbortHandle; 2]) {
        let number = rand::random();
        let (outbox, frames) = mpsc::channel(MAX_QUEUED_FRAMES);
        let epoch = Arc::new(Self {
            outbox,
            input_turns: Arc::new(Semaphore::new(MAX_QUEUED_INPUTS)),
            phase: watch::Sender::new(Phase::Opening),
            last_id: AtomicU64::new(0),
            table: Mutex::default(),
        });
        epoch.queue(vec![frame::DELIMITER], None);
        epoch.send(&HostMessage::Open { epoch: number });

        // Not `into_split`, whose halves shut the socket down: the VM keeps it for the next epoch.
        let (reader, writer) = tokio::io::split(stream);
        let reading = tokio::spawn({
            let epoch = Arc::clone(&epoch);
            async move { epoch.close(epoch.receive(reader, number).await) }
        });
        let writing = tokio::spawn(transmit(writer, frames));
        (epoch, [reading.abort_handle(), writing.abort_handle()])
    }

    pub(super) async fn opened(&self) -> Result<(), Error> {
        let mut phase = self.phase.subscribe();
        let phase = phase.wait_for(|phase| !matches!(phase, Phase::Opening)).await;
        match &*phase.map_err(|_| Error::Closed)? {
            Phase::Closed(error) => Err(error.clone()),
            Phase::Opening | Phase::Open => Ok(()),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Closed(_))
    }

    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn next_id(&self) -> Id {
        Id(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(super) fn register(&self, insert: impl FnOnce(&mut Table)) -> Result<(), Error> {
        // `close` sets the phase before it clears the table, so nothing registered here is missed.
        let mut table = self.table();
        if let Phase::Closed(error) = &*self.phase.borrow() {
            return Err(error.clone());
        }
        insert(&mut table);
        Ok(())
    }

    pub(super) fn send(&self, message: &HostMessage) {
        self.queue(frame::encode(message), None);
    }

    /// For a message whose size a user chose.
    pub(super) fn send_checked(&self, message: &HostMessage) -> Result<(), Error> {
        let frame = frame::encode(message);
        if frame.len() > frame::MAX_FRAME_BYTES {
            return Err(Error::TooLarge);
        }
        self.queue(frame, None);
        Ok(())
    }

    /// Returns false once the channel is closed.
    pub(super) async fn send_input(&self, id: Id, bytes: &[u8]) -> bool {
        let Ok(turn) = Arc::clone(&self.input_turns).acquire_owned().await else { return false };
        self.queue(frame::encode(&HostMessage::Input { id, bytes: bytes.to_vec() }), Some(turn));
        true
    }

    fn queue(&self, frame: Vec<u8>, turn: Option<OwnedSemaphorePermit>) {
        if let Err(mpsc::error::TrySendError::Full(_)) = self.outbox.try_send(Queued { frame, _turn: turn }) {
            self.close(Error::Protocol("it stopped reading".to_owned()));
        }
    }

    pub(super) fn failure(&self) -> Error {
        match &*self.phase.borrow() {
            Phase::Closed(error) => error.clone(),
            Phase::Opening | Phase::Open => Error::Closed,
        }
    }

    /// Moves to `next` unless the channel is closed, so the first cause of a failure is the one kept.
    fn enter(&self, next: Phase) {
        self.phase.send_modify(|phase| {
            if !matches!(phase, Phase::Closed(_)) {
                *phase = next;
            }
        });
    }

    pub(super) fn close(&self, error: Error) {
        self.enter(Phase::Closed(error));
        self.input_turns.close();
        *self.table() = Table::default();
    }

    async fn receive(&self, mut reader: ReadHalf<UnixStream>, epoch: u64) -> Error {
        let mut decoder = Decoder::default();
        let mut buffer = Vec::with_capacity(2 * CHUNK_BYTES);
        let mut stale_bytes = Some(0);
        loop {
            buffer.clear();
            let Ok(1..) = reader.read_buf(&mut buffer).await else { return Error::Closed };
            decoder.push(&buffer);
            while let Some(frame) = decoder.pop() {
                if stale_bytes.is_none() {
                    let handled =
                        frame.map_err(|error| error.to_string()).and_then(|frame| self.apply(frame));
                    if let Err(breach) = handled {
                        return Error::Protocol(breach);
                    }
                } else if matches!(frame, Ok(GuestMessage::Opened { epoch: opened }) if opened == epoch) {
                    stale_bytes = None;
                    self.enter(Phase::Open);
                }
            }
            stale_bytes = stale_bytes.map(|bytes| bytes + buffer.len());
            if stale_bytes > Some(MAX_STALE_BYTES) {
                return Error::Protocol("it floods the channel without answering".to_owned());
            }
        }
    }

    /// Messages about an unknown id are dropped: they cross with `Abandon`.
    fn apply(&self, message: GuestMessage) -> Result<(), String> {
        let mut table = self.table();
        match message {
            GuestMessage::Opened { .. } => return Err("it opened an epoch unasked".to_owned()),
            GuestMessage::Output { id, stream, bytes } => {
                if let Some(running) = table.commands.get_mut(&id) {
                    running.output_window =
                        running.output_window.checked_sub(cost(&bytes)).ok_or("it overran a window")?;
                    _ = running.events.send(Event::Output(stream, bytes));
                }
            }
            GuestMessage::Taken { id, cost } => {
                if let Some(running) = table.commands.get(&id) {
                    if cost > WINDOW_BYTES - running.input_window.available_permits() {
                        return Err("it acknowledged input that was never sent".to_owned());
                    }
                    running.input_window.add_permits(cost);
                }
            }
            GuestMessage::Exited { id, status } => {
                if let Some(running) = table.commands.remove(&id) {
                    _ = running.events.send(Event::Exited(status));
                }
            }
            GuestMessage::Reply { id, result } => {
                if let Some(caller) = table.calls.remove(&id) {
                    _ = caller.send(result.map_err(printable));
                }
            }
            GuestMessage::Response { id, result } => {
                if let Some(caller) = table.requests.remove(&id) {
                    _ = caller.send(result.map_err(printable));
                }
            }
        }
        Ok(())
    }
}

/// A guest's complaint ends up on a user's terminal.
fn printable(text: String) -> String {
    text.chars().take(1024).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}

/// Writes all waiting frames at once: each write costs the guest an interrupt.
async fn transmit(mut writer: WriteHalf<UnixStream>, mut frames: mpsc::Receiver<Queued>) {
    let mut batch = Vec::new();
    while frames.recv_many(&mut batch, 16).await > 0 {
        let bytes = batch.iter().map(|queued| &queued.frame[..]).collect::<Vec<_>>().concat();
        batch.clear();
        if writer.write_all(&bytes).await.is_err() {
            return;
        }
    }
}
