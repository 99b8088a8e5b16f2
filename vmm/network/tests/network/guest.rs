//! A guest with a whole TCP stack.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rewarm_network::{GATEWAY_ADDRESS, GUEST_ADDRESS, MTU, PREFIX_LENGTH};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::socket::tcp::{RecvError, Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{ETHERNET_HEADER_LEN, IpCidr};

use crate::host::PATIENCE;
use crate::wire::GUEST_MAC;

const FRAME_BYTES: usize = ETHERNET_HEADER_LEN + MTU as usize;

pub(crate) struct Guest {
    /// The address that it dials, at first the gateway's.
    pub(crate) destination: Ipv4Addr,
    card: Card,
    interface: Interface,
    sockets: SocketSet<'static>,
    next_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Clean,
    Reset,
}

impl Guest {
    pub(crate) fn new(link: UnixDatagram) -> Self {
        link.set_read_timeout(Some(Duration::from_millis(2))).unwrap();
        link.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut card = Card { link, received: None };
        let mut interface = Interface::new(Config::new(GUEST_MAC.into()), &mut card, Instant::now());
        let address = IpCidr::new(GUEST_ADDRESS.into(), PREFIX_LENGTH);
        interface.update_ip_addrs(|addresses| addresses.push(address).unwrap());
        interface.routes_mut().add_default_ipv4_route(GATEWAY_ADDRESS).unwrap();
        Self {
            destination: GATEWAY_ADDRESS,
            card,
            interface,
            sockets: SocketSet::new(Vec::new()),
            next_port: 40_000,
        }
    }

    pub(crate) fn socket(&mut self, handle: SocketHandle) -> &mut Socket<'static> {
        self.sockets.get_mut(handle)
    }

    /// Starts to connect to a port of its destination.
    pub(crate) fn dial(&mut self, port: u16) -> SocketHandle {
        let buffer = || SocketBuffer::new(vec![0; 65_535]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_ack_delay(None);
        self.next_port += 1;
        socket.connect(self.interface.context(), (self.destination, port), self.next_port).unwrap();
        self.sockets.add(socket)
    }

    pub(crate) fn connect(&mut self, port: u16) -> SocketHandle {
        let handle = self.dial(port);
        self.run_until(|guest| guest.socket(handle).may_send());
        handle
    }

    pub(crate) fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let started_at = std::time::Instant::now();
        loop {
            let is_done = is_done(self);
            self.interface.poll(Instant::now(), &mut self.card, &mut self.sockets);
            if is_done {
                return;
            }
            assert!(started_at.elapsed() < PATIENCE, "the guest is stuck");
            let mut frame = vec![0; FRAME_BYTES];
            if let Ok(length) = self.card.link.recv(&mut frame) {
                frame.truncate(length);
                self.card.received = Some(frame);
                self.interface.poll_ingress_single(Instant::now(), &mut self.card, &mut self.sockets);
            }
        }
    }

    /// Sends what fits of `unsent`, and closes the sending half after the last byte.
    pub(crate) fn send_some(&mut self, handle: SocketHandle, unsent: &mut &[u8]) {
        if let Ok(count) = self.socket(handle).send_slice(unsent) {
            *unsent = &unsent[count..];
            if unsent.is_empty() {
                self.socket(handle).close();
            }
        }
    }

    /// Appends what has arrived to `received`, and says how the stream ended if it has.
    pub(crate) fn receive_some(&mut self, handle: SocketHandle, received: &mut Vec<u8>) -> Option<End> {
        let socket = self.socket(handle);
        loop {
            match socket.recv(|bytes| {
                received.extend_from_slice(bytes);
                (bytes.len(), bytes.len())
            }) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(RecvError::Finished) => return Some(End::Clean),
                Err(RecvError::InvalidState) => return (!socket.is_open()).then_some(End::Reset),
            }
        }
    }

    pub(crate) fn send_all(&mut self, handle: SocketHandle, mut bytes: &[u8]) {
        self.run_until(|guest| {
            guest.send_some(handle, &mut bytes);
            bytes.is_empty() && guest.socket(handle).send_queue() == 0
        });
    }

    pub(crate) fn receive_all(&mut self, handle: SocketHandle) -> (Vec<u8>, End) {
        let (mut received, mut end) = (Vec::new(), None);
        self.run_until(|guest| {
            end = guest.receive_some(handle, &mut received);
            end.is_some()
        });
        (received, end.unwrap())
    }
}

/// One connection of a guest's, for code that blocks.
pub(crate) struct GuestStream<'a>(&'a mut Guest, SocketHandle);

impl<'a> GuestStream<'a> {
    pub(crate) fn connect(guest: &'a mut Guest, port: u16) -> Self {
        let handle = guest.connect(port);
        Self(guest, handle)
    }
}

impl Read for GuestStream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(guest, handle) = self;
        guest.run_until(|guest| guest.socket(*handle).can_recv() || !guest.socket(*handle).may_recv());
        match guest.socket(*handle).recv_slice(buffer) {
            Ok(count) => Ok(count),
            Err(RecvError::Finished) => Ok(0),
            Err(RecvError::InvalidState) => Err(ErrorKind::ConnectionReset.into()),
        }
    }
}

impl Write for GuestStream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self(guest, handle) = self;
        guest.run_until(|guest| guest.socket(*handle).can_send() || !guest.socket(*handle).may_send());
        let sent = guest.socket(*handle).send_slice(bytes).map_err(|_| ErrorKind::BrokenPipe)?;
        guest.run_until(|_| true);
        Ok(sent)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Self(guest, handle) = self;
        guest.run_until(|guest| guest.socket(*handle).send_queue() == 0 || !guest.socket(*handle).is_open());
        Ok(())
    }
}

struct Card {
    link: UnixDatagram,
    received: Option<Vec<u8>>,
}

struct Received(Vec<u8>);
struct Sender<'a>(&'a UnixDatagram);

impl Device for Card {
    type RxToken<'a> = Received;
    type TxToken<'a> = Sender<'a>;

    fn receive(&mut self, _now: Instant) -> Option<(Received, Sender<'_>)> {
        Some((Received(self.received.take()?), Sender(&self.link)))
    }

    fn transmit(&mut self, _now: Instant) -> Option<Sender<'_>> {
        Some(Sender(&self.link))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = FRAME_BYTES;
        capabilities
    }
}

impl RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let mut frame = vec![0; length];
        let result = fill(&mut frame);
        self.0.send(&frame).unwrap();
        result
    }
}
