//! The API over TCP, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::socket::{setsockopt, sockopt};
use rewarm_api::Code;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::io::InspectReader;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::finishing_body;
use super::gate::Arrival;
use crate::state::State;
use crate::{Error, Result, preview};

/// More wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 8192;
/// How long a client may leave what it was sent unread or unacknowledged.
const STALL_LIMIT_MS: u32 = 10 * 60 * 1000;

/// Where to serve the API, beside the daemon's socket.
#[derive(Clone, Debug)]
pub struct Listen {
    /// A host and a port. Port 0 is any that is free.
    pub address: String,
    /// PEM files with the certificate's chain and with its key.
    pub tls: Option<(PathBuf, PathBuf)>,
}

pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    pub(crate) url: url::Url,
}

impl Listener {
    pub(crate) async fn bind(Listen { address, tls }: &Listen) -> Result<Self> {
        let unusable = |error: std::io::Error| {
            Error::new(Code::BadConfig, format!("cannot listen on {address}: {error}"))
        };
        let tls = tls.as_ref().map(|(chain, key)| acceptor(chain, key)).transpose()?;
        let socket = TcpListener::bind(address).await.map_err(unusable)?;
        let bound = socket.local_addr().map_err(unusable)?;
        if tls.is_none() && !bound.ip().is_loopback() {
            tracing::warn!(
                "tokens will cross the network unencrypted; pass --tls-cert, or put a proxy with TLS in front"
            );
        }
        let url = format!("{}://{bound}", if tls.is_some() { "https" } else { "http" });
        Ok(Self { socket, tls, url: url.parse().map_err(|error| unusable(std::io::Error::other(error)))? })
    }

    /// Until the daemon stops. Each connection is a task in `connections`.
    pub(crate) async fn serve(self, state: Arc<State>, router: Router, connections: TaskTracker) {
        accept_each(&state, self.socket, |accepted, place| {
            connections.spawn(receive(Arc::clone(&state), router.clone(), self.tls.clone(), accepted, place));
        })
        .await;
    }
}

/// Until the daemon stops. A connection counts against the limit while its place lives.
pub(crate) async fn accept_each(
    state: &State,
    socket: TcpListener,
    take: impl Fn((TcpStream, SocketAddr), OwnedSemaphorePermit),
) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept = async {
        while let Ok(place) = Arc::clone(&room).acquire_owned().await {
            match socket.accept().await {
                Ok(accepted) => take(accepted, place),
                // Such as a lack of descriptors, which passes.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    state.stopping.run_until_cancelled(accept).await;
}

async fn receive(
    state: Arc<State>,
    router: Router,
    tls: Option<TlsAcceptor>,
    (stream, address): (TcpStream, SocketAddr),
    place: OwnedSemaphorePermit,
) {
    let patience = state.patience();
    let stopping = state.stopping.clone();
    _ = stream.set_nodelay(true);
    _ = setsockopt(&stream, sockopt::TcpUserTimeout, &STALL_LIMIT_MS);
    _ = setsockopt(&stream, sockopt::KeepAlive, &true).and(setsockopt(&stream, sockopt::TcpKeepIdle, &60));
    // The place goes with the stream, which outlives this task if it becomes a WebSocket.
    let stream = InspectReader::new(stream, move |_: &[u8]| _ = &place);
    let stream = match tls {
        None => Either::Left(stream),
        Some(tls) => {
            match stopping.run_until_cancelled(tokio::time::timeout(patience, tls.accept(stream))).await {
                Some(Ok(Ok(stream))) => Either::Right(stream),
                _ => return,
            }
        }
    };
    converse(state, router, stream, move |request| {
        _ = request.extensions_mut().insert(Arrival::Tcp(address))
    })
    .await;
}

/// Serves one connection. `mark` says of each request how it arrived.
pub(crate) async fn converse(
    state: Arc<State>,
    router: Router,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    mark: impl Fn(&mut Request),
) {
    let patience = state.patience();
    let stopping = state.stopping.clone();
    let service = hyper::service::service_fn(move |request: hyper::Request<Incoming>| {
        let state = Arc::clone(&state);
        let router = router.clone();
        let mut request = request.map(Body::new);
        mark(&mut request);
        let serve = async move |request| match preview::addressee(&request) {
            Some(addressee) => preview::serve(state, addressee, request).await,
            None => {
                let Ok(response) = router.oneshot(request).await;
                state.metrics.count_request(response.status());
                response
            }
        };
        finishing_body(request, serve).map(Ok::<_, Infallible>)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}

fn acceptor(chain_file: &Path, key_file: &Path) -> Result<TlsAcceptor> {
    let unusable = |what: &str, path: &Path, cause: &dyn std::fmt::Display| {
        Error::new(Code::BadConfig, format!("cannot use the {what} in {}: {cause}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unusable("certificate", chain_file, &error))?;
    let key =
        PrivateKeyDer::from_pem_file(key_file).map_err(|error| unusable("private key", key_file, &error))?;
    let config = rustls::ServerConfig::builder_with_provider(rewarm_api::crypto())
        .with_safe_default_protocol_versions();
    let config = config.and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| unusable("certificate", chain_file, &error))?).into())
}
