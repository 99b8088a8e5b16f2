//! TLS and HTTP for a test's two ends, and a network with a credential between them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rewarm_network::{Authority, Policy};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::guest::{Guest, GuestStream};
use crate::host::Host;

pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

/// A listener known as `localhost`, which is owed `Authorization: Bearer s3cret`.
pub(crate) struct Site {
    pub(crate) host: Host,
    pub(crate) guest: Guest,
    pub(crate) files: TempDir,
    /// The server's certificate, which is also the one authority that the host trusts.
    pub(crate) certificate: String,
    pub(crate) server: Arc<ServerConfig>,
}

impl Site {
    /// `settings` are added to the credential's.
    pub(crate) fn start(settings: Value) -> Self {
        let (host, link) = Host::start();
        let (certificate, server) = self_signed(&["localhost", "other.test"]);
        let mut site =
            Self { host, guest: Guest::new(link), files: TempDir::new().unwrap(), certificate, server };
        site.write("secret", "s3cret\n");
        site.write("bundle.pem", &site.certificate);
        site.host.restart(site.policy(settings));
        site
    }

    /// It comes from JSON, as that of a lease does.
    pub(crate) fn policy(&self, settings: Value) -> Policy {
        let path = |name| self.files.path().join(name);
        let host = format!("localhost:{}", self.host.port);
        let mut credential = json!({"host": host, "scheme": "Bearer", "secret_file": path("secret")});
        credential.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        let mut policy = serde_json::to_value(self.host.listener_only()).unwrap();
        policy["injection"] = json!({
            "credentials": [credential],
            "authority_file": path("authority.pem"),
            "ca_bundle": path("bundle.pem"),
        });
        serde_json::from_value(policy).unwrap()
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        std::fs::write(self.files.path().join(name), content).unwrap();
    }

    /// Serves the next connection over TLS.
    pub(crate) fn serve<T: Send + 'static>(
        &self,
        serve: impl FnOnce(&mut StreamOwned<ServerConnection, TcpStream>) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (listener, config) = (self.host.listener.try_clone().unwrap(), Arc::clone(&self.server));
        thread::spawn(move || {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config).unwrap(), listener.accept().unwrap().0);
            let result = serve(&mut stream);
            stream.conn.send_close_notify();
            // The other end may have gone first.
            let _ = stream.conn.write_tls(&mut stream.sock);
            result
        })
    }

    /// Answers each request on the next connection until it ends, or `count` have come, and returns their heads.
    pub(crate) fn record(&self, count: usize) -> JoinHandle<Vec<String>> {
        self.serve(move |stream| answer_all(stream, count))
    }

    /// Connects as a guest that trusts the host's authority alone.
    pub(crate) fn connect(&mut self) -> StreamOwned<ClientConnection, GuestStream<'_>> {
        let authority = Authority::open(&self.files.path().join("authority.pem")).unwrap();
        self.connect_to("localhost", authority.certificate())
    }

    pub(crate) fn connect_to(
        &mut self,
        name: &str,
        trusted: &str,
    ) -> StreamOwned<ClientConnection, GuestStream<'_>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(trusted.as_bytes()).unwrap()).unwrap();
        #[allow(deprecated, reason = "ring is the provider that the workspace builds")]
        let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        // Spreads the handshake's first message over several records.
        config.max_fragment_size = Some(100);
        let connection =
            ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap();
        StreamOwned::new(connection, GuestStream::connect(&mut self.guest, self.host.port))
    }
}

pub(crate) fn self_signed(names: &[&str]) -> (String, Arc<ServerConfig>) {
    let made = rcgen::generate_simple_self_signed(Vec::from_iter(names.iter().map(|&name| name.to_owned())))
        .unwrap();
    #[allow(deprecated, reason = "ring is the provider that the workspace builds")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], made.signing_key.into()).unwrap();
    (made.cert.pem(), Arc::new(config))
}

/// Reads up to and with `end`. `None` if the stream ends or fails first.
pub(crate) fn read_until(stream: &mut impl Read, end: &str) -> Option<String> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        let mut byte = [0];
        stream.read_exact(&mut byte).ok()?;
        bytes.extend(byte);
    }
    Some(String::from_utf8(bytes).unwrap())
}

pub(crate) fn read_head(stream: &mut impl Read) -> Option<String> {
    read_until(stream, "\r\n\r\n")
}

pub(crate) fn send(stream: &mut impl Write, bytes: impl AsRef<[u8]>) {
    stream.write_all(bytes.as_ref()).and_then(|()| stream.flush()).unwrap();
}

/// Sends a request's first lines, and returns the status of the answer.
pub(crate) fn ask(stream: &mut (impl Read + Write), lines: &str) -> u16 {
    send(stream, format!("{}\r\n\r\n", lines.replace('\n', "\r\n")));
    read_head(stream).unwrap()[9..12].parse().unwrap()
}

pub(crate) fn answer_all(stream: &mut (impl Read + Write), count: usize) -> Vec<String> {
    let answer = || read_head(stream).inspect(|_| send(stream, OK));
    std::iter::from_fn(answer).take(count).collect()
}

pub(crate) fn values<'a>(head: &'a str, name: &str) -> Vec<&'a str> {
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.filter(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value).collect()
}
