//! The host's two ends of a command or a connection.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc};

use super::Error;
use super::epoch::{Epoch, Running};
use crate::protocol::{CHUNK_BYTES, HostMessage, Id, Stream, TerminalSize, WINDOW_BYTES, cost};

/// What a running command reports.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// A chunk of output.
    Output(Stream, Vec<u8>),
    /// The command's exit status. Nothing follows it.
    Exited(u8),
}

pub(super) fn open(epoch: &Arc<Epoch>, id: Id) -> Result<(Input, Process), Error> {
    let (sender, events) = mpsc::unbounded_channel();
    let window = Arc::new(Semaphore::new(WINDOW_BYTES));
    let running = Running { events: sender, output_window: WINDOW_BYTES, input_window: Arc::clone(&window) };
    epoch.register(|table| drop(table.commands.insert(id, running)))?;
    let input = Input { epoch: Arc::clone(epoch), id, window, closes_on_drop: false };
    Ok((input, Process { epoch: Arc::clone(epoch), id, events, taken: 0 }))
}

/// A command's standard input.
pub struct Input {
    epoch: Arc<Epoch>,
    id: Id,
    window: Arc<Semaphore>,
    closes_on_drop: bool,
}

impl Input {
    /// Sends bytes, waiting while the command is behind. Returns false once the command has ended.
    pub async fn write(&mut self, bytes: &[u8]) -> bool {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let permits = u32::try_from(cost(chunk)).expect("a chunk is small");
            let Ok(permit) = self.window.acquire_many(permits).await else { return false };
            permit.forget();
            if !self.epoch.send_input(self.id, chunk).await {
                return false;
            }
        }
        true
    }

    /// Ends the input.
    pub fn close(self) {
        drop(self.closing_on_drop());
    }

    pub(super) fn closing_on_drop(mut self) -> Self {
        self.closes_on_drop = true;
        self
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if self.closes_on_drop && !self.window.is_closed() {
            self.epoch.send(&HostMessage::CloseInput { id: self.id });
        }
    }
}

/// A running command. Dropping it kills all that is in the command's cgroup, unless the command is
/// detached or has another client.
pub struct Process {
    epoch: Arc<Epoch>,
    id: Id,
    events: mpsc::UnboundedReceiver<Event>,
    /// Output that was consumed and is not yet acknowledged.
    taken: usize,
}

impl Process {
    /// The next event. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let event = self.events.recv().await.ok_or_else(|| self.epoch.failure())?;
        if let Event::Output(_, bytes) = &event {
            self.taken += cost(bytes);
        }
        if self.taken >= WINDOW_BYTES / 4 {
            let cost = std::mem::take(&mut self.taken);
            if let Some(running) = self.epoch.table().commands.get_mut(&self.id) {
                running.output_window += cost;
            }
            self.epoch.send(&HostMessage::Taken { id: self.id, cost });
        }
        Ok(event)
    }

    /// For use while the output is being read.
    pub fn controller(&self) -> Controller {
        Controller { epoch: Arc::clone(&self.epoch), id: self.id }
    }

    /// Lets go of the command, which goes on.
    pub fn release(&mut self) {
        self.leave(&HostMessage::Release { id: self.id });
    }

    fn leave(&self, message: &HostMessage) {
        let was_running = self.epoch.table().commands.remove(&self.id).is_some();
        if was_running {
            self.epoch.send(message);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.leave(&HostMessage::Abandon { id: self.id });
    }
}

/// Signals a command and resizes its terminal.
pub struct Controller {
    epoch: Arc<Epoch>,
    id: Id,
}

impl Controller {
    /// Signals the command's process group.
    pub fn signal(&self, signal: i32) {
        self.epoch.send(&HostMessage::Signal { id: self.id, signal });
    }

    /// Does nothing to a command that has no terminal.
    pub fn resize(&self, size: TerminalSize) {
        self.epoch.send(&HostMessage::Resize { id: self.id, size });
    }
}
