//! Fuzzing TCP segments.

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{Ipv4Packet, TcpPacket};

use super::segment::Segment;

/// Parses an IPv4 packet as a TCP segment, after mending its checksum, and encodes it again.
pub fn segment(bytes: &[u8]) {
    let Ok(mut packet) = Ipv4Packet::new_checked(bytes.to_vec()) else { return };
    let (source, destination) = (packet.src_addr().into(), packet.dst_addr().into());
    let Ok(mut tcp) = TcpPacket::new_checked(packet.payload_mut()) else { return };
    tcp.fill_checksum(&source, &destination);
    let Some(segment) = Segment::parse(&Ipv4Packet::new_unchecked(packet.as_ref())) else { return };

    let mut buffer = vec![0; segment.tcp.buffer_len()];
    let mut encoded = TcpPacket::new_unchecked(&mut buffer[..]);
    segment.tcp.emit(&mut encoded, &source, &destination, &ChecksumCapabilities::default());
    assert!(encoded.verify_checksum(&source, &destination));
    assert_eq!(encoded.dst_port(), segment.flow.destination.port());
    assert_eq!(encoded.payload_mut(), segment.tcp.payload);
}
