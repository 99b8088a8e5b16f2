//! One command's pipes, moved to and from the channel within their windows.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFlags;
use nix::unistd::{Pid, pipe2};
use rewarm_guest::protocol::{CHUNK_BYTES, Command, GuestMessage, Id, Stream, WINDOW_BYTES, cost};

use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::spawn::Forked;

nix::ioctl_read_bad!(unread_bytes, libc::FIONREAD, libc::c_int);

/// A process with its pipes, and no command yet.
pub(crate) struct Idle {
    process: Forked,
    stdin: File,
    outputs: Vec<Output>,
}

pub(crate) struct Running {
    id: Id,
    pid: Pid,
    status: Option<u8>,
    stdin: Option<File>,
    /// Chunks that the command has yet to read, the first of them from `input_offset`.
    input: VecDeque<Vec<u8>>,
    input_offset: usize,
    input_ended: bool,
    outputs: Vec<Output>,
    window: usize,
}

struct Output {
    stream: Stream,
    pipe: File,
    /// What is still to be sent. The command's exit fixes it, so that a child left in the background
    /// does not keep the command from ending.
    remaining: usize,
}

impl Idle {
    pub(crate) fn new(cgroup: &Cgroup) -> io::Result<Self> {
        let (their_stdin, stdin) = pipe2(OFlag::O_CLOEXEC)?;
        let (stdout, their_stdout) = pipe2(OFlag::O_CLOEXEC)?;
        let (stderr, their_stderr) = pipe2(OFlag::O_CLOEXEC)?;
        let output =
            |stream, pipe| nonblocking(pipe).map(|pipe| Output { stream, pipe, remaining: usize::MAX });
        let outputs = vec![output(Stream::Stdout, stdout)?, output(Stream::Stderr, stderr)?];

        let stdio = [their_stdin.as_fd(), their_stdout.as_fd(), their_stderr.as_fd()];
        Ok(Self { stdin: nonblocking(stdin)?, outputs, process: Forked::new(cgroup, stdio)? })
    }

    pub(crate) fn run(self, id: Id, command: &Command) -> io::Result<Running> {
        Ok(Running {
            id,
            pid: self.process.run(command)?,
            status: None,
            stdin: Some(self.stdin),
            input: VecDeque::new(),
            input_offset: 0,
            input_ended: false,
            outputs: self.outputs,
            window: WINDOW_BYTES,
        })
    }
}

impl Running {
    pub(crate) fn write(&mut self, bytes: Vec<u8>) {
        self.input.push_back(bytes);
    }

    pub(crate) fn end_input(&mut self) {
        self.input_ended = true;
    }

    pub(crate) fn widen_window(&mut self, cost: usize) {
        self.window += cost;
    }

    pub(crate) fn signal(&self, signal: i32) {
        // SAFETY: `kill` takes no pointer. The group does not exist until the child has called
        // `setsid`, and until it is reaped the child's own id is still ours to signal.
        unsafe {
            if libc::kill(-self.pid.as_raw(), signal) != 0 && self.status.is_none() {
                libc::kill(self.pid.as_raw(), signal);
            }
        }
    }

    /// Takes note if `pid` was this command.
    pub(crate) fn reaped(&mut self, pid: Pid, status: u8) {
        if pid != self.pid || self.status.is_some() {
            return;
        }
        self.status = Some(status);
        for output in &mut self.outputs {
            let mut unread = 0;
            // SAFETY: the request writes one `int`.
            _ = unsafe { unread_bytes(output.pipe.as_raw_fd(), &mut unread) };
            output.remaining = unread.try_into().unwrap_or(0);
        }
    }

    pub(crate) fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let stdin = self.stdin.iter().filter(|_| !self.input.is_empty());
        let outputs = self.outputs.iter().filter(|output| output.remaining > 0 && has_room(self.window));
        stdin
            .map(|pipe| (pipe.as_fd(), PollFlags::POLLOUT))
            .chain(outputs.map(|output| (output.pipe.as_fd(), PollFlags::POLLIN)))
    }

    /// Moves what can be moved without waiting. Returns true once the exit has been reported.
    pub(crate) fn pump(&mut self, channel: &mut Channel, buffer: &mut [u8; CHUNK_BYTES]) -> bool {
        self.pump_input(channel);
        self.outputs.retain_mut(|output| {
            if output.remaining == 0 || !has_room(self.window) {
                return true;
            }
            match output.pipe.read(&mut buffer[..output.remaining.min(CHUNK_BYTES)]) {
                Ok(length @ 1..) => {
                    let bytes = buffer[..length].to_vec();
                    output.remaining -= length;
                    self.window -= cost(&bytes);
                    channel.send(&GuestMessage::Output { id: self.id, stream: output.stream, bytes });
                    true
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => true,
                Ok(0) | Err(_) => false,
            }
        });
        let finished = self.status.filter(|_| self.outputs.iter().all(|output| output.remaining == 0));
        if let Some(status) = finished {
            channel.send(&GuestMessage::Exited { id: self.id, status });
        }
        finished.is_some()
    }

    /// The output pipes that children in the background may still write to.
    pub(crate) fn take_outputs(&mut self) -> impl Iterator<Item = File> {
        self.outputs.drain(..).map(|output| output.pipe)
    }

    fn pump_input(&mut self, channel: &mut Channel) {
        let mut taken = 0;
        while let Some(chunk) = self.input.front() {
            match self.stdin.as_mut().map(|pipe| pipe.write(&chunk[self.input_offset..])) {
                Some(Ok(written)) => self.input_offset += written,
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => break,
                // Nobody reads any more, so input is dropped as it comes.
                Some(Err(_)) | None => (self.stdin, self.input_offset) = (None, chunk.len()),
            }
            if self.input_offset == chunk.len() {
                taken += cost(chunk);
                self.input.pop_front();
                self.input_offset = 0;
            }
        }
        if taken > 0 {
            channel.send(&GuestMessage::Taken { id: self.id, cost: taken });
        }
        if self.input_ended && self.input.is_empty() {
            self.stdin = None;
        }
    }
}

fn has_room(window: usize) -> bool {
    window >= CHUNK_BYTES + cost(&[])
}

fn nonblocking(pipe: OwnedFd) -> io::Result<File> {
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(pipe.into())
}
