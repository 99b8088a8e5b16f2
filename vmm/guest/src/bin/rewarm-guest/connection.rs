//! A TCP connection from the host to one of the guest's own ports.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, sockopt};
use rewarm_guest::protocol::{CHUNK_BYTES, GuestMessage, Id, Response, Stream};

use crate::channel::Channel;
use crate::flow::{Inbox, Window};
use crate::poll::{Interests, Ready};

pub(crate) struct Connection {
    pub(crate) window: Window,
    pub(crate) inbox: Inbox,
    socket: TcpStream,
    /// Present until the connection is open.
    dialling: Option<Dialling>,
    input_ended: bool,
    output_ended: bool,
}

struct Dialling {
    port: u16,
    /// Those still to try, from the last.
    addresses: Vec<IpAddr>,
}

impl Connection {
    /// Tries both loopback addresses, and then the link's. [`Self::pump`] responds to the request.
    pub(crate) fn dial(id: Id, port: u16, link: Option<Ipv4Addr>) -> io::Result<Self> {
        let loopbacks = [Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()];
        let mut dialling =
            Dialling { port, addresses: link.map(IpAddr::V4).into_iter().chain(loopbacks).collect() };
        Ok(Self {
            window: Window::new(id),
            inbox: Inbox::default(),
            socket: dialling.next(ErrorKind::ConnectionRefused.into())?,
            dialling: Some(dialling),
            input_ended: false,
            output_ended: false,
        })
    }

    pub(crate) fn interests<'a>(&'a self, interests: &mut Interests<'a>) {
        let mut events = PollFlags::empty();
        events.set(PollFlags::POLLOUT, self.dialling.is_some() || !self.inbox.is_empty());
        events.set(PollFlags::POLLIN, self.wants_output());
        if !events.is_empty() {
            interests.add(self.socket.as_fd(), events);
        }
    }

    /// Moves what can be moved without waiting. Returns false once the connection is over.
    pub(crate) fn pump(
        &mut self,
        ready: &Ready,
        channel: &mut Channel,
        buffer: &mut [u8; CHUNK_BYTES],
    ) -> bool {
        let (id, is_ready) = (self.window.id, ready.has(&self.socket));
        if self.dialling.is_some() {
            let Some(result) = is_ready.then(|| self.go_on_dialling()).flatten() else { return true };
            let result = result.map(|()| Response::Connected).map_err(|error| error.to_string());
            let connected = result.is_ok();
            channel.send(&GuestMessage::Response { id, result });
            return connected;
        }

        self.inbox.pump(Some(&self.socket), channel);
        if self.inbox.is_finished() && !std::mem::replace(&mut self.input_ended, true) {
            _ = self.socket.shutdown(Shutdown::Write);
        }
        let mut failed = false;
        if is_ready && self.wants_output() {
            match self.socket.read(buffer) {
                // A write that failed has taken the reset's error, and this is no orderly end.
                Ok(0) if self.inbox.is_broken() => failed = true,
                Ok(length) => {
                    self.window.send(channel, Stream::Stdout, &buffer[..length]);
                    self.output_ended = length == 0;
                }
                Err(error) => failed = error.kind() != ErrorKind::WouldBlock,
            }
        }
        failed |= self.output_ended && self.inbox.is_broken();
        let is_over = failed || (self.output_ended && self.input_ended);
        if is_over {
            channel.send(&GuestMessage::Exited { id, status: failed.into() });
        }
        !is_over
    }

    /// Closes it so that the other end cannot take what it got for the whole.
    pub(crate) fn reset(self) {
        _ = socket::setsockopt(&self.socket, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 });
    }

    fn wants_output(&self) -> bool {
        !self.output_ended && self.window.fits_a_chunk()
    }

    /// `None` while there is no result.
    fn go_on_dialling(&mut self) -> Option<io::Result<()>> {
        let error = match self.socket.take_error() {
            Ok(Some(error)) | Err(error) => error,
            // With no listener, a socket that happens to get the port that it dials reaches itself.
            Ok(None) if self.socket.peer_addr().ok()? == self.socket.local_addr().ok()? => {
                ErrorKind::ConnectionRefused.into()
            }
            Ok(None) => {
                self.dialling = None;
                return Some(self.socket.set_nodelay(true));
            }
        };
        self.dialling.as_mut()?.next(error).map(|socket| self.socket = socket).err().map(Err)
    }
}

impl Dialling {
    /// Starts on the next address. `cause` is why the one before failed.
    fn next(&mut self, mut cause: io::Error) -> io::Result<TcpStream> {
        while let Some(address) = self.addresses.pop() {
            match start_connecting(SocketAddr::new(address, self.port)) {
                Ok(socket) => return Ok(socket),
                Err(error) if address.is_ipv4() => cause = error,
                Err(_) => {}
            }
        }
        Err(io::Error::other(match cause.kind() {
            ErrorKind::ConnectionRefused => format!("nothing listens on port {}", self.port),
            _ => format!("cannot connect to port {}: {cause}", self.port),
        }))
    }
}

fn start_connecting(address: SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket::socket(family, SockType::Stream, flags, None)?;
    match socket::connect(socket.as_raw_fd(), &SockaddrStorage::from(address)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}
