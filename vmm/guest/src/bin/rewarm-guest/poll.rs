//! The guest init's one wait.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

/// What to wait for.
#[derive(Default)]
pub(crate) struct Interests<'a> {
    descriptors: Vec<PollFd<'a>>,
    deadline: Option<Instant>,
}

/// Whether each descriptor, by its number, had something to report. All of them are non-blocking, so it
/// does no harm if a number has been used again since.
pub(crate) struct Ready(Vec<bool>);

impl<'a> Interests<'a> {
    pub(crate) fn add(&mut self, descriptor: BorrowedFd<'a>, events: PollFlags) {
        self.descriptors.push(PollFd::new(descriptor, events));
    }

    pub(crate) fn wake_at(&mut self, time: Option<Instant>) {
        if let Some(time) = time {
            self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
        }
    }

    pub(crate) fn wait(mut self) -> io::Result<Ready> {
        let timeout = self.deadline.map(|time| time.saturating_duration_since(Instant::now()).into());
        match ppoll(&mut self.descriptors, timeout, None) {
            // The OOM killer will make room.
            Ok(_) | Err(Errno::EINTR | Errno::ENOMEM) => {}
            Err(error) => return Err(error.into()),
        }
        let mut ready = Vec::new();
        for descriptor in self.descriptors.iter().filter(|descriptor| descriptor.any().unwrap_or(true)) {
            let index = number(descriptor);
            ready.resize(ready.len().max(index + 1), false);
            ready[index] = true;
        }
        Ok(Ready(ready))
    }
}

impl Ready {
    pub(crate) fn has(&self, descriptor: impl AsFd) -> bool {
        self.0.get(number(descriptor)) == Some(&true)
    }
}

fn number(descriptor: impl AsFd) -> usize {
    descriptor.as_fd().as_raw_fd().cast_unsigned() as usize
}
