//! `vm forward`.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Child;

use nix::sys::signal::Signal;

use crate::fixture::built;
use crate::sandbox::{Ran, Sandbox, eventually, signal};

/// Port 7004 answers only after the end of its input. Port 7006 ends its output first, and then listens.
const SERVERS: &str = r#"
import socket, threading
def speak_first(server):
    peer, _ = server.accept()
    peer.sendall(b"hello")
    peer.shutdown(socket.SHUT_WR)
    print(peer.makefile().read(), flush=True)
four, six = socket.create_server(("127.0.0.1", 7004)), socket.create_server(("::1", 7006), family=socket.AF_INET6)
threading.Thread(target=speak_first, args=[six]).start()
print("ready", flush=True)
while True:
    with four.accept()[0] as peer:
        peer.sendall(peer.makefile("rb").read())"#;

/// Ends the forwarder even if its test fails.
struct Forwarder(Option<Child>, String);

impl Forwarder {
    fn new(sandbox: &Sandbox, id: &str, port: u16) -> Self {
        let mut child = sandbox.rewarm_command(&["vm", "forward", id, &format!("0:{port}")]).spawn().unwrap();
        let address = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        Self(Some(child), address)
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.1).unwrap()
    }

    fn stop(mut self) -> Ran {
        let child = self.0.take().unwrap();
        signal(child.id(), Signal::SIGINT);
        Ran(child.wait_with_output().unwrap())
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn rest(mut connection: &TcpStream) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    connection.read_to_end(&mut bytes).map(|_| bytes)
}

#[test]
fn loopback_ports_take_many_connections_and_each_half_closes_on_its_own() {
    let sandbox = built();
    let id = &sandbox.start();
    let servers = sandbox.rewarm(&["vm", "exec", id, "-d", "--", "python3", "-c", SERVERS]).ok();
    let servers = servers.trim_end();
    eventually("the servers listen", || sandbox.ps(id, servers)["output_bytes"] != 0);

    let four = Forwarder::new(&sandbox, id, 7004);
    let message = |index: u8| vec![index; if index == 0 { 1_000_000 } else { index.into() }];
    let connections: Vec<_> = (0..50).map(|index| (index, four.connect())).collect();
    std::thread::scope(|scope| {
        for (index, mut connection) in connections {
            scope.spawn(move || {
                connection
                    .write_all(&message(index))
                    .and_then(|()| connection.shutdown(Shutdown::Write))
                    .unwrap();
                assert!(rest(&connection).unwrap() == message(index), "connection {index}");
            });
        }
    });
    let taken = format!("{}:7004", four.1.rsplit(':').next().unwrap());
    sandbox.rewarm(&["vm", "forward", id, &taken]).says(1, &["cannot listen", "0:7004"]);
    assert_eq!(four.stop().exits(0).1, "");

    let six = Forwarder::new(&sandbox, id, 7006);
    let mut connection = six.connect();
    assert_eq!(rest(&connection).unwrap(), b"hello");
    connection.write_all(b"still heard").unwrap();
    drop(connection);
    eventually("the server has heard", || {
        sandbox.ps(id, servers)["output_bytes"] == "ready\nstill heard\n".len()
    });

    let closed = Forwarder::new(&sandbox, id, 7);
    assert_eq!(rest(&closed.connect()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    let mut closed = closed;
    let complaint = BufReader::new(closed.0.as_mut().unwrap().stderr.take().unwrap()).lines().next();
    assert!(complaint.unwrap().unwrap().contains("nothing listens on port 7"));
    sandbox.rewarm(&["vm", "forward", id, "0"]).says(2, &["from 1 to 65535"]);
    sandbox.rewarm(&["vm", "forward", "vm000000000000", "0:80"]).says(1, &["there is no VM"]);
}
