//! The TCP endpoint that the guest talks to in a server's place.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, TcpControl};

use super::device::LinkDevice;
use super::segment::Segment;
use crate::link::Link;

/// Each holds eight of the largest segments.
const FROM_GUEST_BUFFER_BYTES: usize = 512 * 1024;
const TO_GUEST_BUFFER_BYTES: usize = 512 * 1024;
const MAX_SEGMENTS_PER_TURN: usize = 16;

/// A smoltcp socket with an interface to itself, so that no work depends on the number of connections.
pub(super) struct Endpoint {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    started_at: tokio::time::Instant,
    /// The header of the guest's latest segment, with the sequence number that follows it.
    latest: Segment<'static>,
    ending: Option<Ending>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// Both sides have finished. The guest's last bytes may still be in the buffer.
    Closed,
    Reset,
}

impl Endpoint {
    pub(super) fn accept(syn: Segment<'static>, link: &mut Link) -> Self {
        let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
        let mut socket = Socket::new(buffer(FROM_GUEST_BUFFER_BYTES), buffer(TO_GUEST_BUFFER_BYTES));
        // Both real ends already run these algorithms, and running them again only adds delay. Frames are
        // read in batches, which merges acknowledgements anyway.
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        socket.listen(syn.flow.destination.port()).expect("a parsed segment's port is not zero");
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        let handle = sockets.add(socket);

        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = RandomState::new().hash_one(syn.flow);
        let device = &mut LinkDevice { link, incoming: None };
        let mut interface = Interface::new(config, device, smoltcp::time::Instant::ZERO);
        interface.set_any_ip(true);

        let started_at = tokio::time::Instant::now();
        let mut endpoint = Self { interface, sockets, handle, started_at, latest: syn, ending: None };
        endpoint.deliver(syn, link);
        endpoint
    }

    pub(super) fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        self.ending
    }

    pub(super) fn receive(&mut self, segment: Segment<'_>, link: &mut Link) {
        if self.ending.is_some() {
            return;
        }
        self.latest = segment.without_payload();
        self.latest.tcp.seq_number += segment.tcp.segment_len();
        self.deliver(segment, link);
        if matches!(self.socket().state(), State::Closed | State::Listen) {
            self.ending =
                Some(if segment.tcp.control == TcpControl::Rst { Ending::Reset } else { Ending::Closed });
        }
    }

    /// Sends what is due and fits on the link. Returns how soon to call again, if the guest stays silent.
    pub(super) fn transmit(&mut self, link: &mut Link) -> Option<Duration> {
        if self.ending.is_some() {
            return None;
        }
        let mut delay = self.send_due(link);
        if delay.is_none() && self.socket().send_queue() > 0 {
            self.restart_retransmission(link);
            delay = self.send_due(link);
        }
        // The link loses nothing, so TIME-WAIT is over once the last acknowledgement is out. Its timer must
        // not run: on expiry smoltcp discards the bytes that a slow server has yet to take.
        if self.socket().state() == State::TimeWait && !link.is_congested() {
            self.ending = Some(Ending::Closed);
            return None;
        }
        delay
    }

    /// Resets the guest's side, unless that has ended.
    pub(super) fn reset(&mut self, link: &mut Link) {
        if self.ending.is_none() {
            self.ending = Some(Ending::Reset);
            self.socket().abort();
            let now = self.now();
            let device = &mut LinkDevice { link, incoming: None };
            self.interface.poll_egress(now, device, &mut self.sockets);
        }
    }

    fn send_due(&mut self, link: &mut Link) -> Option<Duration> {
        let now = self.now();
        for _ in 0..MAX_SEGMENTS_PER_TURN {
            let device = &mut LinkDevice { link, incoming: None };
            if device.link.is_congested()
                || self.interface.poll_egress(now, device, &mut self.sockets) == PollResult::None
            {
                break;
            }
        }
        self.interface.poll_delay(now, &self.sockets).map(Into::into)
    }

    /// Makes smoltcp resend data for which it has no timer running.
    ///
    /// Linux, short of memory, drops a segment and closes its window. smoltcp then swaps its retransmission
    /// timer for a probe timer, and cancels that when the window opens. A window update followed by three
    /// duplicate acknowledgements starts it again.
    fn restart_retransmission(&mut self, link: &mut Link) {
        let mut duplicate = self.latest;
        duplicate.tcp.control = TcpControl::None;
        let mut update = duplicate;
        update.tcp.window_len ^= 1;
        for segment in [update, duplicate, duplicate, duplicate, duplicate] {
            self.deliver(segment, link);
        }
    }

    fn deliver(&mut self, segment: Segment<'_>, link: &mut Link) {
        let now = self.now();
        let device = &mut LinkDevice { link, incoming: Some(segment) };
        self.interface.poll_ingress_single(now, device, &mut self.sockets);
    }

    fn now(&self) -> smoltcp::time::Instant {
        smoltcp::time::Instant::ZERO + self.started_at.elapsed().into()
    }
}
