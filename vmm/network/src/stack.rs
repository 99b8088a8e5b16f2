//! The owner of all of a VM's network state, which sorts the guest's frames by protocol.

use std::io;
use std::task::{Context, Poll};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpPacket, ArpRepr, EthernetFrame, EthernetProtocol, Icmpv4DstUnreachable, Icmpv4Packet, Icmpv4Repr,
    IpProtocol, Ipv4Packet, Ipv4Repr, UdpPacket, UdpRepr,
};

use crate::dns::{self, DnsServer};
use crate::egress::Egress;
use crate::link::Link;
use crate::tcp::Connections;
use crate::{GATEWAY_ADDRESS, GUEST_ADDRESS, Policy, reply};

const MAX_FRAMES_PER_TURN: usize = 32;

pub(crate) struct Stack {
    link: Link,
    egress: Egress,
    dns: DnsServer,
    connections: Connections,
    receive_buffer: Vec<u8>,
}

impl Stack {
    pub(crate) fn new(link: Link, egress: Egress, dns: DnsServer) -> Self {
        Self { link, egress, dns, connections: Connections::new(), receive_buffer: Vec::new() }
    }

    pub(crate) fn set_policy(&mut self, policy: Policy) {
        self.egress.set_policy(policy);
        self.connections.reset_denied(&self.egress, &mut self.link);
    }

    /// Does a bounded amount of work and arranges to be woken for more. Fails when the link does.
    pub(crate) fn take_turn(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let _ = self.link.poll_flush(context)?;
        self.receive_frames(context)?;
        for dns_reply in self.dns.poll_replies(context, &mut self.egress) {
            self.send_dns_reply(&dns_reply);
        }
        self.connections.serve(context, &mut self.link);
        // The steps above stop at a congested link without waiting on it.
        if self.link.is_congested() && self.link.poll_flush(context)?.is_ready() {
            context.waker().wake_by_ref();
        }
        Ok(())
    }

    fn receive_frames(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        for _ in 0..MAX_FRAMES_PER_TURN {
            let Poll::Ready(length) = self.link.poll_receive(context, &mut self.receive_buffer)? else {
                return Ok(());
            };
            let buffer = std::mem::take(&mut self.receive_buffer);
            if self.receive_frame(&buffer[..length]).is_err() {
                tracing::trace!(length, "ignoring a malformed frame");
            }
            self.receive_buffer = buffer;
        }
        context.waker().wake_by_ref();
        Ok(())
    }

    fn receive_frame(&mut self, frame: &[u8]) -> smoltcp::wire::Result<()> {
        let frame = EthernetFrame::new_checked(frame)?;
        match frame.ethertype() {
            EthernetProtocol::Arp => {
                reply::arp(&mut self.link, &ArpRepr::parse(&ArpPacket::new_checked(frame.payload())?)?);
            }
            EthernetProtocol::Ipv4 => self.receive_ipv4(&Ipv4Packet::new_checked(frame.payload())?)?,
            _ => {}
        }
        Ok(())
    }

    fn receive_ipv4(&mut self, packet: &Ipv4Packet<&[u8]>) -> smoltcp::wire::Result<()> {
        let checksums = ChecksumCapabilities::default();
        let header = Ipv4Repr::parse(packet, &checksums)?;
        if header.src_addr != GUEST_ADDRESS || packet.more_frags() || packet.frag_offset() != 0 {
            return Err(smoltcp::wire::Error);
        }
        let is_for_gateway = header.dst_addr == GATEWAY_ADDRESS;
        match header.next_header {
            IpProtocol::Tcp => self.connections.receive(packet, &mut self.egress, &mut self.link),
            IpProtocol::Udp => {
                let datagram = UdpPacket::new_checked(packet.payload())?;
                // A guest on `kvm` leaves this checksum to its device.
                let unverified = ChecksumCapabilities::ignored();
                let ports =
                    UdpRepr::parse(&datagram, &header.src_addr.into(), &header.dst_addr.into(), &unverified)?;
                if !is_for_gateway || ports.dst_port != dns::PORT {
                    reply::unreachable(&mut self.link, packet, Icmpv4DstUnreachable::PortUnreachable);
                } else if let Some(dns_reply) =
                    self.dns.receive(ports.src_port, datagram.payload(), &self.egress)
                {
                    self.send_dns_reply(&dns_reply);
                }
            }
            IpProtocol::Icmp => {
                match Icmpv4Repr::parse(&Icmpv4Packet::new_checked(packet.payload())?, &checksums)? {
                    Icmpv4Repr::EchoRequest { ident, seq_no, data } if is_for_gateway => {
                        reply::echo(&mut self.link, ident, seq_no, data);
                    }
                    Icmpv4Repr::EchoRequest { .. } => {
                        reply::unreachable(&mut self.link, packet, Icmpv4DstUnreachable::CommProhibited);
                    }
                    _ => {}
                }
            }
            _ => reply::unreachable(&mut self.link, packet, Icmpv4DstUnreachable::ProtoUnreachable),
        }
        Ok(())
    }

    fn send_dns_reply(&mut self, dns_reply: &dns::Reply) {
        reply::udp(
            &mut self.link,
            UdpRepr { src_port: dns::PORT, dst_port: dns_reply.port },
            &dns_reply.message,
        );
    }
}

impl Drop for Stack {
    /// Tells the guest, as far as the link has room, so that its readers do not wait for ever.
    fn drop(&mut self) {
        self.connections.reset_all(&mut self.link);
    }
}
