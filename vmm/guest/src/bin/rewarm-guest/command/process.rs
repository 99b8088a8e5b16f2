//! A command's first process, with its cgroup and the guest init's ends of its pipes or its terminal.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{Pid, pipe2};
use rewarm_guest::protocol::{CHUNK_BYTES, Command, Stream, TerminalSize};

use super::log::Log;
use super::terminal::Terminal;
use crate::cgroup::Cgroup;
use crate::poll::Ready;
use crate::spawn::Forked;

/// More than the kernel holds for a terminal. It does not say how much that is.
const TERMINAL_BUFFER_BYTES: usize = 128 * 1024;

nix::ioctl_read_bad!(unread_bytes, libc::FIONREAD, libc::c_int);

/// A process with no command yet.
pub(super) struct Idle {
    forked: Forked,
    process: Process,
}

pub(super) struct Process {
    pub(super) pid: Pid,
    pub(super) cgroup: Cgroup,
    pub(super) stdin: Option<File>,
    pub(super) outputs: Vec<(Stream, File)>,
    pub(super) terminal: Option<Terminal>,
}

impl Idle {
    pub(super) fn new(cgroup: Cgroup, terminal: Option<TerminalSize>) -> io::Result<Self> {
        let forked = match terminal {
            Some(size) => on_terminal(&cgroup, size),
            None => on_pipes(&cgroup),
        };
        let (forked, stdin, outputs, terminal) = forked.inspect_err(|_| _ = cgroup.remove())?;
        let process = Process { pid: forked.pid(), cgroup, stdin: Some(stdin), outputs, terminal };
        Ok(Self { forked, process })
    }

    pub(super) fn pid(&self) -> Pid {
        self.process.pid
    }

    /// Fails if the process was killed meanwhile, and then gives back its cgroup.
    pub(super) fn run(self, command: &Command) -> Result<Process, (io::Error, Cgroup)> {
        match self.forked.run(command) {
            Ok(_) => Ok(self.process),
            Err(error) => Err((error, self.process.cgroup)),
        }
    }

    pub(super) fn into_cgroup(self) -> Cgroup {
        self.process.cgroup
    }
}

type Parts = (Forked, File, Vec<(Stream, File)>, Option<Terminal>);

fn on_pipes(cgroup: &Cgroup) -> io::Result<Parts> {
    let (their_stdin, stdin) = pipe2(OFlag::O_CLOEXEC)?;
    let (stdout, their_stdout) = pipe2(OFlag::O_CLOEXEC)?;
    let (stderr, their_stderr) = pipe2(OFlag::O_CLOEXEC)?;
    let outputs = vec![(Stream::Stdout, nonblocking(stdout)?), (Stream::Stderr, nonblocking(stderr)?)];
    let stdin = nonblocking(stdin)?;
    let stdio = [their_stdin.as_fd(), their_stdout.as_fd(), their_stderr.as_fd()];
    Ok((Forked::new(cgroup, stdio)?, stdin, outputs, None))
}

fn on_terminal(cgroup: &Cgroup, size: TerminalSize) -> io::Result<Parts> {
    let terminal = Terminal::open(size)?;
    let (stdin, outputs) = (terminal.master()?, vec![(Stream::Stdout, terminal.master()?)]);
    Ok((Forked::new(cgroup, [terminal.peer(); 3])?, stdin, outputs, Some(terminal)))
}

fn nonblocking(pipe: OwnedFd) -> io::Result<File> {
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(pipe.into())
}

impl Process {
    /// Only until it is reaped, after which its id may be another's.
    pub(super) fn signal_group(&self, signal: i32) {
        // SAFETY: `kill` takes no pointer. The group does not exist until the child has called `setsid`.
        unsafe {
            if libc::kill(-self.pid.as_raw(), signal) != 0 {
                libc::kill(self.pid.as_raw(), signal);
            }
        }
    }

    /// Reads a chunk from each output that has one.
    pub(super) fn read(&mut self, ready: &Ready, log: &mut Log, buffer: &mut [u8; CHUNK_BYTES]) {
        self.outputs.retain_mut(|(stream, pipe)| match ready.has(&*pipe).then(|| pipe.read(buffer)) {
            None => true,
            Some(Ok(0)) => false,
            Some(Ok(length)) => {
                log.push(*stream, &buffer[..length]);
                true
            }
            Some(Err(error)) => error.kind() == ErrorKind::WouldBlock,
        });
    }

    /// Reads what was written before the exit and little more, so that a child left in the background does
    /// not keep the command from ending.
    pub(super) fn read_rest(&mut self, log: &mut Log, buffer: &mut [u8; CHUNK_BYTES]) {
        for (stream, pipe) in &mut self.outputs {
            let mut remaining = if self.terminal.is_some() { TERMINAL_BUFFER_BYTES } else { unread(pipe) };
            while remaining > 0
                && let Ok(length @ 1..) = pipe.read(&mut buffer[..remaining.min(CHUNK_BYTES)])
            {
                log.push(*stream, &buffer[..length]);
                remaining -= length;
            }
        }
    }
}

fn unread(pipe: &File) -> usize {
    let mut bytes = 0;
    // SAFETY: the request writes one `int`.
    _ = unsafe { unread_bytes(pipe.as_raw_fd(), &mut bytes) };
    bytes.try_into().unwrap_or(0)
}
