//! The host's end of the channel. The guest is hostile: whatever it sends is bounded and checked here,
//! and a breach closes this channel and nothing else.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::AbortHandle;

use crate::frame::{self, Decoder};
use crate::protocol::{
    Answer, CHUNK_BYTES, Call, Command, GuestMessage, HostMessage, Id, Identity, Stream, WINDOW_BYTES, cost,
};

/// Frames that may wait for a guest that has stopped reading.
const MAX_QUEUED_FRAMES: usize = 16 * 1024;

/// What an earlier epoch may have left in the stream's buffers.
const MAX_STALE_BYTES: usize = 16 * 1024 * 1024;

/// Why talking to the guest failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The other end is gone.
    #[error("the VM stopped")]
    Closed,
    /// The guest sent what no agent would.
    #[error("the guest broke the protocol: {0}")]
    Protocol(String),
    /// The agent could not carry out a call.
    #[error("in the guest: {0}")]
    Refused(String),
    /// The request does not fit in a frame.
    #[error("the command and its environment exceed the limit of {} bytes", frame::MAX_FRAME_BYTES)]
    TooLarge,
}

/// What a running command reports.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// A chunk of output.
    Output(Stream, Vec<u8>),
    /// The command's exit status. Nothing follows it.
    Exited(u8),
}

/// One epoch of the channel to a guest agent.
pub struct Guest {
    shared: Arc<Shared>,
    tasks: [AbortHandle; 2],
}

struct Shared {
    outbox: mpsc::Sender<Vec<u8>>,
    phase: watch::Sender<Phase>,
    table: Mutex<Table>,
}

enum Phase {
    Opening,
    Open,
    Closed(Error),
}

#[derive(Default)]
struct Table {
    last_id: u64,
    commands: HashMap<Id, Running>,
    calls: HashMap<Id, oneshot::Sender<Result<Answer, String>>>,
}

struct Running {
    /// Bounded by `output_window`.
    events: mpsc::UnboundedSender<Event>,
    output_window: usize,
    input_window: Arc<Semaphore>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.input_window.close();
    }
}

impl Guest {
    /// Opens a new epoch without waiting for the agent, so that the first command travels with it.
    pub fn open(stream: UnixStream) -> Self {
        let epoch = rand::random();
        let (outbox, frames) = mpsc::channel(MAX_QUEUED_FRAMES);
        let shared =
            Arc::new(Shared { outbox, phase: watch::Sender::new(Phase::Opening), table: Mutex::default() });
        shared.queue(vec![frame::DELIMITER]);
        shared.send(&HostMessage::Open { epoch });

        // Not `into_split`, whose halves shut the socket down: the VM keeps it for the next epoch.
        let (reader, writer) = tokio::io::split(stream);
        let reading = tokio::spawn({
            let shared = Arc::clone(&shared);
            async move { shared.close(shared.receive(reader, epoch).await) }
        });
        let writing = tokio::spawn(transmit(writer, frames));
        Self { shared, tasks: [reading.abort_handle(), writing.abort_handle()] }
    }

    /// Waits until the agent has answered.
    pub async fn opened(&self) -> Result<(), Error> {
        let mut phase = self.shared.phase.subscribe();
        let phase = phase.wait_for(|phase| !matches!(phase, Phase::Opening)).await;
        match &*phase.map_err(|_| Error::Closed)? {
            Phase::Closed(error) => Err(error.clone()),
            Phase::Opening | Phase::Open => Ok(()),
        }
    }

    /// Whether the channel is lost.
    pub fn is_closed(&self) -> bool {
        matches!(*self.shared.phase.borrow(), Phase::Closed(_))
    }

