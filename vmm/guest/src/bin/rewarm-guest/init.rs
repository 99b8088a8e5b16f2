//! The event loop, which owns all of the guest init's state.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::PollFlags;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rewarm_guest::protocol::{
    Answer, CHUNK_BYTES, Call, GuestMessage, HostMessage, Id, Request, Response, Stream,
};

use crate::cgroup::Workload;
use crate::channel::Channel;
use crate::command::Commands;
use crate::connection::Connection;
use crate::poll::{Interests, Ready};
use crate::scout::Scout;
use crate::service::Service;
use crate::wake::Waker;
use crate::{disk, link, spawn};

const MAX_CONNECTIONS: usize = 1024;

/// A fork bomb's orphans could otherwise keep the guest init from its channel.
const REAPS_PER_TURN: usize = 256;

pub(crate) struct Init {
    channel: Channel,
    child_exits: SignalFd,
    more_to_reap: bool,
    waker: Waker,
    workload: Workload,
    commands: Commands,
    connections: Vec<Connection>,
    link_address: Option<Ipv4Addr>,
    /// It waits through any number of snapshots, for a new epoch.
    scout: Option<Scout>,
    /// An image's guest does not go on after its snapshot, so the host's next word comes from a restore.
    /// The scout can then start before that word is read.
    expects_restore: bool,
    /// Only a build trims.
    is_trimmed: bool,
    services: BTreeMap<String, Service>,
    buffer: Box<[u8; CHUNK_BYTES]>,
}

