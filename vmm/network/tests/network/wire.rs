//! A guest that writes its packets one by one.

use std::os::unix::net::UnixDatagram;

use rewarm_network::{GATEWAY_ADDRESS, GUEST_ADDRESS};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    EthernetAddress, EthernetFrame, IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket, TcpRepr,
    TcpSeqNumber,
};

use crate::host::{Host, PATIENCE};

pub(crate) const GUEST_MAC: EthernetAddress = EthernetAddress([2, 0x72, 0x77, 0, 0, 2]);
pub(crate) const GATEWAY_MAC: EthernetAddress = EthernetAddress([2, 0x72, 0x77, 0, 0, 1]);

pub(crate) struct Wire(pub(crate) UnixDatagram);

impl Wire {
    pub(crate) fn start() -> (Host, Self) {
        let (host, link) = Host::start();
        link.set_read_timeout(Some(PATIENCE)).unwrap();
        link.set_write_timeout(Some(PATIENCE)).unwrap();
        (host, Self(link))
    }

    pub(crate) fn send(&self, frame: &[u8]) {
        self.0.send(frame).unwrap();
    }

    pub(crate) fn send_tcp(&self, segment: TcpRepr<'_>) {
        self.send(&ip_frame(IpProtocol::Tcp, &tcp_bytes(segment)));
    }

    /// The payload of the next frame.
    pub(crate) fn receive(&self) -> Vec<u8> {
        let mut buffer = vec![0; 20_000];
        let length = self.0.recv(&mut buffer).unwrap();
        let frame = EthernetFrame::new_checked(&buffer[..length]).unwrap();
        assert_eq!((frame.src_addr(), frame.dst_addr()), (GATEWAY_MAC, GUEST_MAC));
        frame.payload().to_vec()
    }

    /// The payload of the next IP packet, which must be of `protocol`.
    pub(crate) fn receive_ip(&self, protocol: IpProtocol) -> Vec<u8> {
        let bytes = self.receive();
        let packet = Ipv4Packet::new_checked(&bytes[..]).unwrap();
        assert!(packet.verify_checksum());
        assert_eq!(packet.next_header(), protocol);
        packet.payload().to_vec()
    }

    pub(crate) fn receive_tcp(&self) -> TcpPacket<Vec<u8>> {
        let segment = TcpPacket::new_checked(self.receive_ip(IpProtocol::Tcp)).unwrap();
        assert!(segment.verify_checksum(&GATEWAY_ADDRESS.into(), &GUEST_ADDRESS.into()));
        segment
    }

    /// Completes the handshake that `syn` starts, and returns its last acknowledgement.
    pub(crate) fn connect(&self, syn: TcpRepr<'static>) -> TcpRepr<'static> {
        self.send_tcp(syn);
        let reply =
            std::iter::repeat_with(|| self.receive_tcp()).find(|reply| reply.dst_port() == syn.src_port);
        let reply = reply.unwrap();
        assert!(reply.syn() && reply.ack_number() == syn.seq_number + 1);
        let ack = TcpRepr {
            control: TcpControl::None,
            seq_number: reply.ack_number(),
            ack_number: Some(reply.seq_number() + 1),
            ..syn
        };
        self.send_tcp(ack);
        ack
    }
}

pub(crate) fn frame(ethertype: u16, payload: &[u8]) -> Vec<u8> {
    [&GATEWAY_MAC.0[..], &GUEST_MAC.0, &ethertype.to_be_bytes(), payload].concat()
}

/// A frame with an IP packet for the gateway.
pub(crate) fn ip_frame(next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let (src_addr, dst_addr) = (GUEST_ADDRESS, GATEWAY_ADDRESS);
    let mut header = [0; 20];
    Ipv4Repr { src_addr, dst_addr, next_header, payload_len: payload.len(), hop_limit: 64 }
        .emit(&mut Ipv4Packet::new_unchecked(&mut header), &ChecksumCapabilities::default());
    frame(0x0800, &[&header, payload].concat())
}

pub(crate) fn tcp_bytes(segment: TcpRepr<'_>) -> Vec<u8> {
    let mut bytes = vec![0; segment.buffer_len()];
    let packet = &mut TcpPacket::new_unchecked(&mut bytes);
    segment.emit(packet, &GUEST_ADDRESS.into(), &GATEWAY_ADDRESS.into(), &ChecksumCapabilities::default());
    bytes
}

pub(crate) fn syn(src_port: u16, dst_port: u16) -> TcpRepr<'static> {
    TcpRepr {
        src_port,
        dst_port,
        control: TcpControl::Syn,
        seq_number: TcpSeqNumber(1000),
        ack_number: None,
        window_len: 60_000,
        window_scale: Some(7),
        max_seg_size: Some(15_960),
        sack_permitted: true,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}
