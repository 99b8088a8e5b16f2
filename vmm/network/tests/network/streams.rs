//! TCP as programs use it.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::thread;
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::guest::{End, Guest};
use crate::host::{Host, random_bytes};

fn start() -> (Host, Guest) {
    let (host, link) = Host::start();
    (host, Guest::new(link))
}

fn read_all(mut stream: impl Read) -> Result<Vec<u8>, ErrorKind> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes).map_err(|error| error.kind())
}

/// Sends `length` bytes on each of `count` connections at once, to a server that echoes them.
fn assert_echoes(count: u64, length: usize) {
    let (host, mut guest) = start();
    let sent = Vec::from_iter((0..count).map(|seed| random_bytes(seed, length)));
    let mut transfers =
        Vec::from_iter(sent.iter().map(|bytes| (guest.dial(host.port), &bytes[..], Vec::new())));
    guest.run_until(|guest| transfers.iter().all(|(handle, ..)| guest.socket(*handle).may_send()));
    for _ in 0..count {
        let server = host.accept();
        thread::spawn(move || std::io::copy(&mut &server, &mut &server).unwrap());
    }
    guest.run_until(|guest| {
        let mut ended = 0;
        for (handle, unsent, received) in &mut transfers {
            guest.send_some(*handle, unsent);
            ended += u64::from(guest.receive_some(*handle, received).is_some());
        }
        ended == count
    });
    assert!(transfers.iter().map(|(.., received)| received).eq(&sent));
}

#[test]
fn bulk_data_crosses_intact_both_ways_at_once() {
    assert_echoes(1, 24 << 20);
}

#[test]
fn parallel_connections_each_get_their_own_bytes() {
    assert_echoes(100, 200_000);
}

#[test]
fn a_new_policy_resets_only_the_connections_that_it_denies() {
    let (host, mut guest) = start();
    let network = host.network.as_ref().unwrap();
    let handle = guest.connect(host.port);
    let mut server = host.accept();
    network.set_policy(host.listener_only());
    server.write_all(b"still open").unwrap();
    let mut received = Vec::new();
    guest.run_until(|guest| guest.receive_some(handle, &mut received).is_some() || received == b"still open");
    assert_eq!(received, b"still open");

    network.set_policy(host.listener_only().leased_with(Some(Vec::new())));
    assert_eq!(guest.receive_all(handle), (Vec::new(), End::Reset));
    assert_eq!(read_all(&server), Err(ErrorKind::ConnectionReset));
    let refused = guest.dial(host.port);
    guest.run_until(|guest| !guest.socket(refused).is_open());
    assert!(host.is_undialled());

    network.set_policy(host.listener_only().leased_with(Some(Vec::new())).leased_with(None));
    guest.connect(host.port);
}

#[test]
fn the_guest_still_receives_after_closing_its_half() {
    let (host, mut guest) = start();
    let handle = guest.connect(host.port);
    let mut server = host.accept();
    guest.send_all(handle, b"request");
    assert_eq!(read_all(&server).unwrap(), b"request");

    thread::spawn(move || server.write_all(&random_bytes(1, 8 << 20)).unwrap());
    assert!(guest.receive_all(handle) == (random_bytes(1, 8 << 20), End::Clean));
}

#[test]
fn the_server_still_receives_after_closing_its_half() {
    let (host, mut guest) = start();
    let handle = guest.connect(host.port);
    let mut server = host.accept();
    server.write_all(b"greeting").unwrap();
    server.shutdown(Shutdown::Write).unwrap();
    assert_eq!(guest.receive_all(handle), (b"greeting".to_vec(), End::Clean));

    let reader = thread::spawn(move || read_all(server));
    guest.send_all(handle, &random_bytes(2, 8 << 20));
    assert!(reader.join().unwrap() == Ok(random_bytes(2, 8 << 20)));
}

#[test]
fn a_closed_port_refuses_the_handshake() {
    let (mut host, mut guest) = start();
    // Bound but not listening, so that nothing else can take the port.
    let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    host.port = closed.local_addr().unwrap().as_socket().unwrap().port();
    host.restart(host.listener_only());

    let handle = guest.dial(host.port);
    guest.run_until(|guest| {
        assert!(!guest.socket(handle).may_send());
        !guest.socket(handle).is_open()
    });
    assert!(host.denials().is_empty());
    host.assert_failed("Connection refused");
}

#[test]
fn an_unlisted_host_port_is_refused_undialled_and_reported_once() {
    let (mut host, mut guest) = start();
    host.restart(Default::default());
    for _ in 0..2 {
        let handle = guest.dial(host.port);
        assert_eq!(guest.receive_all(handle), (Vec::new(), End::Reset));
    }
    let [denial] = &host.denials()[..] else { panic!("{:?}", host.denials()) };
    assert!(denial.contains(&format!("add \"10.213.77.1:{}\" to `allow_private`", host.port)), "{denial}");
    assert!(host.is_undialled());
}

#[test]
fn a_servers_reset_reaches_the_guest_after_its_last_words() {
    let (host, mut guest) = start();
    let handle = guest.connect(host.port);
    let mut server = host.accept();
    server.write_all(b"go away").unwrap();
    SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
    drop(server);
    assert_eq!(guest.receive_all(handle), (b"go away".to_vec(), End::Reset));
    host.assert_failed("Connection reset");
}

#[test]
fn a_guests_reset_reaches_the_server() {
    let (host, mut guest) = start();
    let handle = guest.connect(host.port);
    guest.socket(handle).abort();
    guest.run_until(|_| true);
    assert_eq!(read_all(host.accept()), Err(ErrorKind::ConnectionReset));
}

#[test]
fn dropping_the_network_resets_both_sides_and_a_new_one_takes_over() {
    let (mut host, mut guest) = start();
    let old = guest.connect(host.port);
    host.restart(host.listener_only());
    assert_eq!(read_all(host.accept()), Err(ErrorKind::ConnectionReset));
    assert_eq!(guest.receive_all(old), (Vec::new(), End::Reset));

    let new = guest.connect(host.port);
    guest.send_all(new, b"again");
    assert_eq!(read_all(host.accept()).unwrap(), b"again");
}
