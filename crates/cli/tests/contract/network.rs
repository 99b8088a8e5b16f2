//! A guest's network, against servers that the test starts on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};

use crate::fixture::built;

/// Guests name the host's loopback by their gateway's address.
const GATEWAY: &str = "10.213.77.1";

const CLIENT: &str = r#"
import hashlib, socket, sys
connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
sent = b"".join(hashlib.sha256(bytes([n])).digest() * 256 for n in range(256))
connection.sendall(sent)
connection.shutdown(socket.SHUT_WR)
print(connection.makefile("rb").read() == sent[::-1])"#;

#[test]
fn the_host_is_denied_with_how_to_allow_it_and_then_carries_data_both_ways() {
    let sandbox = built();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let connect = || sandbox.rewarm(&["run", "app", "--", "python3", "-c", CLIENT, GATEWAY, &port]);
    connect()
        .says(1, &["ConnectionRefusedError", &format!("{GATEWAY}:{port}"), "allow_private", "config.toml"]);

    let server = std::thread::spawn(move || {
        let (mut connection, mut bytes) = (listener.accept().unwrap().0, Vec::new());
        connection.read_to_end(&mut bytes).unwrap();
        bytes.reverse();
        connection.write_all(&bytes).and_then(|()| connection.shutdown(Shutdown::Write)).unwrap();
        bytes.len()
    });
    sandbox.write(sandbox.data("config.toml"), &format!("[network]\nallow_private = ['{GATEWAY}:{port}']\n"));
    assert_eq!(connect().ok(), "True\n");
    assert_eq!(server.join().unwrap(), 2 << 20);
}

#[test]
fn a_bad_settings_file_is_named_with_its_line() {
    let sandbox = built();
    sandbox.write("settings.toml", "[network]\nallow_private = ['not a host']\n");
    sandbox
        .rewarm(&["--config", "settings.toml", "run", "app", "--", "true"])
        .says(125, &["settings.toml", "line 2"]);
}
