//! An upstream proxy, which is a second listener on loopback.

use std::io::{Read, copy};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};

use crate::guest::End;
use crate::web::{Site, ask, read_head, send, values};

fn start(mut settings: Value) -> (Site, TcpListener) {
    let (mut site, proxy) = (Site::start(json!({})), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = proxy.local_addr().unwrap().port();
    site.write("password", "open sesame\r\n");
    settings["url"] = format!("http://localhost:{port}").into();
    settings["user"] = "Aladdin".into();
    settings["password_file"] = json!(site.files.path().join("password"));
    let mut policy = site.policy(json!({}));
    policy.proxy = serde_json::from_value(settings).unwrap();
    policy.allow.clear();
    policy.allow_private.push(format!("10.213.77.1:{port}").parse().unwrap());
    site.host.restart(policy);
    (site, proxy)
}

/// Gives the next request `answer`, and returns its head and its connection.
fn answer(proxy: &TcpListener, answer: &'static str) -> JoinHandle<(String, TcpStream)> {
    let proxy = proxy.try_clone().unwrap();
    thread::spawn(move || {
        let mut stream = proxy.accept().unwrap().0;
        let head = read_head(&mut stream).unwrap();
        send(&mut stream, answer);
        (head, stream)
    })
}

fn is_undialled(proxy: &TcpListener) -> bool {
    proxy.set_nonblocking(true).unwrap();
    proxy.accept().is_err()
}

#[test]
fn the_proxy_is_asked_for_the_checked_address_and_no_early_byte_is_lost() {
    let (mut site, proxy) = start(json!({}));
    let asked = answer(&proxy, "HTTP/1.0 200 Connection established\r\n\r\ngreeting");
    let handle = site.guest.connect(site.host.port);
    let (head, mut tunnel) = asked.join().unwrap();
    assert!(head.starts_with(&format!("CONNECT 127.0.0.1:{} HTTP/1.1\r\n", site.host.port)), "{head}");
    assert_eq!(values(&head, "proxy-authorization"), ["Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="]);

    site.guest.send_all(handle, b"request");
    let mut received = String::new();
    tunnel.read_to_string(&mut received).unwrap();
    send(&mut tunnel, format!(", {received}"));
    drop(tunnel);
    assert_eq!(site.guest.receive_all(handle), (b"greeting, request".to_vec(), End::Clean));
    assert!(site.host.is_undialled());
}

#[test]
fn a_credential_travels_inside_the_tunnel() {
    let (mut site, proxy) = start(json!({}));
    let (asked, server, port) = (answer(&proxy, "HTTP/1.1 200 OK\r\n\r\n"), site.record(1), site.host.port);
    thread::spawn(move || {
        let (near, far) = (asked.join().unwrap().1, TcpStream::connect(("127.0.0.1", port)).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| copy(&mut &near, &mut &far));
            copy(&mut &far, &mut &near)
        })
    });
    assert_eq!(ask(&mut site.connect(), "GET / HTTP/1.1\nHost: localhost"), 200);
    let head = &server.join().unwrap()[0];
    assert_eq!(values(head, "authorization"), ["Bearer s3cret"]);
    assert!(values(head, "proxy-authorization").is_empty());
}

#[test]
fn a_proxy_that_refuses_or_fails_is_reported_and_not_bypassed() {
    let (mut site, proxy) = start(json!({}));
    for (reply, report) in [
        ("HTTP/1.1 407 No\r\nContent-Length: 99\r\n\r\n", "it answered 407 Proxy Authentication Required"),
        ("SSH-2.0-not-a-proxy\r\n", "did not open it: invalid HTTP"),
    ] {
        let asked = answer(&proxy, reply);
        let handle = site.guest.dial(site.host.port);
        assert_eq!(site.guest.receive_all(handle), (Vec::new(), End::Reset));
        asked.join().unwrap();
        site.host.assert_denied(report);
    }
    assert!(site.host.is_undialled());
}

#[test]
fn a_host_in_no_proxy_is_dialled_directly() {
    let (mut site, proxy) = start(json!({"no_proxy": ["127.0.0.1"]}));
    let server = site.record(1);
    assert_eq!(ask(&mut site.connect(), "GET / HTTP/1.1\nHost: localhost"), 200);
    assert_eq!(server.join().unwrap().len(), 1);
    assert!(is_undialled(&proxy));
}

#[test]
fn neither_a_denied_port_nor_the_proxy_itself_is_reached_through_it() {
    let (mut site, proxy) = start(json!({}));
    let unlisted = TcpListener::bind("127.0.0.1:0").unwrap();
    for (listener, report) in [(&unlisted, "the address is the host's own"), (&proxy, "it is the proxy")] {
        let handle = site.guest.dial(listener.local_addr().unwrap().port());
        assert_eq!(site.guest.receive_all(handle), (Vec::new(), End::Reset));
        site.host.assert_denied(report);
    }
    assert!(is_undialled(&proxy) && is_undialled(&unlisted));
}
