//! The packets that the gateway sends without keeping any state.

use std::net::Ipv4Addr;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetProtocol, Icmpv4DstUnreachable, Icmpv4Message, Icmpv4Packet,
    Icmpv4Repr, IpProtocol, Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

use crate::link::{GATEWAY_MAC, Link};
use crate::{GATEWAY_ADDRESS, GUEST_ADDRESS};

const ICMP_HEADER_BYTES: usize = 8;
/// Enough of a rejected packet for the guest to find the socket that sent it.
const MAX_QUOTE_BYTES: usize = 128;

/// Sends the guest an IPv4 packet whose payload `fill` writes.
pub(crate) fn ipv4(
    link: &mut Link,
    source: Ipv4Addr,
    protocol: IpProtocol,
    payload_len: usize,
    fill: impl FnOnce(&mut [u8]),
) {
    let header = Ipv4Repr {
        src_addr: source,
        dst_addr: GUEST_ADDRESS,
        next_header: protocol,
        payload_len,
        hop_limit: 64,
    };
    link.send(EthernetProtocol::Ipv4, header.buffer_len() + payload_len, |buffer| {
        let mut packet = Ipv4Packet::new_unchecked(buffer);
        header.emit(&mut packet, &ChecksumCapabilities::default());
        fill(packet.payload_mut());
    });
}

/// Answers `request` if it asks for the gateway's hardware address.
pub(crate) fn arp(link: &mut Link, request: &ArpRepr) {
    if let ArpRepr::EthernetIpv4 {
        operation: ArpOperation::Request,
        source_hardware_addr,
        source_protocol_addr,
        target_protocol_addr: GATEWAY_ADDRESS,
        ..
    } = *request
    {
        let reply = ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Reply,
            source_hardware_addr: GATEWAY_MAC,
            source_protocol_addr: GATEWAY_ADDRESS,
            target_hardware_addr: source_hardware_addr,
            target_protocol_addr: source_protocol_addr,
        };
        link.send(EthernetProtocol::Arp, reply.buffer_len(), |buffer| {
            reply.emit(&mut ArpPacket::new_unchecked(buffer));
        });
    }
}

/// Sends a datagram from the gateway.
pub(crate) fn udp(link: &mut Link, ports: UdpRepr, payload: &[u8]) {
    ipv4(link, GATEWAY_ADDRESS, IpProtocol::Udp, UDP_HEADER_LEN + payload.len(), |buffer| {
        ports.emit(
            &mut UdpPacket::new_unchecked(buffer),
            &GATEWAY_ADDRESS.into(),
            &GUEST_ADDRESS.into(),
            payload.len(),
            |buffer| buffer.copy_from_slice(payload),
            &ChecksumCapabilities::default(),
        );
    });
}

/// Answers a ping of the gateway.
pub(crate) fn echo(link: &mut Link, ident: u16, seq_no: u16, data: &[u8]) {
    let reply = Icmpv4Repr::EchoReply { ident, seq_no, data };
    ipv4(link, GATEWAY_ADDRESS, IpProtocol::Icmp, reply.buffer_len(), |buffer| {
        reply.emit(&mut Icmpv4Packet::new_unchecked(buffer), &ChecksumCapabilities::default());
    });
}

/// Tells the guest that `packet` goes nowhere, unless it was for a group, which expects no errors.
pub(crate) fn unreachable(link: &mut Link, packet: &Ipv4Packet<&[u8]>, reason: Icmpv4DstUnreachable) {
    if packet.dst_addr().is_multicast() || packet.dst_addr().is_broadcast() {
        return;
    }
    let quote = &packet.as_ref()[..MAX_QUOTE_BYTES.min(packet.total_len().into())];
    ipv4(link, GATEWAY_ADDRESS, IpProtocol::Icmp, ICMP_HEADER_BYTES + quote.len(), |buffer| {
        buffer[ICMP_HEADER_BYTES..].copy_from_slice(quote);
        let mut message = Icmpv4Packet::new_unchecked(buffer);
        message.set_msg_type(Icmpv4Message::DstUnreachable);
        message.set_msg_code(reason.into());
        message.fill_checksum();
    });
}
