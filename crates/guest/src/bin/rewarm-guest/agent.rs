//! The event loop, which owns all of the agent's state.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rewarm_guest::protocol::{Answer, CHUNK_BYTES, Call, Command, GuestMessage, HostMessage, Id, Stream};

use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::command::{Idle, Running};
use crate::scout::Scout;
use crate::service::Service;
use crate::wake::Waker;
use crate::{disk, link, spawn};

pub(crate) struct Agent {
    channel: Channel,
    child_exits: SignalFd,
    waker: Waker,
    workload: Cgroup,
    command_cgroup: Cgroup,
    commands: BTreeMap<Id, Running>,
    /// Forked before a snapshot, for the first command after it.
    spare: Option<Idle>,
    scout: Option<Scout>,
    services: BTreeMap<String, Service>,
    /// Output pipes of ended commands. They are drained, or a child in the background would die of
    /// SIGPIPE.
    orphaned_outputs: Vec<File>,
    buffer: Box<[u8; CHUNK_BYTES]>,
}

/// Which of the agent's own descriptors have something to read.
struct Ready {
    child_exits: bool,
    channel: bool,
    listener: bool,
}

impl Agent {
    pub(crate) fn new() -> io::Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        let workload = Cgroup::workload()?;
        Ok(Self {
            channel: Channel::open()?,
            child_exits: SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?,
            waker: Waker::new()?,
            command_cgroup: workload.child("commands")?,
            workload,
            commands: BTreeMap::new(),
            spare: None,
            scout: None,
            services: BTreeMap::new(),
            orphaned_outputs: Vec::new(),
            buffer: Box::new([0; CHUNK_BYTES]),
        })
    }

    pub(crate) fn run(mut self) -> io::Result<()> {
        loop {
            let ready = self.wait()?;
            // After a snapshot, the host's next word comes from a restore.
            drop(self.scout.take_if(|_| ready.channel));
            if ready.listener {
                self.channel.accept();
            }
            if ready.channel || ready.listener {
                self.channel.fill();
            }
            while let Some(message) = self.channel.receive() {
                self.apply(message)?;
            }
            if ready.child_exits {
                self.reap()?;
            }
            self.services.values_mut().for_each(Service::restart_if_due);
            self.pump();
            self.channel.flush();
        }
    }

    fn wait(&self) -> io::Result<Ready> {
        let own = [
            Some((self.child_exits.as_fd(), PollFlags::POLLIN)),
            self.channel.stream(),
            self.channel.listener().map(|listener| (listener, PollFlags::POLLIN)),
        ];
        let mut descriptors: Vec<_> = (own.into_iter().flatten())
            .chain(self.commands.values().flat_map(Running::interests))
            .chain(self.orphaned_outputs.iter().map(|pipe| (pipe.as_fd(), PollFlags::POLLIN)))
            .map(|(descriptor, events)| PollFd::new(descriptor, events))
            .collect();
        let next_restart = self.services.values().filter_map(Service::restart_time).min();
        let timeout = next_restart.map(|time| time.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut descriptors, timeout, None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut fired = descriptors.iter().map(|descriptor| descriptor.any().unwrap_or(true));
        let [child_exits, channel, listener] = own.map(|slot| slot.is_some() && fired.next() == Some(true));
        Ok(Ready { child_exits, channel, listener })
    }

    /// An error ends the VM, which is better than thawing it with another clone's randomness.
    fn apply(&mut self, message: HostMessage) -> io::Result<()> {
        match message {
            HostMessage::Open { epoch } => {
                std::mem::take(&mut self.commands).values().for_each(|command| command.signal(libc::SIGKILL));
                self.channel.reset();
                self.channel.send(&GuestMessage::Opened { epoch });
            }
            HostMessage::Wake { unix_time_ns, seed, identity } => {
                self.waker.wake(Duration::from_nanos(unix_time_ns), seed, identity)?;
                self.workload.thaw()?;
            }
            HostMessage::Start { id, command } => self.start(id, &command),
            HostMessage::Input { id, bytes } => self.with_command(id, |command| command.write(bytes)),
            HostMessage::CloseInput { id } => self.with_command(id, Running::end_input),
            HostMessage::Signal { id, signal } => self.with_command(id, |command| command.signal(signal)),
            HostMessage::Taken { id, cost } => self.with_command(id, |command| command.widen_window(cost)),
            HostMessage::Abandon { id } => {
                self.with_command(id, |command| command.signal(libc::SIGKILL));
                self.commands.remove(&id);
            }
            HostMessage::Call { id, call } => {
                let result = self.answer(call).map_err(|error| error.to_string());
                self.channel.send(&GuestMessage::Reply { id, result });
            }
        }
        Ok(())
    }

    fn start(&mut self, id: Id, command: &Command) {
        let in_spare = self.spare.take().and_then(|spare| spare.run(id, command).ok());
        match in_spare.map_or_else(|| Idle::new(&self.command_cgroup)?.run(id, command), Ok) {
            Ok(running) => drop(self.commands.insert(id, running)),
            Err(error) => {
                let bytes = format!("rewarm: {error}\n").into_bytes();
                self.channel.send(&GuestMessage::Output { id, stream: Stream::Stderr, bytes });
                self.channel.send(&GuestMessage::Exited { id, status: spawn::SETUP_FAILED });
            }
        }
    }

    /// A message may cross with its command's exit, so an unknown id is no error.
    fn with_command(&mut self, id: Id, action: impl FnOnce(&mut Running)) {
        if let Some(command) = self.commands.get_mut(&id) {
            action(command);
        }
    }

    fn answer(&mut self, call: Call) -> io::Result<Answer> {
        match call {
            Call::SetUp(link) => {
                link::configure(&link)?;
                disk::grow()?;
                Waker::mount_identity()?;
            }
            Call::StartService { name, command } => {
                let service = Service::start(&name, command, &self.workload)?;
                self.services.insert(name, service);
            }
            Call::StopService { name, force } => self.service(&name)?.stop(force)?,
            Call::ServiceStatus { name } => return Ok(Answer::Service(self.service(&name)?.status())),
            Call::Trim => disk::trim()?,
            Call::Seal => disk::seal()?,
            Call::Freeze => {
                self.spare = Some(Idle::new(&self.command_cgroup)?);
                self.scout = Scout::prepare()?;
                // Time for them to reach their wait, or each restore would have to get them there.
                std::thread::sleep(Duration::from_millis(50));
                self.workload.freeze()?;
                nix::unistd::sync();
            }
        }
        Ok(Answer::Done)
    }

    fn service(&mut self, name: &str) -> io::Result<&mut Service> {
        self.services.get_mut(name).ok_or_else(|| io::Error::other(format!("there is no service `{name}`")))
    }

    fn reap(&mut self) -> io::Result<()> {
        self.child_exits.read_signal()?;
        let mut raw = 0;
        // SAFETY: `waitpid` writes one `int`. nix's wrapper loses a child killed by a real-time signal.
        while let pid @ 1.. = unsafe { libc::waitpid(-1, &mut raw, libc::WNOHANG) } {
            let status =
                if libc::WIFSIGNALED(raw) { 128 + libc::WTERMSIG(raw) } else { libc::WEXITSTATUS(raw) };
            let (pid, status) = (Pid::from_raw(pid), u8::try_from(status).unwrap_or(u8::MAX));
            self.commands.values_mut().for_each(|command| command.reaped(pid, status));
            self.services.values_mut().for_each(|service| service.reaped(pid, status));
        }
        Ok(())
    }

    fn pump(&mut self) {
        self.orphaned_outputs.retain_mut(|pipe| match pipe.read(&mut *self.buffer) {
            Ok(length) => length > 0,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
        self.commands.retain(|_, command| {
            let finished = command.pump(&mut self.channel, &mut self.buffer);
            if finished {
                self.orphaned_outputs.extend(command.take_outputs());
            }
            !finished
        });
    }
}
