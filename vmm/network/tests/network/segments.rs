//! TCP's corners, segment by segment.

use std::io::{ErrorKind, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rewarm_network::{GATEWAY_ADDRESS, GUEST_ADDRESS};
use smoltcp::wire::{IpProtocol, Ipv4Packet, TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

use crate::host::random_bytes;
use crate::wire::{Wire, frame, ip_frame, syn, tcp_bytes};

fn payload(segment: &TcpPacket<Vec<u8>>) -> &[u8] {
    &segment.as_ref()[segment.header_len().into()..]
}

#[test]
fn a_connection_from_before_a_restore_is_reset() {
    let (host, wire) = Wire::start();
    let stale =
        TcpRepr { control: TcpControl::Psh, ack_number: Some(TcpSeqNumber(777)), ..syn(1, host.port) };
    wire.send_tcp(TcpRepr { control: TcpControl::Rst, src_port: 2, ..stale });
    wire.send_tcp(TcpRepr { payload: b"still there?", ..stale });
    let reply = wire.receive_tcp();
    assert_eq!((reply.rst(), reply.dst_port(), reply.seq_number()), (true, 1, TcpSeqNumber(777)));
}

#[test]
fn a_reused_port_replaces_the_forgotten_connection() {
    let (host, wire) = Wire::start();
    wire.connect(syn(1, host.port));
    let mut old = host.accept();
    let ack = wire.connect(TcpRepr { seq_number: TcpSeqNumber(-5), ..syn(1, host.port) });
    wire.send_tcp(TcpRepr { control: TcpControl::Fin, payload: b"new connection", ..ack });
    assert_eq!(std::io::read_to_string(host.accept()).unwrap(), "new connection");
    assert_eq!(old.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn connections_beyond_the_limit_are_refused_until_one_ends() {
    let (host, wire) = Wire::start();
    let acks = Vec::from_iter((1..=512).map(|port| wire.connect(syn(port, host.port))));
    let reply_to = |port| {
        wire.send_tcp(syn(port, host.port));
        std::iter::repeat_with(|| wire.receive_tcp()).find(|reply| reply.dst_port() == port).unwrap()
    };
    assert!(reply_to(513).rst());

    wire.send_tcp(TcpRepr { control: TcpControl::Rst, ..acks[0] });
    assert_eq!(host.accept().read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert!(reply_to(514).syn());
}

#[test]
fn unacknowledged_data_is_sent_again() {
    let (host, wire) = Wire::start();
    wire.connect(syn(1, host.port));
    let mut server = host.accept();
    server.write_all(b"hello").unwrap();
    let mut data =
        std::iter::repeat_with(|| wire.receive_tcp()).filter(|segment| !payload(segment).is_empty());
    let (first, second) = (data.next().unwrap(), data.next().unwrap());
    assert_eq!((second.seq_number(), payload(&second)), (first.seq_number(), &b"hello"[..]));
}

#[test]
fn data_dropped_behind_a_closed_window_is_sent_again_when_it_opens() {
    let (host, wire) = Wire::start();
    let ack = wire.connect(syn(1, host.port));
    let mut server = host.accept();
    server.write_all(b"kept dropped").unwrap();
    while payload(&wire.receive_tcp()).is_empty() {}

    let ack_number = ack.ack_number.map(|start| start + 5);
    wire.send_tcp(TcpRepr { ack_number, window_len: 0, ..ack });
    wire.send_tcp(TcpRepr { ack_number, ..ack });
    let again =
        std::iter::repeat_with(|| wire.receive_tcp()).find(|reply| Some(reply.seq_number()) == ack_number);
    assert_eq!(payload(&again.unwrap()), b"dropped");
}

#[test]
fn a_full_link_delays_data_without_losing_any() {
    const LENGTH: usize = 200_000;
    let (host, wire) = Wire::start();
    let mut expected = Vec::from_iter((1..=16).map(|port| wire.connect(syn(port, host.port))));
    let sent = random_bytes(3, LENGTH);
    // Together these exceed the link's buffer, and nothing reads the link until all are written.
    let servers = Vec::from_iter(expected.iter().map(|_| host.accept()));
    servers.iter().for_each(|mut server| server.write_all(&sent).unwrap());

    let mut received = vec![Vec::new(); expected.len()];
    while received.iter().any(|bytes| bytes.len() < LENGTH) {
        let segment = wire.receive_tcp();
        let index = usize::from(segment.dst_port() - 1);
        let next = expected[index].ack_number.as_mut().unwrap();
        assert!(segment.seq_number() <= *next, "a frame was lost");
        let fresh = payload(&segment).get(*next - segment.seq_number()..).unwrap_or_default();
        received[index].extend_from_slice(fresh);
        *next += fresh.len();
        wire.send_tcp(expected[index]);
    }
    assert!(received.iter().all(|bytes| *bytes == sent));
}

#[test]
fn all_that_a_scaled_window_ever_offered_is_taken_when_the_server_stops_reading() {
    const SCALE: u8 = 4;
    let (host, wire) = Wire::start();
    let mut next = wire.connect(syn(1, host.port));
    let _server = host.accept();
    let (bytes, mut window_end) = (random_bytes(4, 15_001), next.seq_number + 1);
    let mut widest = 0;
    while next.seq_number < window_end {
        let payload = &bytes[..bytes.len().min(window_end - next.seq_number)];
        wire.send_tcp(TcpRepr { payload, ..next });
        next.seq_number += payload.len();
        let reply =
            std::iter::repeat_with(|| wire.receive_tcp()).find(|reply| reply.ack_number() == next.seq_number);
        let window = usize::from(reply.unwrap().window_len()) << SCALE;
        widest = widest.max(window);
        if next.seq_number + window > window_end {
            window_end = next.seq_number + window;
        }
    }
    assert!(widest > 400_000, "{widest}");
}

/// A segment near `ack` in sequence space, damaged behind a right checksum. Its ports stay as they are.
fn damaged_segment(random: &mut StdRng, ack: TcpRepr<'_>) -> Vec<u8> {
    let mut near = |number: TcpSeqNumber| {
        let spread = [0, 0, 2, 3000, 70_000, i32::MAX][random.random_range(0..6)];
        TcpSeqNumber(number.0.wrapping_add(random.random_range(-spread..=spread)))
    };
    let (seq_number, ack_number) = (near(ack.seq_number), ack.ack_number.map(near));
    let payload = &random_bytes(0, random.random_range(0..3) * random.random_range(0..2000));
    let control = [TcpControl::None, TcpControl::Psh, TcpControl::Fin][random.random_range(0..21) / 10];
    let window_len = random.random_range(0..3) * random.random_range(0..30_000);
    let mut bytes = tcp_bytes(TcpRepr { seq_number, ack_number, payload, control, window_len, ..ack });
    for _ in 0..random.random_range(0..3) {
        bytes[random.random_range(12..32)] = random.random();
    }
    TcpPacket::new_unchecked(&mut bytes).fill_checksum(&GUEST_ADDRESS.into(), &GATEWAY_ADDRESS.into());
    bytes
}

/// A frame that is damaged below TCP. Its IP addresses stay as they are.
pub(crate) fn damaged_frame(random: &mut StdRng, ack: TcpRepr<'_>) -> Vec<u8> {
    let noise = random_bytes(random.random(), random.random_range(0..64));
    let mut bytes = match random.random_range(0..4) {
        0 => return frame([0x0806, 0x86dd][random.random_range(0..2)], &noise),
        1 => ip_frame(IpProtocol::Icmp, &noise),
        2 => ip_frame(IpProtocol::Udp, &noise[..noise.len().min(12)]),
        _ => ip_frame(IpProtocol::Tcp, &tcp_bytes(ack)),
    };
    bytes[random.random_range(14..24)] = random.random();
    bytes.resize([bytes.len(), random.random_range(0..60), 20_000][random.random_range(0..3)], 0);
    if let Some(Ok(mut packet)) = bytes.get_mut(14..).map(Ipv4Packet::new_checked) {
        packet.fill_checksum();
    }
    bytes
}

#[test]
fn malformed_packets_cause_no_panic_and_spare_other_connections() {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let (host, wire) = Wire::start();
    let stack_thread = host.runtime.block_on(host.runtime.spawn(async { thread::current().id() })).unwrap();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.fetch_add(usize::from(thread::current().id() == stack_thread), Ordering::SeqCst);
        report(panic);
    }));

    let bystander = wire.connect(syn(1, host.port));
    let bystanders_server = host.accept();
    let mut random = StdRng::seed_from_u64(5);
    for port in 2..200 {
        let ack = wire.connect(TcpRepr { seq_number: TcpSeqNumber(random.random()), ..syn(port, host.port) });
        let mut server = host.accept();
        // The connection may be left over from an earlier round, and dead.
        let _ = server.write_all(&[0; 3000]);
        let _server = random.random_bool(0.5).then_some(server);
        for _ in 0..40 {
            wire.send(&ip_frame(IpProtocol::Tcp, &damaged_segment(&mut random, ack)));
            wire.send(&damaged_frame(&mut random, ack));
        }
        // The reset that answers this follows the replies to all of the above.
        wire.send_tcp(TcpRepr { src_port: 60_000, ..ack });
        while !Ipv4Packet::new_checked(&wire.receive()[..]).is_ok_and(|packet| {
            packet.next_header() == IpProtocol::Tcp && packet.payload()[2..4] == 60_000u16.to_be_bytes()
        }) {}
    }

    wire.send_tcp(TcpRepr { control: TcpControl::Fin, payload: b"unharmed", ..bystander });
    assert_eq!(std::io::read_to_string(bystanders_server).unwrap(), "unharmed");
    assert_eq!(PANICS.load(Ordering::SeqCst), 0);
}
