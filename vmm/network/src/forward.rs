//! Ports of the host that lead into a VM, and so are closed to every guest.
//!
//! Each is marked by an abstract Unix socket named after it. Such a name is seen by the same processes that see
//! the port, whatever their user or data directory, and it goes when its process does.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

/// A listener that no guest can connect to, even if its policy lists the port.
#[derive(Debug)]
pub struct ForwardListener {
    listener: TcpListener,
    /// Last, so that it outlives the listener.
    _mark: UnixDatagram,
}

impl ForwardListener {
    /// Listens on `address`, whose port may be 0.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // Before it listens, so that whoever has connected finds the mark.
        let mark = UnixDatagram::bind_addr(&mark_of(address.ip(), socket.local_addr()?.port())?)?;
        Ok(Self { listener: socket.listen(BACKLOG)?, _mark: mark })
    }
}

impl std::ops::Deref for ForwardListener {
    type Target = TcpListener;

    fn deref(&self) -> &TcpListener {
        &self.listener
    }
}

/// Whether a connection to `address`, which is one of the host's own, would reach a [`ForwardListener`].
pub(crate) fn is_forwarded(address: SocketAddrV4) -> io::Result<bool> {
    let exact = if address.ip().is_unspecified() { Ipv4Addr::LOCALHOST } else { *address.ip() };
    let probe = UnixDatagram::unbound()?;
    for bound in [exact.into(), Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()] {
        match probe.connect_addr(&mark_of(bound, address.port())?) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            result => return result.map(|()| true),
        }
    }
    Ok(false)
}

fn mark_of(address: IpAddr, port: u16) -> io::Result<net::SocketAddr> {
    net::SocketAddr::from_abstract_name(format!(
        "rewarm-forward {}",
        SocketAddr::new(address.to_canonical(), port)
    ))
}
