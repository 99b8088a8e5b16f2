//! The guest init's end of the byte stream: a virtio-console port, or vsock where the VMM has only that.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::poll::PollFlags;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, VsockAddr};
use rewarm_guest::frame::{self, Decoder};
use rewarm_guest::protocol::{GuestMessage, HostMessage, VSOCK_PORT};

use crate::Context;

pub(crate) struct Channel {
    /// Absent only on vsock, between connections.
    stream: Option<File>,
    listener: Option<OwnedFd>,
    decoder: Decoder,
    outbox: VecDeque<u8>,
}

impl Channel {
    /// The kernel hands `rewarm_channel=vsock` on its command line to PID 1 as a variable.
    pub(crate) fn open() -> io::Result<Self> {
        let (stream, listener) = if std::env::var_os("rewarm_channel").is_some_and(|kind| kind == "vsock") {
            (None, Some(listen().context("listening on vsock")?))
        } else {
            (Some(crate::boot::wait_for("the host's port", open_port)?), None)
        };
        Ok(Self { stream, listener, decoder: Decoder::default(), outbox: VecDeque::new() })
    }

    pub(crate) fn stream(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        let writing = if self.outbox.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        self.stream.as_ref().map(|stream| (stream.as_fd(), PollFlags::POLLIN | writing))
    }

    pub(crate) fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Replaces the vsock connection. Only the host may connect, not a process in this guest.
    pub(crate) fn accept(&mut self) {
        let Some(listener) = &self.listener else { return };
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let Ok(accepted) = socket::accept4(listener, flags) else { return };
        let peer = socket::getpeername::<VsockAddr>(accepted.as_raw_fd());
        if peer.is_ok_and(|peer| peer.cid() == libc::VMADDR_CID_HOST) {
            self.stream = Some(accepted.into());
        }
    }

    /// Reads what has arrived. A port yields one page a call, so a full page means there may be more.
    pub(crate) fn fill(&mut self) {
        let mut page = [0; 4096];
        for _ in 0..64 {
            let Some(stream) = &mut self.stream else { return };
            match stream.read(&mut page) {
                Ok(length @ 1..) => {
                    self.decoder.push(&page[..length]);
                    if length < page.len() {
                        return;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => return self.hang_up(),
            }
        }
    }

    /// The next whole message. A frame that does not decode is the half-sent end of an epoch.
    pub(crate) fn receive(&mut self) -> Option<HostMessage> {
        std::iter::from_fn(|| self.decoder.pop()).find_map(Result::ok)
    }

    /// Drops unsent output, and ends whatever frame was half sent.
    pub(crate) fn reset(&mut self) {
        self.outbox.clear();
        self.outbox.push_back(frame::DELIMITER);
    }

    /// Queues a message. The commands' windows bound the queue.
    pub(crate) fn send(&mut self, message: &GuestMessage) {
        self.outbox.extend(&frame::encode(message));
    }

    pub(crate) fn flush(&mut self) {
        while let (Some(stream), false) = (&mut self.stream, self.outbox.is_empty()) {
            let Ok(written @ 1..) = stream.write(self.outbox.as_slices().0) else { return };
            self.outbox.drain(..written);
        }
    }

    fn hang_up(&mut self) {
        if self.listener.is_some() {
            self.stream = None;
        } else {
            // A port polls as hung up until the VMM has announced its end, early in the boot.
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
}

fn open_port() -> Option<File> {
    let port = fs::read_dir("/sys/class/virtio-ports").ok()?.next()?.ok()?.file_name();
    let path = std::path::Path::new("/dev").join(port);
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
}

fn listen() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let listener = socket::socket(AddressFamily::Vsock, SockType::Stream, flags, None)?;
    socket::bind(listener.as_raw_fd(), &VsockAddr::new(libc::VMADDR_CID_ANY, VSOCK_PORT))?;
    socket::listen(&listener, Backlog::new(4)?)?;
    Ok(listener)
}
