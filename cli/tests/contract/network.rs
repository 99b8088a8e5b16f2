//! A guest's network, against servers that the test starts on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};

use crate::fixture::built;
use crate::sandbox::https::{GATEWAY, https_server};
use crate::sandbox::{Ran, signal};

const CLIENT: &str = r#"
import hashlib, socket, sys
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
sent = b"".join(hashlib.sha256(bytes([n])).digest() * 256 for n in range(256))
connection.sendall(sent)
connection.shutdown(socket.SHUT_WR)
print(connection.makefile("rb").read() == sent[::-1])"#;

/// Asks `localhost`, as the host knows it, with the guest's own list of authorities.
const HTTPS_CLIENT: &str = r#"
import socket, ssl, sys
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
tls = context.wrap_socket(socket.create_connection((sys.argv[1], int(sys.argv[2]))), server_hostname="localhost")
tls.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: placeholder\r\n\r\n")
print(tls.makefile().read())"#;

/// Prints each token in all of the guest's memory, free pages included.
const MEMORY_SEARCH: &str = r#"
import os, re, struct
core = os.open("/proc/kcore", os.O_RDONLY)
table, count = struct.unpack_from("<32xQ16xH", os.pread(core, 64, 0))
for kind, start, physical, size in struct.iter_unpack("<I4xQ8xqQ16x", os.pread(core, 56 * count, table)):
    for offset in range(0, size if kind == 1 and physical > 0 else 0, 1 << 20):
        block = os.pread(core, min(size - offset, (1 << 20) + 32), start + offset)
        if b"~" in block:
            print(*re.findall(b"~token-[0-9]{8}", block))"#;

/// Sends the gateway frames of noise, some behind the start of a real header.
const NOISE: &str = r#"
import random, socket
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth0", 0))
random.seed(1)
for _ in range(2000):
    start = bytes.fromhex("027277000001 027277000002" + random.choice(["08004500", "0806", "86dd"]))
    try:
        link.send(start + random.randbytes(random.choice([0, 3, 40, 15000])))
    except OSError:
        pass"#;

#[test]
fn a_repositorys_credential_is_added_on_the_way_out_and_never_enters_the_guest() {
    const SECRET: &str = "~token-31415926";
    const PUBLIC: &str = "~token-27182818";
    let sandbox = built();
    let (port, certificate, heads) = https_server(PUBLIC);
    sandbox.write("secret", &format!("{SECRET}\n"));
    sandbox.write("server.pem", &certificate);
    let settings = format!(
        "[network]\nallow = []
        [repositories.'./app'.network]\nallow = ['{GATEWAY}']\nallow_private = ['{GATEWAY}:{port}']
        [[repositories.'./app'.network.credentials]]
        host = 'localhost:{port}'\nscheme = 'Bearer'\nsecret_file = 'secret'\nca_file = 'server.pem'"
    );
    sandbox.write("settings.toml", &settings);
    let start = ["--config", "settings.toml", "vm", "start", "app", "--allow", &format!("{GATEWAY}:{port}")];
    let id = sandbox.rewarm(&start).ok().trim_end().to_owned();
    let python = |script: &str| {
        sandbox.rewarm(&["vm", "exec", &id, "--", "python3", "-c", script, GATEWAY, &port]).ok()
    };

    assert!(python(&format!("{NOISE}{HTTPS_CLIENT}")).contains(PUBLIC));
    assert_eq!(
        heads.recv().unwrap()[1..],
        ["Host: localhost".to_owned(), format!("Authorization: Bearer {SECRET}")]
    );
    let tokens = python(MEMORY_SEARCH);
    assert!(tokens.contains(PUBLIC) && !tokens.contains(SECRET), "{}", tokens.trim());

    // The next daemon has only the lease's record to go by.
    let pid = sandbox.json(&["status"])["pid"].as_u64().unwrap();
    signal(pid.try_into().unwrap(), nix::sys::signal::Signal::SIGKILL);
    sandbox.write("secret", "rotated");
    assert!(python(HTTPS_CLIENT).contains(PUBLIC));
    assert!(heads.recv().unwrap().contains(&"Authorization: Bearer rotated".to_owned()));

    sandbox.exec(&id, "sync; getent ahostsv4 unlisted.invalid").says(2, &["under this repository"]);
    let log = std::fs::read_to_string(sandbox.data("logs/daemon.log")).unwrap();
    assert!(
        log.lines().any(|line| line.contains(&id) && line.contains("denied a lookup of unlisted.invalid")),
        "{log}"
    );
    let mut search = sandbox.command("grep");
    Ran(search.args(["-rlF", SECRET]).args([sandbox.data("vms"), sandbox.data("logs")]).output().unwrap())
        .exits(1);
}

#[test]
fn a_vm_without_a_network_reaches_not_even_what_the_settings_open() {
    let sandbox = built();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    sandbox.write(sandbox.data("config.toml"), &format!("[network]\nallow_private = ['{GATEWAY}:{port}']\n"));
    sandbox
        .rewarm(&["run", "app", "--no-network", "--", "bash", "-c", &format!("</dev/tcp/{GATEWAY}/{port}")])
        .says(1, &["Connection refused", &format!("--allow {GATEWAY}:{port}")]);
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn a_bad_settings_file_is_named_with_its_line() {
    let sandbox = built();
    sandbox.write("settings.toml", "[network]\nallow_private = ['not a host']\n");
    sandbox
        .rewarm(&["--config", "settings.toml", "run", "app", "--", "true"])
        .says(125, &["settings.toml", "line 2"]);
}

mod engine {
    use super::*;

    #[test]
    fn the_host_is_denied_with_how_to_allow_it_and_then_carries_data_both_ways() {
        let sandbox = built();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port().to_string();
        let connect = || sandbox.rewarm(&["run", "app", "--", "python3", "-c", CLIENT, GATEWAY, &port]);
        connect().says(
            1,
            &["ConnectionRefusedError", &format!("{GATEWAY}:{port}"), "allow_private", "config.toml"],
        );

        let server = std::thread::spawn(move || {
            let (mut connection, mut bytes) = (listener.accept().unwrap().0, Vec::new());
            connection.read_to_end(&mut bytes).unwrap();
            bytes.reverse();
            connection.write_all(&bytes).and_then(|()| connection.shutdown(Shutdown::Write)).unwrap();
            bytes.len()
        });
        sandbox.write(
            sandbox.data("config.toml"),
            &format!("[network]\nallow_private = ['{GATEWAY}:{port}']\n"),
        );
        assert_eq!(connect().ok(), "True\n");
        assert_eq!(server.join().unwrap(), 2 << 20);
    }
}
