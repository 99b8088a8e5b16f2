//! A TCP segment from the guest.

use std::net::SocketAddrV4;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, TCP_HEADER_LEN, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber,
};

use crate::link::Link;
use crate::{GUEST_ADDRESS, reply};

/// What tells a guest's connections apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    pub(super) guest_port: u16,
    pub(super) destination: SocketAddrV4,
}

/// A well-formed segment. Its checksum is not verified: the link is memory, and a guest can send any bytes it likes.
#[derive(Clone, Copy)]
pub(super) struct Segment<'a> {
    pub(super) flow: Flow,
    pub(super) tcp: TcpRepr<'a>,
    /// The IP packet as it came, if it has no options at all. smoltcp can then take it without a copy.
    pub(super) plain_packet: Option<&'a [u8]>,
}

impl<'a> Segment<'a> {
    pub(super) fn parse(packet: &Ipv4Packet<&'a [u8]>) -> Option<Self> {
        let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
        let tcp = TcpPacket::new_checked(packet.payload()).ok()?;
        let is_plain =
            usize::from(packet.header_len() + tcp.header_len()) == IPV4_HEADER_LEN + TCP_HEADER_LEN;
        let plain_packet = is_plain.then(|| packet.clone().into_inner());
        let tcp = TcpRepr::parse(&tcp, &source, &destination, &ChecksumCapabilities::ignored()).ok()?;
        // smoltcp makes no use of these, and cannot encode every combination of them that it parses.
        let tcp = TcpRepr { sack_ranges: [None; 3], timestamp: None, ..tcp };
        let destination = SocketAddrV4::new(packet.dst_addr(), tcp.dst_port);
        Some(Self { flow: Flow { guest_port: tcp.src_port, destination }, tcp, plain_packet })
    }

    pub(super) fn opens_connection(&self) -> bool {
        self.tcp.control == TcpControl::Syn && self.tcp.ack_number.is_none()
    }

    pub(super) fn without_payload(&self) -> Segment<'static> {
        Segment { flow: self.flow, tcp: TcpRepr { payload: &[], ..self.tcp }, plain_packet: None }
    }

    /// Answers with the reset that a closed port sends.
    pub(super) fn refuse(&self, link: &mut Link) {
        if self.tcp.control == TcpControl::Rst {
            return;
        }
        let reset = TcpRepr {
            src_port: self.tcp.dst_port,
            dst_port: self.tcp.src_port,
            control: TcpControl::Rst,
            seq_number: self.tcp.ack_number.unwrap_or(TcpSeqNumber(0)),
            ack_number: self.tcp.ack_number.is_none().then(|| self.tcp.seq_number + self.tcp.segment_len()),
            window_len: 0,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        };
        let source = *self.flow.destination.ip();
        reply::ipv4(link, source, IpProtocol::Tcp, reset.buffer_len(), |buffer| {
            let packet = &mut TcpPacket::new_unchecked(buffer);
            reset.emit(packet, &source.into(), &GUEST_ADDRESS.into(), &ChecksumCapabilities::default());
        });
    }
}
