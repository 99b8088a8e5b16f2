//! Credentials that the host adds. The server is `localhost` to the host, and the gateway to the guest.

use std::io::{Read, Write};
use std::sync::mpsc;
use std::thread;

use serde_json::json;

use crate::guest::{End, GuestStream};
use crate::host::random_bytes;
use crate::web::{OK, Site, answer_all, ask, read_head, read_until, self_signed, send, values};

const GET: &str = "GET / HTTP/1.1\nHost: localhost";

#[test]
fn each_request_gets_the_current_secret_in_place_of_the_guests() {
    let mut site = Site::start(json!({}));
    let (server, secret_file, port) = (site.record(3), site.files.path().join("secret"), site.host.port);
    let mut client = site.connect();
    assert_eq!(ask(&mut client, GET), 200);
    let meddling =
        "Authorization: a\nauthorization: b\nConnection: authorization\nX-Forwarded-Host: other.test";
    assert_eq!(ask(&mut client, &format!("{GET}:{port}\n{meddling}\nUpgrade: h2c\nX-KEPT: 1")), 200);
    std::fs::write(secret_file, "\u{feff}rotated\r\n").unwrap();
    assert_eq!(ask(&mut client, "GET https://LOCALHOST/a?b HTTP/1.1\nHost: localhost"), 200);
    // The server has closed its connection, so the guest's ends too.
    assert_eq!(client.read(&mut [0]).unwrap(), 0);

    let heads = server.join().unwrap();
    let sent = Vec::from_iter(heads.iter().map(|head| values(head, "authorization")));
    assert_eq!(sent, [["Bearer s3cret"], ["Bearer s3cret"], ["Bearer rotated"]]);
    for removed in ["connection", "x-forwarded-host", "upgrade"] {
        assert!(values(&heads[1], removed).is_empty(), "{}", heads[1]);
    }
    assert!(heads[1].contains("X-KEPT: 1") && heads[2].starts_with("GET /a?b HTTP/1.1"), "{heads:?}");
    assert!(site.host.denials().is_empty());
}

#[test]
fn a_host_gets_all_of_its_headers_and_the_later_of_two_alike() {
    let mut site = Site::start(json!({}));
    let mut policy = site.policy(json!({"secret_file": site.files.path().join("missing")}));
    for settings in [json!({"scheme": null, "user": "git"}), json!({"scheme": null, "header": "X-Api-Key"})] {
        policy.injection.credentials.extend(site.policy(settings).injection.credentials);
    }
    assert!(!serde_json::to_string(&policy).unwrap().contains("s3cret"));
    site.host.restart(policy);
    let server = site.record(1);
    assert_eq!(ask(&mut site.connect(), GET), 200);
    let head = &server.join().unwrap()[0];
    assert_eq!(values(head, "authorization"), ["Basic Z2l0OnMzY3JldA=="]);
    assert_eq!(values(head, "x-api-key"), ["s3cret"]);
}

