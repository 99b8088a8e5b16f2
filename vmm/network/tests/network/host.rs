//! The host's side of a test: the network under test and a server behind it.

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rewarm_network::{GATEWAY_ADDRESS, Level, Network, Policy};
use tokio::runtime::{Builder, Runtime};

/// Turns a hang into a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Host {
    pub(crate) network: Option<Network>,
    pub(crate) listener: TcpListener,
    pub(crate) port: u16,
    pub(crate) runtime: Runtime,
    link: UnixDatagram,
}

impl Host {
    /// Starts a network that lets the guest reach the listener and nothing else. Returns the guest's end too.
    pub(crate) fn start() -> (Self, UnixDatagram) {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&listener).listen(1024).unwrap();
        // Bounds `accept`, and the reads of the sockets that it returns.
        socket2::SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let (link, guest_link) = UnixDatagram::pair().unwrap();
        let mut host = Self { network: None, listener, port, runtime, link };
        host.restart(host.listener_only());
        (host, guest_link)
    }

    pub(crate) fn listener_only(&self) -> Policy {
        let listed = vec![format!("{GATEWAY_ADDRESS}:{}", self.port).parse().unwrap()];
        Policy { allow_private: listed.clone(), ..Policy::default() }.narrowed(Level::Daemon, Some(listed))
    }

    /// Attaches a new network to the same socket.
    pub(crate) fn restart(&mut self, policy: Policy) {
        self.network = None;
        let _inside = self.runtime.enter();
        self.network =
            Some(Network::start(self.link.try_clone().unwrap(), policy, "test-vm".into()).unwrap());
    }

    pub(crate) fn accept(&self) -> TcpStream {
        self.listener.accept().unwrap().0
    }

    /// Whether nothing has dialled the listener.
    pub(crate) fn is_undialled(&self) -> bool {
        self.listener.set_nonblocking(true).unwrap();
        let accepted = self.listener.accept();
        self.listener.set_nonblocking(false).unwrap();
        accepted.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }

    #[track_caller]
    pub(crate) fn assert_denied(&self, text: &str) {
        assert!(self.denials().iter().any(|denial| denial.contains(text)), "{:?}", self.denials());
    }

    #[track_caller]
    pub(crate) fn assert_failed(&self, cause: &str) {
        let failures = self.network.as_ref().unwrap().take_failures();
        let start = format!("a connection to 10.213.77.1:{} failed: {cause}", self.port);
        assert!(matches!(&failures[..], [failure] if failure.starts_with(&start)), "{failures:?}");
    }

    pub(crate) fn denials(&self) -> Vec<String> {
        self.network.as_ref().unwrap().denials().iter().map(ToString::to_string).collect()
    }
}

pub(crate) fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}
