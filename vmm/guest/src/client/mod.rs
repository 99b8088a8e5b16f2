//! The host's end of the channel. The guest is hostile: whatever it sends is bounded and checked here,
//! and a breach closes this channel and nothing else.

mod epoch;
mod process;
mod values;

use std::sync::Arc;
use std::time::SystemTime;

use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use self::epoch::Epoch;
pub use self::process::{Controller, Event, Input, Process};
use crate::frame;
use crate::protocol::{
    Answer, Attached, Call, Command, CommandId, CommandStatus, HostMessage, Id, Identity,
    MAX_LISTED_COMMANDS, Options, Request, Response,
};

/// Why talking to the guest failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The other end is gone.
    #[error("the VM stopped")]
    Closed,
    /// The guest sent what no guest init would.
    #[error("the guest broke the protocol: {0}")]
    Protocol(String),
    /// The guest init could not carry out a call.
    #[error("in the guest: {0}")]
    Refused(String),
    /// The request does not fit in a frame.
    #[error("the command and its environment exceed the limit of {} bytes", frame::MAX_FRAME_BYTES)]
    TooLarge,
}

/// One epoch of the channel to a guest init.
pub struct Guest {
    epoch: Arc<Epoch>,
    tasks: [AbortHandle; 2],
}

impl Guest {
    /// Opens a new epoch without waiting for the guest init, so that the first command travels with it.
    pub fn open(stream: UnixStream) -> Self {
        let (epoch, tasks) = Epoch::open(stream);
        Self { epoch, tasks }
    }

    /// Waits until the guest init has answered.
    pub async fn opened(&self) -> Result<(), Error> {
        self.epoch.opened().await
    }

    /// Whether the channel is lost.
    pub fn is_closed(&self) -> bool {
        self.epoch.is_closed()
    }

    /// Gives the guest the time, fresh randomness and perhaps a new identity, and thaws its workload.
    pub fn wake(&self, identity: Option<Identity>) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let unix_time_ns = u64::try_from(now.as_nanos()).unwrap_or(u64::MAX);
        self.epoch.send(&HostMessage::Wake { unix_time_ns, seed: rand::random(), identity });
    }

    /// Starts a command that ends with this epoch. Its standard input stays open until the [`Input`] is
    /// dropped.
    pub fn start(&self, command: Command) -> Result<(Input, Process), Error> {
        self.start_with(command, Options::default())
    }

    /// Starts a command. If it has a [`CommandId`], only [`Input::close`] ends its standard input.
    pub fn start_with(&self, command: Command, options: Options) -> Result<(Input, Process), Error> {
        let id = self.epoch.next_id();
        let (input, process) = process::open(&self.epoch, id)?;
        self.epoch.send_checked(&HostMessage::Start { id, command, options })?;
        Ok((if options.name.is_some() { input } else { input.closing_on_drop() }, process))
    }

    /// Starts a command that no client's leaving kills. Unless it has a terminal, its input is empty.
    pub async fn start_detached(&self, command: Command, options: Options) -> Result<CommandStatus, Error> {
        match self.request(self.epoch.next_id(), Request::StartDetached { command, options }).await? {
            Response::Command(status) => Ok(status),
            _ => Err(self.misanswered()),
        }
    }

    /// Follows a command from `offset` in its output, or from the oldest that is kept. `None` if the guest
    /// does not know it.
    pub async fn attach(
        &self,
        name: CommandId,
        offset: u64,
    ) -> Result<Option<(Attached, Input, Process)>, Error> {
        let id = self.epoch.next_id();
        let (input, process) = process::open(&self.epoch, id)?;
        match self.request(id, Request::Attach { name, offset }).await? {
            Response::Attached(attached) if attached.offset >= offset => Ok(Some((attached, input, process))),
            Response::UnknownCommand => Ok(None),
            _ => Err(self.misanswered()),
        }
    }

    /// The commands that have a [`CommandId`], running or lately ended, oldest first.
    pub async fn commands(&self) -> Result<Vec<CommandStatus>, Error> {
        match self.request(self.epoch.next_id(), Request::List).await? {
            Response::Commands(commands) if commands.len() <= MAX_LISTED_COMMANDS => Ok(commands),
            _ => Err(self.misanswered()),
        }
    }

    /// Signals every process in a command's cgroup. `None` if the guest does not know it.
    pub async fn kill(&self, name: CommandId, signal: i32) -> Result<Option<CommandStatus>, Error> {
        match self.request(self.epoch.next_id(), Request::Kill { name, signal }).await? {
            Response::Command(status) => Ok(Some(status)),
            Response::UnknownCommand => Ok(None),
            _ => Err(self.misanswered()),
        }
    }

    /// Connects to a TCP port of the guest's own. [`Input::close`] ends one direction, and an empty
    /// [`Event::Output`] the other. Dropping the [`Process`] before both have ended resets the connection.
    pub async fn connect(&self, port: u16) -> Result<(Input, Process), Error> {
        let id = self.epoch.next_id();
        let ends = process::open(&self.epoch, id)?;
        match self.request(id, Request::Connect { port }).await? {
            Response::Connected => Ok(ends),
            _ => Err(self.misanswered()),
        }
    }

    /// Makes a call and waits for its answer.
    pub async fn call(&self, call: Call) -> Result<Answer, Error> {
        let (id, (sender, reply)) = (self.epoch.next_id(), oneshot::channel());
        self.epoch.register(|table| drop(table.calls.insert(id, sender)))?;
        self.epoch.send(&HostMessage::Call { id, call });
        reply.await.map_err(|_| self.epoch.failure())?.map_err(Error::Refused)
    }

    async fn request(&self, id: Id, request: Request) -> Result<Response, Error> {
        let (sender, response) = oneshot::channel();
        self.epoch.register(|table| {
            // A request that was given up may never be answered.
            table.requests.retain(|_, caller| !caller.is_closed());
            table.requests.insert(id, sender);
        })?;
        self.epoch.send_checked(&HostMessage::Request { id, request })?;
        response.await.map_err(|_| self.epoch.failure())?.map_err(Error::Refused)
    }

    fn misanswered(&self) -> Error {
        self.epoch.close(Error::Protocol("it answered another question".to_owned()));
        self.epoch.failure()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
        self.epoch.close(Error::Closed);
    }
}