    /// Gives the guest the time, fresh randomness and perhaps a new identity, and thaws its workload.
    pub fn wake(&self, identity: Option<Identity>) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let unix_time_ns = u64::try_from(now.as_nanos()).unwrap_or(u64::MAX);
        self.shared.send(&HostMessage::Wake { unix_time_ns, seed: rand::random(), identity });
    }

    /// Starts a command. Its standard input stays open until the [`Input`] is dropped.
    pub fn start(&self, command: Command) -> Result<(Input, Process), Error> {
        let (sender, events) = mpsc::unbounded_channel();
        let window = Arc::new(Semaphore::new(WINDOW_BYTES));
        let running =
            Running { events: sender, output_window: WINDOW_BYTES, input_window: Arc::clone(&window) };
        let id = self.shared.register(|table, id| drop(table.commands.insert(id, running)))?;
        let process = Process { shared: Arc::clone(&self.shared), id, events, taken: 0 };
        let frame = frame::encode(&HostMessage::Start { id, command });
        if frame.len() > frame::MAX_FRAME_BYTES {
            return Err(Error::TooLarge);
        }
        self.shared.queue(frame);
        Ok((Input { shared: Arc::clone(&self.shared), id, window }, process))
    }

    /// Makes a call and waits for its answer.
    pub async fn call(&self, call: Call) -> Result<Answer, Error> {
        let (sender, reply) = oneshot::channel();
        let id = self.shared.register(|table, id| drop(table.calls.insert(id, sender)))?;
        self.shared.send(&HostMessage::Call { id, call });
        reply.await.map_err(|_| self.shared.failure())?.map_err(Error::Refused)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
        self.shared.close(Error::Closed);
    }
}

/// A command's standard input.
pub struct Input {
    shared: Arc<Shared>,
    id: Id,
    window: Arc<Semaphore>,
}

impl Input {
    /// Sends bytes, waiting while the command is behind. Returns false once the command has ended.
    pub async fn write(&mut self, bytes: &[u8]) -> bool {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let permits = u32::try_from(cost(chunk)).expect("a chunk is small");
            let Ok(permit) = self.window.acquire_many(permits).await else { return false };
            permit.forget();
            self.shared.send(&HostMessage::Input { id: self.id, bytes: chunk.to_vec() });
        }
        true
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if !self.window.is_closed() {
            self.shared.send(&HostMessage::CloseInput { id: self.id });
        }
    }
}

/// A running command. Dropping it kills the command's process group.
pub struct Process {
    shared: Arc<Shared>,
    id: Id,
    events: mpsc::UnboundedReceiver<Event>,
    /// Output that was consumed and is not yet acknowledged.
    taken: usize,
}

impl Process {
    /// The next event. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let event = self.events.recv().await.ok_or_else(|| self.shared.failure())?;
        if let Event::Output(_, bytes) = &event {
            self.taken += cost(bytes);
        }
        if self.taken >= WINDOW_BYTES / 4 {
            let cost = std::mem::take(&mut self.taken);
            if let Some(running) = self.shared.table().commands.get_mut(&self.id) {
                running.output_window += cost;
            }
            self.shared.send(&HostMessage::Taken { id: self.id, cost });
        }
        Ok(event)
    }

    /// A function that signals the command's process group, for use while its output is being read.
    pub fn signaller(&self) -> impl Fn(i32) + Send + Sync + use<> {
        let (shared, id) = (Arc::clone(&self.shared), self.id);
        move |signal| shared.send(&HostMessage::Signal { id, signal })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let was_running = self.shared.table().commands.remove(&self.id).is_some();
        if was_running {
            self.shared.send(&HostMessage::Abandon { id: self.id });
        }
    }
}

impl Shared {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn register(&self, insert: impl FnOnce(&mut Table, Id)) -> Result<Id, Error> {
        // `close` sets the phase before it clears the table, so nothing registered here is missed.
        let mut table = self.table();
        if let Phase::Closed(error) = &*self.phase.borrow() {
            return Err(error.clone());
        }
        table.last_id += 1;
        let id = Id(table.last_id);
        insert(&mut table, id);
        Ok(id)
    }

    fn send(&self, message: &HostMessage) {
        self.queue(frame::encode(message));
    }

    fn queue(&self, frame: Vec<u8>) {
        if let Err(mpsc::error::TrySendError::Full(_)) = self.outbox.try_send(frame) {
            self.close(Error::Protocol("it stopped reading".to_owned()));
        }
    }

    fn failure(&self) -> Error {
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

    fn close(&self, error: Error) {
        self.enter(Phase::Closed(error));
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
                    _ = caller.send(result);
                }
            }
        }
        Ok(())
    }
}

/// Writes all waiting frames at once: each write costs the guest an interrupt.
async fn transmit(mut writer: WriteHalf<UnixStream>, mut frames: mpsc::Receiver<Vec<u8>>) {
    let mut batch = Vec::new();
    while frames.recv_many(&mut batch, 16).await > 0 && writer.write_all(&batch.concat()).await.is_ok() {
        batch.clear();
    }
}