#[test]
fn a_request_that_could_lead_the_secret_astray_never_reaches_the_server() {
    let mut site = Site::start(json!({}));
    for (request, status) in [
        ("GET / HTTP/1.1\nHost: other.test", 421),
        ("GET / HTTP/1.1\nHost: localhost:1", 421),
        ("GET / HTTP/1.1\nHost: other.test@localhost", 421),
        ("GET / HTTP/1.1\nHost: localhost\nHost: other.test", 421),
        ("GET https://other.test/ HTTP/1.1\nHost: localhost", 421),
        ("GET / HTTP/1.0", 421),
        ("TRACE / HTTP/1.1\nHost: localhost", 405),
        ("trace / HTTP/1.1\nHost: localhost", 405),
        ("POST / HTTP/1.1\nHost: localhost\nX-HTTP-Method-Override: TRACE", 405),
        ("CONNECT other.test:443 HTTP/1.1\nHost: localhost", 405),
        ("POST / HTTP/1.1\nHost: localhost\nTransfer-Encoding: gzip, chunked", 501),
        ("POST / HTTP/1.1\nHost: localhost\nContent-Length: 1\nContent-Length: 2", 400),
        (&format!("{GET}\nX-Long: {}", "a".repeat(65_536)), 431),
    ] {
        let server = site.record(2);
        let mut client = site.connect();
        assert_eq!([ask(&mut client, GET), ask(&mut client, request)], [200, status], "{request:.80}");
        assert_eq!(server.join().unwrap().len(), 1, "{request:.80}");
    }
    site.host.assert_denied(&format!("denied a request to localhost:{}: TRACE", site.host.port));
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_no_request() {
    for (name, is_trusted) in [("localhost", false), ("other.test", true)] {
        let mut site = Site::start(json!({}));
        let certificate;
        (certificate, site.server) = self_signed(&[name]);
        if is_trusted {
            site.write("bundle.pem", &certificate);
        }
        let server = site.record(1);
        assert_eq!(ask(&mut site.connect(), GET), 502);
        assert!(server.join().unwrap().is_empty());
        site.host.assert_denied("TLS with the server failed: invalid peer certificate");
    }
}

#[test]
fn a_credentials_own_authority_replaces_the_hosts() {
    let mut site = Site::start(json!({}));
    let (certificate, own_server) = self_signed(&["localhost"]);
    site.write("own.pem", &certificate);
    site.host.restart(site.policy(json!({"ca_file": site.files.path().join("own.pem")})));
    for status in [502, 200] {
        let server = site.record(1);
        assert_eq!(ask(&mut site.connect(), GET), status);
        assert_eq!(server.join().unwrap().len(), usize::from(status == 200));
        site.server = own_server.clone();
    }
}

#[test]
fn a_missing_secret_and_a_guest_that_distrusts_the_host_are_reported() {
    let mut site = Site::start(json!({}));
    std::fs::remove_file(site.files.path().join("secret")).unwrap();
    let server = site.record(1);
    assert_eq!(ask(&mut site.connect(), GET), 502);
    assert!(server.join().unwrap().is_empty());
    site.host.assert_denied("/secret: No such file");

    let (server, certificate) = (site.record(1), site.certificate.clone());
    let mut client = site.connect_to("localhost", &certificate);
    assert!(client.write_all(b"GET").is_err());
    while client.conn.write_tls(&mut client.sock).unwrap() > 0 {}
    assert!(server.join().unwrap().is_empty());
    site.host.assert_denied("must trust the system's authorities");
}

#[test]
fn another_name_or_port_at_the_same_address_is_left_alone() {
    let mut site = Site::start(json!({}));
    let certificate = site.certificate.clone();
    for (name, settings) in [("other.test", json!({})), ("localhost", json!({"host": "localhost"}))] {
        site.host.restart(site.policy(settings));
        let server = site.record(1);
        assert_eq!(ask(&mut site.connect_to(name, &certificate), GET), 200);
        assert!(values(&server.join().unwrap()[0], "authorization").is_empty());
    }
}

#[test]
fn the_listed_name_at_an_address_that_is_not_its_own_is_left_alone() {
    let mut site = Site::start(json!({}));
    site.host.listener = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    site.host.port = site.host.listener.local_addr().unwrap().port();
    let mut policy = site.policy(json!({}));
    policy.allow_private = vec![site.host.listener.local_addr().unwrap().to_string().parse().unwrap()];
    policy.allow.clear();
    site.host.restart(policy);
    site.guest.destination = [127, 0, 0, 2].into();

    let (server, certificate) = (site.record(1), site.certificate.clone());
    assert_eq!(ask(&mut site.connect_to("localhost", &certificate), GET), 200);
    assert!(values(&server.join().unwrap()[0], "authorization").is_empty());
}

#[test]
fn plain_http_gets_the_secret_only_if_the_operator_says_so() {
    for (plain_http, expected) in [(false, &[][..]), (true, &["Bearer s3cret"])] {
        let mut site = Site::start(json!({"plain_http": plain_http}));
        let mut client = GuestStream::connect(&mut site.guest, site.host.port);
        let mut stream = site.host.accept();
        let server = thread::spawn(move || answer_all(&mut stream, 2));
        assert_eq!([ask(&mut client, GET), ask(&mut client, "GET / HTTP/1.1\nHost: other.test")], [200, 200]);
        let heads = server.join().unwrap();
        assert_eq!(values(&heads[0], "authorization"), expected);
        assert!(values(&heads[1], "authorization").is_empty());
    }
}

#[test]
fn other_protocols_and_broken_handshakes_pass_unchanged() {
    let mut site = Site::start(json!({}));
    let endless = [&[22, 3, 1, 64, 0, 1, 0, 255, 0][..], &[0; 30_000]].concat();
    for opening in [&b""[..], b"\x16\x03\x01\x02", b"\x16 is not TLS", &endless] {
        let handle = site.guest.connect(site.host.port);
        site.guest.send_all(handle, opening);
        let mut received = Vec::new();
        site.host.accept().read_to_end(&mut received).unwrap();
        assert!(received == opening);
    }
    let handle = site.guest.connect(site.host.port);
    send(&mut site.host.accept(), "the server speaks first");
    assert_eq!(site.guest.receive_all(handle), (b"the server speaks first".to_vec(), End::Clean));
}

#[test]
fn bodies_stream_both_ways() {
    const LENGTH: usize = 4 << 20;
    let mut site = Site::start(json!({}));
    let server = site.serve(|stream| {
        let head = read_head(stream).unwrap();
        assert!(values(&head, "content-length").is_empty(), "{head}");
        // Neither side goes on until the other has seen a part of its unfinished body.
        read_until(stream, "first").unwrap();
        send(stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nearly\r\n");
        read_until(stream, "0\r\n\r\n").unwrap();
        send(stream, "0\r\n\r\n");

        read_head(stream).unwrap();
        let mut body = vec![0; LENGTH];
        stream.read_exact(&mut body).unwrap();
        send(
            stream,
            [format!("HTTP/1.1 200 OK\r\nContent-Length: {LENGTH}\r\n\r\n").into_bytes(), body].concat(),
        );
    });
    let mut client = site.connect();
    send(
        &mut client,
        "PUT / HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n",
    );
    read_until(&mut client, "early").unwrap();
    send(&mut client, "0\r\n\r\n");
    read_until(&mut client, "0\r\n\r\n").unwrap();

    assert_eq!(
        ask(
            &mut client,
            &format!("PUT / HTTP/1.1\nHost: localhost\nExpect: 100-continue\nContent-Length: {LENGTH}")
        ),
        100
    );
    send(&mut client, random_bytes(4, LENGTH));
    read_head(&mut client).unwrap();
    let mut body = Vec::new();
    client.read_to_end(&mut body).unwrap();
    assert!(body == random_bytes(4, LENGTH));
    server.join().unwrap();
}

#[test]
fn a_body_that_the_server_cuts_short_does_not_look_whole() {
    let mut site = Site::start(json!({}));
    let (seen, wait) = mpsc::channel();
    let server = site.serve(move |stream| {
        read_head(stream).unwrap();
        send(stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n");
        wait.recv().unwrap()
    });
    let mut client = site.connect();
    assert_eq!(ask(&mut client, GET), 200);
    seen.send(()).unwrap();
    assert_eq!(read_until(&mut client, "0\r\n\r\n"), None);
    server.join().unwrap();
}

#[test]
fn a_websocket_opens_with_the_secret() {
    const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut site = Site::start(json!({}));
    let server = site.serve(|stream| {
        let head = read_head(stream).unwrap();
        send(stream, format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}ping"));
        read_until(stream, "pong").unwrap();
        head
    });
    let mut client = site.connect();
    send(&mut client, format!("GET / HTTP/1.1\r\nHost: localhost\r\n{UPGRADE}"));
    assert_eq!(values(&read_until(&mut client, "ping").unwrap(), "connection"), ["Upgrade"]);
    send(&mut client, "pong");
    let head = server.join().unwrap();
    assert_eq!(
        [values(&head, "authorization"), values(&head, "upgrade")],
        [["Bearer s3cret"], ["websocket"]]
    );
}

#[test]
fn dropping_the_network_ends_an_intercepted_connection() {
    let mut site = Site::start(json!({}));
    let server = site.serve(|stream| {
        read_head(stream).unwrap();
        send(stream, OK);
        stream.read(&mut [0]).unwrap_err().kind()
    });
    assert_eq!(ask(&mut site.connect(), GET), 200);
    site.host.network = None;
    assert_eq!(server.join().unwrap(), std::io::ErrorKind::UnexpectedEof);
}
