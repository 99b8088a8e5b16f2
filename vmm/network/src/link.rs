//! The datagram socket to the VM, which carries one Ethernet frame per datagram.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, EthernetRepr};
use socket2::SockRef;
use tokio::io::ReadBuf;
use tokio::net::UnixDatagram;

use crate::MTU;

/// Never changes, because a restored guest wakes with it in its ARP cache.
pub(crate) const GATEWAY_MAC: EthernetAddress = EthernetAddress([0x02, 0x72, 0x77, 0, 0, 1]);
const GUEST_MAC: EthernetAddress = EthernetAddress([0x02, 0x72, 0x77, 0, 0, 2]);

const MAX_FRAME_BYTES: usize = ETHERNET_HEADER_LEN + MTU as usize;
/// The kernel lowers this to `net.core.wmem_max`.
const SEND_BUFFER_BYTES: usize = 1024 * 1024;
/// With this many frames waiting for the guest, its own frames stay unread.
const MAX_BACKLOG_FRAMES: usize = 256;

/// Never drops a frame. One that the socket cannot take waits in a backlog, which producers keep short by
/// checking [`Link::is_congested`].
pub(crate) struct Link {
    socket: UnixDatagram,
    backlog: VecDeque<Vec<u8>>,
}

impl Link {
    pub(crate) fn new(socket: std::os::unix::net::UnixDatagram) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        SockRef::from(&socket).set_send_buffer_size(SEND_BUFFER_BYTES)?;
        Ok(Self { socket: UnixDatagram::from_std(socket)?, backlog: VecDeque::new() })
    }

    pub(crate) fn is_congested(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Reads one frame into `buffer`, which it allocates on first use, and returns its length.
    ///
    /// Any frame may need a reply, so this waits while the backlog is full. The caller must also be waiting
    /// on [`Link::poll_flush`].
    pub(crate) fn poll_receive(
        &self,
        context: &mut Context<'_>,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        if self.backlog.len() >= MAX_BACKLOG_FRAMES {
            return Poll::Pending;
        }
        if buffer.is_empty() {
            ready!(self.socket.poll_recv_ready(context))?;
            buffer.resize(MAX_FRAME_BYTES, 0);
        }
        let mut frame = ReadBuf::new(buffer);
        self.socket.poll_recv(context, &mut frame).map_ok(|()| frame.filled().len())
    }

    /// Sends the guest a frame whose payload of `length` bytes `fill` writes.
    pub(crate) fn send<R>(
        &mut self,
        ethertype: EthernetProtocol,
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        let mut frame = EthernetFrame::new_unchecked(vec![0; ETHERNET_HEADER_LEN + length]);
        EthernetRepr { src_addr: GATEWAY_MAC, dst_addr: GUEST_MAC, ethertype }.emit(&mut frame);
        let result = fill(frame.payload_mut());
        let frame = frame.into_inner();
        // Bypasses tokio's readiness so that it works from `Drop`. A lasting error recurs in `poll_flush`.
        if self.is_congested() || SockRef::from(&self.socket).send(&frame).is_err() {
            self.backlog.push_back(frame);
        }
        result
    }

    /// Sends the backlog. An error means that the VM's end is gone.
    pub(crate) fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(frame) = self.backlog.front() {
            ready!(self.socket.poll_send(context, frame))?;
            self.backlog.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}
