//! The link as smoltcp sees it for the length of one call.

use smoltcp::phy::{Checksum, ChecksumCapabilities, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetProtocol, IpProtocol, Ipv4Packet, Ipv4Repr, TcpPacket};

use super::segment::Segment;
use crate::link::Link;
use crate::{GUEST_ADDRESS, MTU};

/// An IP device with at most one segment to deliver.
pub(super) struct LinkDevice<'a> {
    pub(super) link: &'a mut Link,
    pub(super) incoming: Option<Segment<'a>>,
}

pub(super) struct Incoming<'a>(Segment<'a>);
pub(super) struct Outgoing<'a>(&'a mut Link);

impl Device for LinkDevice<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _now: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        Some((Incoming(self.incoming.take()?), Outgoing(self.link)))
    }

    fn transmit(&mut self, _now: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(self.link))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU.into();
        // What comes in needs no verifying here, and `Outgoing` sums the segments that go out.
        capabilities.checksum.ipv4 = Checksum::Tx;
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        let Segment { flow, tcp, plain_packet } = self.0;
        if let Some(packet) = plain_packet {
            return read(packet);
        }
        let header = Ipv4Repr {
            src_addr: GUEST_ADDRESS,
            dst_addr: *flow.destination.ip(),
            next_header: IpProtocol::Tcp,
            payload_len: tcp.buffer_len(),
            hop_limit: 64,
        };
        let unsummed = ChecksumCapabilities::ignored();
        let mut packet = Ipv4Packet::new_unchecked(vec![0; header.buffer_len() + header.payload_len]);
        header.emit(&mut packet, &unsummed);
        let segment = &mut TcpPacket::new_unchecked(packet.payload_mut());
        tcp.emit(segment, &header.src_addr.into(), &header.dst_addr.into(), &unsummed);
        read(&packet.into_inner())
    }
}

impl TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        self.0.send(EthernetProtocol::Ipv4, length, |bytes| {
            let result = fill(bytes);
            finish_segment(Ipv4Packet::new_unchecked(bytes));
            result
        })
    }
}

/// Offers the guest one unit of window less than smoltcp did, and fills in the checksum.
///
/// smoltcp rounds a scaled window down, so its end can move back by less than a unit. It would then drop bytes that the
/// guest was allowed to send, and ignore the guest's acknowledgements for as long as the window is shut.
fn finish_segment(mut packet: Ipv4Packet<&mut [u8]>) {
    let source = packet.src_addr().into();
    let destination = packet.dst_addr().into();
    if packet.next_header() == IpProtocol::Tcp {
        let mut segment = TcpPacket::new_unchecked(packet.payload_mut());
        segment.set_window_len(segment.window_len().saturating_sub(1));
        segment.fill_checksum(&source, &destination);
    }
}
