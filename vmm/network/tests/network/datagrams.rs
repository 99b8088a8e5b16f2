//! ARP, DNS, other UDP and ICMP.

use std::net::Ipv4Addr;
use std::thread;

use rewarm_network::{GATEWAY_ADDRESS, GUEST_ADDRESS, Network, Policy};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};
use smoltcp::wire::{Icmpv4Packet, IpProtocol, UdpPacket};

use crate::host::PATIENCE;
use crate::wire::{GATEWAY_MAC, GUEST_MAC, Wire, frame, ip_frame};

/// Its checksum is unfinished, as a guest leaves it to its device.
fn udp_frame(port: u16, payload: &[u8]) -> Vec<u8> {
    let header = [5353, port, u16::try_from(8 + payload.len()).unwrap(), 0xaec4].map(u16::to_be_bytes);
    ip_frame(IpProtocol::Udp, &[header.as_flattened(), payload].concat())
}

fn ping_frame(sequence: u16) -> Vec<u8> {
    let mut message = Icmpv4Packet::new_unchecked(vec![8, 0, 0, 0, 0, 0, 0, 0]);
    message.set_echo_seq_no(sequence);
    message.fill_checksum();
    ip_frame(IpProtocol::Icmp, &message.into_inner())
}

fn look_up(name: &str, record_type: TYPE) -> Vec<Ipv4Addr> {
    let (_host, wire) = Wire::start();
    let mut query = Packet::new_query(77);
    query.questions.push(Question::new(
        Name::new(name).unwrap(),
        record_type.into(),
        CLASS::IN.into(),
        false,
    ));
    wire.send(&udp_frame(53, &query.build_bytes_vec().unwrap()));

    let bytes = wire.receive_ip(IpProtocol::Udp);
    let datagram = UdpPacket::new_checked(&bytes[..]).unwrap();
    assert_eq!((datagram.src_port(), datagram.dst_port()), (53, 5353));
    let reply = Packet::parse(datagram.payload()).unwrap();
    assert_eq!((reply.id(), reply.rcode()), (77, RCODE::NoError));
    assert_eq!(reply.questions[0].qname.to_string(), name);
    let addresses = reply.answers.iter().map(|record| match &record.rdata {
        RData::A(data) => data.address.into(),
        other => panic!("{other:?}"),
    });
    addresses.collect()
}

#[test]
fn localhost_resolves_through_the_host() {
    assert_eq!(look_up("localhost", TYPE::A), [Ipv4Addr::LOCALHOST]);
}

#[test]
fn the_guests_own_name_resolves_to_its_loopback() {
    assert_eq!(look_up("Test-VM", TYPE::A), [Ipv4Addr::new(127, 0, 1, 1)]);
}

#[test]
fn an_ipv6_query_gets_an_empty_answer() {
    assert!(look_up("localhost", TYPE::AAAA).is_empty());
}

#[test]
fn arp_is_answered_for_the_gateway_only() {
    let (_host, wire) = Wire::start();
    let arp = |operation, sender: (&[u8], Ipv4Addr), target: (&[u8], Ipv4Addr)| {
        [&[0, 1, 8, 0, 6, 4, 0, operation], sender.0, &sender.1.octets(), target.0, &target.1.octets()]
            .concat()
    };
    let guest = (&GUEST_MAC.0[..], GUEST_ADDRESS);
    wire.send(&frame(0x0806, &arp(1, guest, (&[0; 6], GUEST_ADDRESS))));
    wire.send(&frame(0x0806, &arp(1, guest, (&[0; 6], GATEWAY_ADDRESS))));
    wire.send(&ping_frame(1));
    assert_eq!(wire.receive(), arp(2, (&GATEWAY_MAC.0, GATEWAY_ADDRESS), guest));
    assert_eq!(wire.receive_ip(IpProtocol::Icmp)[0], 0);
}

#[test]
fn other_udp_is_unreachable() {
    let (host, wire) = Wire::start();
    let sent = udp_frame(host.port, b"anyone?");
    wire.send(&sent);
    let message = wire.receive_ip(IpProtocol::Icmp);
    assert!(Icmpv4Packet::new_unchecked(&message).verify_checksum());
    assert_eq!((&message[..2], &message[8..]), (&[3, 3][..], &sent[14..]));
}

#[test]
fn a_guest_that_stops_reading_is_held_back_and_loses_no_reply() {
    let (host, wire) = Wire::start();
    // Sends until the link has stayed full for a while, which it can only do if the stack stops reading.
    wire.0.set_write_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
    let sent = (0..u16::MAX).find(|&sequence| wire.0.send(&ping_frame(sequence)).is_err()).unwrap();
    assert_eq!(host.runtime.block_on(host.runtime.spawn(async { "alive" })).unwrap(), "alive");
    for sequence in 0..sent {
        assert_eq!(Icmpv4Packet::new_unchecked(wire.receive_ip(IpProtocol::Icmp)).echo_seq_no(), sequence);
    }
}

#[test]
fn the_stack_stops_when_the_vm_is_gone() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let (link, guest_link) = std::os::unix::net::UnixDatagram::pair().unwrap();
    guest_link.send(&ping_frame(1)).unwrap();
    drop(guest_link);
    let _network =
        runtime.block_on(async { Network::start(link, Policy::default(), String::new()) }).unwrap();
    let started_at = std::time::Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 {
        assert!(started_at.elapsed() < PATIENCE, "the stack is still running");
        thread::sleep(std::time::Duration::from_millis(1));
    }
}
