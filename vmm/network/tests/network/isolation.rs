//! What one VM can do to another.

use std::io::Read;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rewarm_network::{ForwardListener, Network, Policy};

use crate::guest::{End, Guest};
use crate::host::{Host, random_bytes};
use crate::segments::damaged_frame;
use crate::wire::syn;

#[test]
fn a_forwarded_port_is_closed_even_if_listed_and_opens_when_the_forward_ends() {
    let (mut host, link) = Host::start();
    let mut guest = Guest::new(link);
    let forward = host.runtime.block_on(async { ForwardListener::bind(([127, 0, 0, 1], 0).into()) }).unwrap();
    let address = forward.local_addr().unwrap();
    host.port = address.port();
    host.restart(host.listener_only());

    let handle = guest.dial(host.port);
    assert_eq!(guest.receive_all(handle), (Vec::new(), End::Reset));
    host.assert_denied("the port is forwarded to a VM");
    // The first connection that it has seen is the host's.
    let client = std::net::TcpStream::connect(address).unwrap();
    assert_eq!(host.runtime.block_on(forward.accept()).unwrap().1, client.local_addr().unwrap());

    drop(forward);
    host.listener = std::net::TcpListener::bind(address).unwrap();
    guest.connect(host.port);
    assert!(!host.is_undialled());
}

#[test]
fn a_flood_of_malformed_frames_does_not_stop_a_vm_on_the_same_thread() {
    let (host, link) = Host::start();
    let mut guest = Guest::new(link);
    let (link, flooder) = UnixDatagram::pair().unwrap();
    let _network =
        host.runtime.block_on(async { Network::start(link, Policy::offline(), "flooder".into()) }).unwrap();
    flooder.set_nonblocking(true).unwrap();
    let (is_done, frames) = (AtomicBool::new(false), AtomicUsize::new(0));
    let (sent, port) = (random_bytes(6, 4 << 20), host.port);

    let handle = guest.connect(port);
    let mut server = host.accept();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = StdRng::seed_from_u64(6);
            while !is_done.load(Ordering::SeqCst) {
                let accepted = flooder.send(&damaged_frame(&mut random, syn(1, port))).is_ok();
                frames.fetch_add(accepted.into(), Ordering::SeqCst);
                let _ = flooder.recv(&mut []);
            }
        });
        let transfer = scope.spawn(|| {
            // More than the link holds, so the flooder's stack is at work.
            guest.run_until(|_| frames.load(Ordering::SeqCst) > 5000);
            guest.send_all(handle, &sent);
        });
        let mut received = Vec::new();
        let read = server.read_to_end(&mut received);
        is_done.store(true, Ordering::SeqCst);
        assert!(read.is_ok() && received == sent && transfer.join().is_ok());
    });
}
