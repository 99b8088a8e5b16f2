//! The NBD server, against real clients and against requests that no real client sends.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use rewarm_blockstore::{Error, Flushes, Overlay, Result, nbd};

use crate::fixture::{Fixture, MIB, assert_same, contents, flip_byte, memory, noise};

/// Runs a client, with `URI` among its arguments standing for the overlay, and returns what it printed.
fn run_client(overlay: &Overlay, flushes: Flushes, program: &str, arguments: &[&str]) -> String {
    let dir = tempfile::TempDir::new().unwrap();
    let socket = dir.path().join("nbd");
    let listener = UnixListener::bind(&socket).unwrap();
    let uri = format!("nbd+unix:///any-name?socket={}", socket.display());
    let arguments = arguments.iter().map(|&argument| if argument == "URI" { &uri } else { argument });
    let output = std::thread::scope(|scope| {
        let server = scope.spawn(|| nbd::serve(listener.accept().unwrap().0, overlay, flushes));
        let output = Command::new(program).args(arguments).output();
        // Releases the server if the client never connected.
        drop(UnixStream::connect(&socket));
        server.join().unwrap().unwrap();
        output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"))
    });
    assert!(output.status.success(), "{program}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn nbdinfo_sees_the_size_and_the_features() {
    let fixture = Fixture::new();
    let overlay = fixture.overlay("vm", fixture.put(b"base"), 5 << 40);
    let report = run_client(&overlay, Flushes::Honour, "nbdinfo", &["--json", "--no-content", "URI"]);
    let export = &serde_json::from_str::<serde_json::Value>(&report).unwrap()["exports"][0];
    assert_eq!(export["export-size"], 5u64 << 40);
    for feature in ["can_flush", "can_fua", "can_trim", "can_zero"] {
        assert_eq!(export[feature], true, "{feature}");
    }
}

#[test]
fn nbdcopy_copies_a_disk_out_and_another_in() {
    let fixture = Fixture::new();
    let (old, new) = (memory(1, 6 * MIB), memory(2, 6 * MIB));
    let overlay = fixture.overlay("vm", fixture.put(&old), old.len() as u64);
    let path = fixture.path("disk.raw");
    run_client(&overlay, Flushes::Honour, "nbdcopy", &["URI", path.to_str().unwrap()]);
    assert_same(&fs::read(&path).unwrap(), &old);

    fs::write(&path, &new).unwrap();
    run_client(&overlay, Flushes::Honour, "nbdcopy", &["--flush", path.to_str().unwrap(), "URI"]);
    fixture.assert_holds(fixture.store.commit(&fixture.path("vm")).unwrap().manifest, &new);
}

#[test]
fn qemu_io_writes_zeroes_and_discards_and_its_flushes_count_only_when_honoured() {
    let fixture = Fixture::new();
    let old = noise(3, 4 * MIB);
    let mut new = old.clone();
    new[1000..][..3 * MIB].fill(7);
    new[5000..][..10_000].fill(0);
    new[3 * MIB..][..MIB / 2].fill(0);
    let mut arguments = vec!["-f", "raw", "--discard=unmap", "URI"];
    for command in
        ["write -P 7 1000 3M", "write -z 5000 10000", "discard 3M 512k", "flush", "read -P 7 1M 1M"]
    {
        arguments.extend(["-c", command]);
    }
    for (name, flushes, durable) in [("kept", Flushes::Honour, &new), ("scratch", Flushes::Ignore, &old)] {
        let overlay = fixture.overlay(name, fixture.put(&old), old.len() as u64);
        run_client(&overlay, flushes, "qemu-io", &arguments);
        assert_same(&contents(&overlay), &new);
        fixture.assert_holds(fixture.store.commit(&fixture.path(name)).unwrap().manifest, durable);
    }
}

/// Sends `bytes` and hangs up. Returns what the server made of it, and all that it said.
fn converse(overlay: &Overlay, bytes: &[u8]) -> (Result<()>, Vec<u8>) {
    let (mut client, server) = UnixStream::pair().unwrap();
    std::thread::scope(|scope| {
        let server = scope.spawn(|| nbd::serve(server, overlay, Flushes::Honour));
        client.write_all(bytes).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        let mut replies = Vec::new();
        client.read_to_end(&mut replies).unwrap();
        (server.join().unwrap(), replies)
    })
}

/// The client's flags, and the old way to choose an export.
const HANDSHAKE: &[u8] = b"\0\0\0\x03IHAVEOPT\0\0\0\x01\0\0\0\0";
const HANDSHAKE_REPLY_BYTES: usize = 28;

fn request(flags: u16, command: u16, offset: u64, len: u32) -> Vec<u8> {
    let (flags, command) = (flags.to_be_bytes(), command.to_be_bytes());
    [&b"\x25\x60\x95\x13"[..], &flags, &command, b"cookie..", &offset.to_be_bytes(), &len.to_be_bytes()]
        .concat()
}

#[test]
fn bad_requests_get_errors_and_the_connection_goes_on() {
    let fixture = Fixture::new();
    let mut bytes = noise(4, MIB);
    let overlay = fixture.overlay("vm", fixture.put(&bytes), MIB as u64);
    let pack = fixture.packs().pop().unwrap();
    flip_byte(&pack, 100);
    let oversized = 32 * MIB + 1;
    let (requests, expected): (Vec<_>, Vec<u8>) = [
        (request(0, 0, 0, 512), 5),
        (request(0, 0, u64::MAX, 512), 22),
        (request(0, 0, 0, u32::MAX), 22),
        (request(0, 99, 0, 0), 22),
        (request(0x8000, 3, 0, 0), 22),
        (request(0, 6, MIB as u64, 1), 28),
        ([request(0, 1, 0, oversized as u32), vec![1; oversized]].concat(), 22),
        ([request(1, 1, 500_000, 3), b"fua".to_vec()].concat(), 0),
    ]
    .into_iter()
    .unzip();
    let (result, replies) = converse(&overlay, &[HANDSHAKE, &requests.concat()].concat());
    result.unwrap();
    let statuses: Vec<_> = replies[HANDSHAKE_REPLY_BYTES..].chunks(16).map(|reply| reply[7]).collect();
    assert_eq!(statuses, expected);

    flip_byte(&pack, 100);
    bytes[500_000..][..3].copy_from_slice(b"fua");
    fixture.assert_holds(fixture.store.commit(&fixture.path("vm")).unwrap().manifest, &bytes);
}

#[test]
fn a_client_that_breaks_the_protocol_is_dropped() {
    let fixture = Fixture::new();
    let overlay = fixture.overlay("vm", fixture.put(b"base"), 4);
    let huge_option = b"\0\0\0\x03IHAVEOPT\0\0\0\x07\xff\xff\xff\xff";
    for bytes in [&b"GET "[..], b"\0\0\0\x03NOTMAGIC", huge_option, &[HANDSHAKE, b"junk"].concat()] {
        assert!(matches!(converse(&overlay, bytes).0, Err(Error::NbdProtocol { .. })), "{bytes:?}");
    }
}
