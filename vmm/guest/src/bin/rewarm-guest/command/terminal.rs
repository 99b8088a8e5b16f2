//! A command's pseudo-terminal.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rewarm_guest::protocol::TerminalSize;

use crate::Context;

const END_OF_FILE: u8 = 0x04;
const END_OF_FILE_INTERVAL: Duration = Duration::from_millis(250);

nix::ioctl_write_ptr_bad!(set_locked, libc::TIOCSPTLCK, libc::c_int);
nix::ioctl_write_int_bad!(open_peer, libc::TIOCGPTPEER);
nix::ioctl_write_ptr_bad!(set_size, libc::TIOCSWINSZ, libc::winsize);

pub(super) struct Terminal {
    master: File,
    /// Held so that the master stays readable while the command has closed its own.
    peer: OwnedFd,
    next_end_of_file: Option<Instant>,
}

impl Terminal {
    pub(super) fn open(size: TerminalSize) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
        let master = options.open("/dev/ptmx").context("opening a terminal")?;
        // SAFETY: the first request reads one `int`, and the second returns a new descriptor. `termios` is
        // integers, all valid as zeros.
        let peer = unsafe {
            set_locked(master.as_raw_fd(), &0)?;
            let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
            let peer = OwnedFd::from_raw_fd(open_peer(master.as_raw_fd(), flags)?);
            let mut modes: libc::termios = std::mem::zeroed();
            if libc::tcgetattr(peer.as_raw_fd(), &mut modes) == 0 {
                // Backspace then erases a whole character.
                modes.c_iflag |= libc::IUTF8;
                libc::tcsetattr(peer.as_raw_fd(), libc::TCSANOW, &modes);
            }
            peer
        };
        let terminal = Self { master, peer, next_end_of_file: None };
        terminal.resize(size);
        Ok(terminal)
    }

    pub(super) fn master(&self) -> io::Result<File> {
        self.master.try_clone()
    }

    pub(super) fn peer(&self) -> BorrowedFd<'_> {
        self.peer.as_fd()
    }

    pub(super) fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the request reads one `winsize`.
        _ = unsafe { set_size(self.master.as_raw_fd(), &size) };
    }

    /// A terminal's input has no end, only Ctrl-D. That ends one read, and is lost if the reader changes
    /// modes first, as shells do. So call this from the end of input on, and it is typed again whenever all
    /// before it has been read.
    pub(super) fn type_end_of_file(&mut self) {
        let now = Instant::now();
        if self.next_end_of_file.is_some_and(|time| time > now) {
            return;
        }
        self.next_end_of_file = Some(now + END_OF_FILE_INTERVAL);
        if poll(&mut [PollFd::new(self.peer(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0) {
            _ = self.master.write(&[END_OF_FILE]);
        }
    }

    pub(super) fn next_end_of_file(&self) -> Option<Instant> {
        self.next_end_of_file
    }
}
