//! One command, from its start until it is forgotten, and the clients that follow it.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant, SystemTime};

use nix::poll::PollFlags;
use nix::unistd::Pid;
use rewarm_guest::protocol::{
    Attached, CHUNK_BYTES, Command, CommandId, CommandStatus, GuestMessage, Id, Options, TerminalSize,
};

use super::log::Log;
use super::process::Process;
use super::terminal::Terminal;
use crate::channel::Channel;
use crate::flow::{Inbox, Window};
use crate::poll::{Interests, Ready};

/// How much output a named command keeps. It is more than a window, so that what was on its way when an
/// epoch ended can be sent again.
const LOG_BYTES: usize = 1024 * 1024;

/// How much of a command line or a user's name is listed.
const LISTED_BYTES: usize = 256;

/// The status that `timeout` uses.
const TIMED_OUT: u8 = 124;

pub(crate) struct Job {
    /// Later commands have higher ones.
    pub(super) number: u64,
    /// How it was started, if it has a name.
    listing: Option<CommandStatus>,
    /// Taken away once it has ended.
    process: Option<Process>,
    status: Option<u8>,
    deadline: Option<Instant>,
    timed_out: bool,
    pub(crate) inbox: Inbox,
    pub(super) log: Log,
    clients: Vec<Client>,
    /// Whether a client was sent its end, or killed it by leaving.
    pub(super) seen: bool,
}

struct Client {
    window: Window,
    /// How far in the log it has been sent.
    offset: u64,
}

