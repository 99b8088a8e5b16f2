//! Connections between hosts: TLS in which each side shows the certificate that its row in the database has.
//!
//! A daemon makes its key when it starts and never stores it, so a copy of the database opens nothing.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue};
use nix::sys::socket::{setsockopt, sockopt};
use rewarm_api::Code;
use rewarm_machine::lock;
use rewarm_records::Peer;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, SignatureScheme};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::task::TaskTracker;

use crate::http::gate::Arrival;
use crate::http::{self, header};
use crate::state::State;
use crate::{Error, Result};

const NAME: &str = "rewarm-host";
/// How many hosts have passed a request on, and `socket` or the address that it came from.
const HEADER: &str = "rewarm-relayed";
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(3);
const SILENCE_LIMIT_S: u32 = 5;

pub(crate) type Wire = tokio_rustls::client::TlsStream<TcpStream>;

/// Marks a request that a peer has passed on, with how many have.
#[derive(Clone, Copy)]
pub(crate) struct Relayed(pub(super) u8);

pub(crate) struct Peers {
    pub(super) address: SocketAddr,
    pub(super) certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
    listener: Mutex<Option<TcpListener>>,
}

impl Peers {
    pub(super) async fn bind(mut address: SocketAddr, database: (&str, u16)) -> Result<Self> {
        if address.ip().is_unspecified() {
            address.set_ip(facing(database).await);
        }
        let unusable = |error: std::io::Error| {
            Error::new(Code::BadConfig, format!("cannot listen for the fleet on {address}: {error}"))
        };
        let listener = TcpListener::bind(address).await.map_err(unusable)?;
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()])
            .map_err(|error| Error::new(Code::Internal, error))?;
        Ok(Self {
            address: listener.local_addr().map_err(unusable)?,
            certificate: made.cert.into(),
            key: made.signing_key.into(),
            listener: Mutex::new(Some(listener)),
        })
    }

    /// Nothing has been sent if this fails.
    pub(super) async fn dial(&self, Peer { id, report, .. }: &Peer) -> Result<Wire> {
        let connect = async {
            let mut trusted = rustls::RootCertStore::empty();
            trusted.add(hex::decode(&report.certificate)?.into())?;
            let config = rustls::ClientConfig::builder_with_provider(rewarm_api::crypto())
                .with_protocol_versions(&[&rustls::version::TLS13])?
                .with_root_certificates(trusted)
                .with_client_auth_cert(vec![self.certificate.clone()], self.key.clone_key())?;
            let stream = watched(TcpStream::connect(&report.address).await?);
            let wire =
                TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(NAME)?, stream).await?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(wire)
        };
        let connected =
            tokio::time::timeout(HANDSHAKE_LIMIT, connect).await.unwrap_or_else(|late| Err(late.into()));
        connected.map_err(|cause| {
            Error::new(Code::Moving, format!("{id} does not answer at {}: {cause}", report.address))
        })
    }

    fn acceptor(&self) -> Result<TlsAcceptor, rustls::Error> {
        let provider = rewarm_api::crypto();
        let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?;
        let config = config
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![self.certificate.clone()], self.key.clone_key())?;
        Ok(Arc::new(config).into())
    }
}

/// The address of this host that leads to `server`. Connecting a datagram socket sends nothing.
async fn facing(server: (&str, u16)) -> IpAddr {
    for target in
        tokio::net::lookup_host((server.0.trim_matches(['[', ']']), server.1)).await.into_iter().flatten()
    {
        let any: IpAddr = if target.is_ipv4() { [0_u8; 4].into() } else { [0_u16; 8].into() };
        if let Ok(socket) = UdpSocket::bind((any, 0)).await
            && socket.connect(target).await.is_ok()
            && let Ok(own) = socket.local_addr()
        {
            return own.ip();
        }
    }
    // The server is on a Unix socket.
    [127, 0, 0, 1].into()
}

/// A stream to a host that has gone silent ends, so that its client can ask again.
fn watched(stream: TcpStream) -> TcpStream {
    _ = stream.set_nodelay(true);
    _ = setsockopt(&stream, sockopt::KeepAlive, &true)
        .and(setsockopt(&stream, sockopt::TcpKeepIdle, &SILENCE_LIMIT_S))
        .and(setsockopt(&stream, sockopt::TcpKeepInterval, &SILENCE_LIMIT_S))
        .and(setsockopt(&stream, sockopt::TcpKeepCount, &2));
    stream
}

/// Says in `headers` how the request that a peer is about to get came here.
pub(super) fn mark(headers: &mut HeaderMap, arrival: Arrival, Relayed(hops): Relayed) {
    let origin = match arrival {
        Arrival::Socket => "socket".to_owned(),
        Arrival::Tcp(address) => address.to_string(),
    };
    // No daemon gives way to another host's client.
    headers.remove(rewarm_api::socket::BUILD_HEADER);
    headers.insert(HEADER, HeaderValue::try_from(format!("{} {origin}", hops + 1)).expect("it is ASCII"));
}

/// A request with no mark gets no arrival, and so is refused.
fn unmark(request: &mut Request) {
    let read = |mark: &str| {
        let (hops, origin) = mark.split_once(' ')?;
        let arrival = if origin == "socket" { Arrival::Socket } else { Arrival::Tcp(origin.parse().ok()?) };
        Some((arrival, Relayed(hops.parse().ok()?)))
    };
    if let Some((arrival, relayed)) = header(request.headers(), HEADER).and_then(read) {
        request.extensions_mut().insert(arrival);
        request.extensions_mut().insert(relayed);
    }
    request.headers_mut().remove(HEADER);
}

/// Serves peers until the daemon stops. Each connection is a task in `connections`.
pub(super) async fn serve(state: Arc<State>, router: Router, connections: TaskTracker) -> Result<()> {
    let peers = &state.peering()?.peers;
    let acceptor = peers.acceptor().map_err(|error| Error::new(Code::Internal, error))?;
    let Some(listener) = lock(&peers.listener).take() else { return Ok(()) };
    http::accept_each(&state, listener, |(stream, _), place| {
        let state = Arc::clone(&state);
        let router = router.clone();
        let acceptor = acceptor.clone();
        connections.spawn(async move {
            let stream =
                tokio::time::timeout(HANDSHAKE_LIMIT, acceptor.accept(watched(stream))).await.ok()?.ok()?;
            let certificate = hex::encode(stream.get_ref().1.peer_certificates()?.first()?);
            state.records.knows_certificate(&certificate).await.ok()?.then_some(())?;
            drop(place);
            http::converse(state, router, stream, unmark).await;
            Some(())
        });
    })
    .await;
    Ok(())
}

/// Checks that a client has the key of its certificate. Whose that is, the database says after the handshake.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

type Signed = Result<HandshakeSignatureValid, rustls::Error>;

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls12_signature(message, certificate, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        verify_tls13_signature(message, certificate, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