impl Init {
    pub(crate) fn new() -> io::Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        Ok(Self {
            channel: Channel::open()?,
            child_exits: SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            more_to_reap: false,
            waker: Waker::new()?,
            workload: Workload::create()?,
            commands: Commands::default(),
            connections: Vec::new(),
            link_address: None,
            scout: None,
            expects_restore: false,
            is_trimmed: false,
            services: BTreeMap::new(),
            buffer: Box::new([0; CHUNK_BYTES]),
        })
    }

    pub(crate) fn run(mut self) -> io::Result<()> {
        loop {
            let ready = self.wait()?;
            let has_word = self.channel.stream().is_some_and(|(stream, _)| ready.has(stream));
            if has_word && std::mem::take(&mut self.expects_restore) {
                self.scout = None;
            }
            let has_caller = self.channel.listener().is_some_and(|listener| ready.has(listener));
            if has_caller {
                self.channel.accept();
            }
            if has_word || has_caller {
                self.channel.fill();
            }
            while let Some(message) = self.channel.receive() {
                self.apply(message)?;
            }
            let has_exits = self.more_to_reap || ready.has(&self.child_exits);
            if has_exits {
                self.reap()?;
            }
            self.services.values_mut().for_each(Service::restart_if_due);
            self.commands.pump(&ready, &mut self.channel, &mut self.buffer);
            self.connections
                .retain_mut(|connection| connection.pump(&ready, &mut self.channel, &mut self.buffer));
            self.channel.flush();
            // Only now, so that no client waits for it.
            if has_exits {
                self.commands.tidy();
            }
        }
    }

    fn wait(&self) -> io::Result<Ready> {
        let mut interests = Interests::default();
        interests.add(self.child_exits.as_fd(), PollFlags::POLLIN);
        if let Some((stream, events)) = self.channel.stream() {
            interests.add(stream, events);
        }
        if let Some(listener) = self.channel.listener() {
            interests.add(listener, PollFlags::POLLIN);
        }
        self.commands.interests(&mut interests);
        self.connections.iter().for_each(|connection| connection.interests(&mut interests));
        self.services.values().for_each(|service| interests.wake_at(service.restart_time()));
        interests.wake_at(self.more_to_reap.then(Instant::now));
        interests.wait()
    }

    /// An error ends the VM, which is better than thawing it with another clone's randomness.
    fn apply(&mut self, message: HostMessage) -> io::Result<()> {
        match message {
            HostMessage::Open { epoch } => {
                self.scout = None;
                self.commands.end_epoch();
                self.connections.drain(..).for_each(Connection::reset);
                self.channel.reset();
                self.channel.send(&GuestMessage::Opened { epoch });
            }
            HostMessage::Wake { unix_time_ns, seed, identity } => {
                self.waker.wake(Duration::from_nanos(unix_time_ns), seed, identity)?;
                self.workload.thaw()?;
            }
            HostMessage::Start { id, command, options } => {
                if let Err(error) = self.commands.start(&self.workload, &command, options, Some(id)) {
                    let bytes = format!("rewarm: {error}\n").into_bytes();
                    self.channel.send(&GuestMessage::Output { id, stream: Stream::Stderr, bytes });
                    self.channel.send(&GuestMessage::Exited { id, status: spawn::SETUP_FAILED });
                }
            }
            HostMessage::Input { id, bytes } => match self.connection(id) {
                Some(connection) => connection.inbox.push(id, bytes),
                None => self.commands.with_client(id, |job| job.inbox.push(id, bytes)),
            },
            HostMessage::CloseInput { id } => match self.connection(id) {
                Some(connection) => connection.inbox.end(),
                None => self.commands.with_client(id, |job| job.inbox.end()),
            },
            HostMessage::Taken { id, cost } => match self.connection(id) {
                Some(connection) => connection.window.widen(cost),
                None => self.commands.with_client(id, |job| job.widen_window(id, cost)),
            },
            HostMessage::Abandon { id } => {
                let abandoned = self.connections.extract_if(.., |connection| connection.window.id == id);
                abandoned.for_each(Connection::reset);
                self.commands.with_client(id, |job| job.abandon(id));
            }
            HostMessage::Release { id } => self.commands.with_client(id, |job| job.release(id)),
            HostMessage::Signal { id, signal } => {
                self.commands.with_client(id, |job| job.signal_group(signal))
            }
            HostMessage::Resize { id, size } => self.commands.with_client(id, |job| job.resize(size)),
            HostMessage::Call { id, call } => {
                let result = self.answer(call).map_err(|error| error.to_string());
                self.channel.send(&GuestMessage::Reply { id, result });
            }
            HostMessage::Request { id, request } => {
                if let Some(result) = self.respond(id, request).map_err(|error| error.to_string()).transpose()
                {
                    self.channel.send(&GuestMessage::Response { id, result });
                }
            }
        }
        Ok(())
    }

    fn connection(&mut self, id: Id) -> Option<&mut Connection> {
        self.connections.iter_mut().find(|connection| connection.window.id == id)
    }

    /// `None` if the response comes later.
    fn respond(&mut self, id: Id, request: Request) -> io::Result<Option<Response>> {
        Ok(Some(match request {
            Request::StartDetached { command, options } => {
                self.commands.start(&self.workload, &command, options, None)?;
                self.commands.describe(options.name)
            }
            Request::Attach { name, offset } => self.commands.attach(id, name, offset)?,
            Request::List => Response::Commands(self.commands.list()),
            Request::Kill { name, signal } => {
                self.commands.signal(name, signal)?;
                self.commands.describe(Some(name))
            }
            Request::Connect { .. } if self.connections.len() >= MAX_CONNECTIONS => {
                return Err(io::Error::other(format!("the VM has {MAX_CONNECTIONS} connections, its limit")));
            }
            Request::Connect { port } => {
                self.connections.push(Connection::dial(id, port, self.link_address)?);
                return Ok(None);
            }
        }))
    }

    fn answer(&mut self, call: Call) -> io::Result<Answer> {
        match call {
            Call::SetUp(link) => {
                link::configure(&link)?;
                self.link_address = Some(link.address);
                disk::grow()?;
                Waker::mount_identity()?;
            }
            Call::StartService { name, command } => {
                let service = Service::start(&name, command, &self.workload)?;
                self.services.insert(name, service);
            }
            Call::StopService { name, force } => self.service(&name)?.stop(force)?,
            Call::ServiceStatus { name } => return Ok(Answer::Service(self.service(&name)?.status())),
            Call::Trim => {
                disk::trim()?;
                self.is_trimmed = true;
            }
            Call::Seal => disk::seal()?,
            Call::Prepare => {
                self.commands.prepare_spare(&self.workload)?;
                if self.scout.is_none() {
                    self.scout = Scout::prepare()?;
                }
                nix::unistd::sync();
            }
            Call::Freeze => {
                self.workload.freeze()?;
                self.expects_restore = std::mem::take(&mut self.is_trimmed);
            }
        }
        Ok(Answer::Done)
    }

    fn service(&mut self, name: &str) -> io::Result<&mut Service> {
        self.services.get_mut(name).ok_or_else(|| io::Error::other(format!("there is no service `{name}`")))
    }

    fn reap(&mut self) -> io::Result<()> {
        self.child_exits.read_signal()?;
        self.more_to_reap = true;
        for _ in 0..REAPS_PER_TURN {
            let mut raw = 0;
            // SAFETY: `waitpid` writes one `int`. nix's wrapper loses a child killed by a real-time signal.
            let pid @ 1.. = (unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) }) else {
                self.more_to_reap = false;
                break;
            };
            let status =
                if libc::WIFSIGNALED(raw) { 128 + libc::WTERMSIG(raw) } else { libc::WEXITSTATUS(raw) };
            let (pid, status) = (Pid::from_raw(pid), u8::try_from(status).unwrap_or(u8::MAX));
            self.commands.reaped(pid, status, &mut self.buffer);
            self.services.values_mut().for_each(|service| service.reaped(pid, status));
            self.scout.take_if(|scout| scout.pid == pid);
        }
        Ok(())
    }
}