impl Job {
    /// One with no client is detached.
    pub(super) fn new(
        number: u64,
        process: Process,
        command: &Command,
        options: Options,
        client: Option<Id>,
    ) -> Self {
        let listing = options.name.map(|name| CommandStatus {
            name,
            line: shortened(command.argv.join(&b' ')),
            user: shortened(command.user.as_deref().unwrap_or("root").into()),
            pid: process.pid.as_raw(),
            started_unix_s: SystemTime::UNIX_EPOCH
                .elapsed()
                .map_or(0, |time| time.as_secs().try_into().unwrap_or(0)),
            terminal: options.terminal.is_some(),
            detached: client.is_none(),
            status: None,
            kept_from: 0,
            output_bytes: 0,
        });
        let mut inbox = Inbox::default();
        if client.is_none() && options.terminal.is_none() {
            inbox.end();
        }
        Self {
            number,
            listing,
            process: Some(process),
            status: None,
            deadline: options.timeout_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms))),
            timed_out: false,
            inbox,
            log: Log::default(),
            clients: client.map(|id| Client { window: Window::new(id), offset: 0 }).into_iter().collect(),
            seen: false,
        }
    }

    pub(super) fn name(&self) -> Option<CommandId> {
        self.listing.as_ref().map(|listing| listing.name)
    }

    pub(super) fn describe(&self) -> Option<CommandStatus> {
        let (status, kept_from, output_bytes) = (self.status, self.log.start(), self.log.end());
        self.listing.clone().map(|listing| CommandStatus { status, kept_from, output_bytes, ..listing })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.status.is_some()
    }

    pub(super) fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    pub(super) fn serves(&self, id: Id) -> bool {
        self.clients.iter().any(|client| client.window.id == id)
    }

    pub(super) fn attach(&mut self, id: Id, offset: u64) -> io::Result<Attached> {
        if offset > self.log.end() {
            let end = self.log.end();
            return Err(io::Error::other(format!("offset {offset} is past the end of the output, {end}")));
        }
        let offset = offset.max(self.log.start());
        self.clients.push(Client { window: Window::new(id), offset });
        let terminal = self.listing.as_ref().is_some_and(|listing| listing.terminal);
        Ok(Attached { offset, terminal, detached: self.is_detached() })
    }

    pub(crate) fn release(&mut self, id: Id) {
        self.clients.retain(|client| client.window.id != id);
    }

    pub(crate) fn abandon(&mut self, id: Id) {
        self.release(id);
        if !self.has_clients() && !self.is_detached() {
            self.seen = true;
            self.kill();
        }
    }

    pub(super) fn end_epoch(&mut self) {
        self.clients.clear();
        self.inbox.forget_senders();
        if self.listing.is_none() {
            self.kill();
        }
    }

    pub(crate) fn widen_window(&mut self, id: Id, cost: usize) {
        if let Some(client) = self.clients.iter_mut().find(|client| client.window.id == id) {
            client.window.widen(cost);
        }
    }

    pub(crate) fn resize(&self, size: TerminalSize) {
        if let Some(Process { terminal: Some(terminal), .. }) = self.running() {
            terminal.resize(size);
        }
    }

    pub(crate) fn signal_group(&self, signal: i32) {
        if let Some(process) = self.running() {
            process.signal_group(signal);
        }
    }

    pub(super) fn signal_all(&self, signal: i32) -> io::Result<()> {
        // A process of root's can leave its cgroup.
        if signal == libc::SIGKILL {
            self.signal_group(signal);
        }
        self.process.as_ref().map_or(Ok(()), |process| process.cgroup.signal(signal))
    }

    /// Takes note if `pid` was this command.
    pub(super) fn reaped(&mut self, pid: Pid, status: u8, buffer: &mut [u8; CHUNK_BYTES]) {
        if let Some(process) = self.process.as_mut().filter(|process| process.pid == pid)
            && self.status.is_none()
        {
            process.read_rest(&mut self.log, buffer);
            self.status = Some(if self.timed_out { TIMED_OUT } else { status });
            self.deadline = None;
        }
    }

    /// What an ended command leaves: its cgroup, and outputs that its children may still write to.
    pub(super) fn take_remains(&mut self) -> Option<Process> {
        self.status?;
        let process = self.process.take()?;
        self.inbox = Inbox::default();
        Some(process)
    }

    pub(super) fn interests<'a>(&'a self, interests: &mut Interests<'a>) {
        let Some(process) = self.running() else { return };
        if let Some(stdin) = process.stdin.as_ref().filter(|_| !self.inbox.is_empty()) {
            interests.add(stdin.as_fd(), PollFlags::POLLOUT);
        }
        if self.clients_keep_up() {
            process.outputs.iter().for_each(|(_, pipe)| interests.add(pipe.as_fd(), PollFlags::POLLIN));
        }
        interests.wake_at(self.deadline);
        interests.wake_at(process.terminal.as_ref().and_then(Terminal::next_end_of_file));
    }

    /// Moves what can be moved without waiting.
    pub(super) fn pump(&mut self, ready: &Ready, channel: &mut Channel, buffer: &mut [u8; CHUNK_BYTES]) {
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            self.timed_out = true;
            self.kill();
        }
        let wants_output = self.status.is_none() && self.clients_keep_up();
        self.inbox.pump(self.process.as_ref().and_then(|process| process.stdin.as_ref()), channel);
        if let Some(process) = &mut self.process {
            if self.inbox.is_finished() {
                process.stdin = None;
            }
            if let (None, Some(terminal)) = (&process.stdin, &mut process.terminal) {
                terminal.type_end_of_file();
            }
            if wants_output {
                process.read(ready, &mut self.log, buffer);
            }
        }

        let mut needed = u64::MAX;
        self.clients.retain_mut(|Client { window, offset }| {
            while *offset < self.log.end()
                && window.fits_a_chunk()
                && let Some((stream, bytes)) = self.log.read(*offset)
            {
                window.send(channel, stream, bytes);
                *offset += bytes.len() as u64;
            }
            needed = needed.min(*offset);
            let Some(status) = self.status.filter(|_| *offset == self.log.end()) else { return true };
            channel.send(&GuestMessage::Exited { id: window.id, status });
            self.seen = true;
            false
        });
        self.log.trim(if self.listing.is_some() { LOG_BYTES } else { 0 }, needed);
    }

    /// A client misses nothing: the command waits for it instead.
    fn clients_keep_up(&self) -> bool {
        self.clients.iter().all(|client| client.offset == self.log.end())
    }

    fn is_detached(&self) -> bool {
        self.listing.as_ref().is_some_and(|listing| listing.detached)
    }

    fn running(&self) -> Option<&Process> {
        self.process.as_ref().filter(|_| self.status.is_none())
    }

    fn kill(&self) {
        if self.status.is_none() {
            _ = self.signal_all(libc::SIGKILL);
        }
    }
}

fn shortened(mut bytes: Vec<u8>) -> String {
    bytes.truncate(LISTED_BYTES);
    let mut text = String::from_utf8_lossy(&bytes).into_owned();
    text.truncate(text.floor_char_boundary(LISTED_BYTES));
    text
}
