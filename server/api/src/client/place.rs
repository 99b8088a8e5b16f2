//! Where a daemon is, and getting a connection to it.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Host, Url};

use crate::{Code, Failure, socket};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);

pub(super) trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

#[derive(Clone, Debug)]
pub(super) enum Place {
    Local { data_dir: PathBuf, build: String },
    Remote { url: Url, bearer: HeaderValue, tls: Option<Arc<rustls::ClientConfig>> },
}

impl Place {
    pub(super) fn remote(address: &str, token: &str) -> Result<Self, Failure> {
        let is_usable =
            |url: &Url| ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@');
        let url = address.parse().ok().filter(is_usable);
        let url = url.ok_or_else(|| {
            Failure::new(Code::BadRequest, "a server's address is http://HOST:PORT or https://HOST:PORT")
        })?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Failure::new(Code::BadRequest, "a token is one word of ASCII"))?;
        bearer.set_sensitive(true);
        let tls = || {
            let builder = rustls::ClientConfig::builder_with_provider(crate::crypto())
                .with_safe_default_protocol_versions()?;
            builder.with_platform_verifier().map(|builder| Arc::new(builder.with_no_client_auth()))
        };
        let tls = (url.scheme() == "https")
            .then(tls)
            .transpose()
            .map_err(|error| Failure::new(Code::Internal, error))?;
        Ok(Self::Remote { url, bearer, tls })
    }

    /// The host, the path that routes are under, and the header that says who calls.
    pub(super) fn addressing(&self) -> Result<(&str, &str, (HeaderName, HeaderValue)), Failure> {
        Ok(match self {
            Self::Local { build, .. } => (
                "daemon",
                "",
                (HeaderName::from_static(socket::BUILD_HEADER), build.parse().map_err(Failure::malformed)?),
            ),
            Self::Remote { url, bearer, .. } => {
                (url.authority(), url.path().trim_end_matches('/'), (AUTHORIZATION, bearer.clone()))
            }
        })
    }

    pub(super) async fn connect(&self) -> Result<Box<dyn Wire>, Failure> {
        match self {
            Self::Local { data_dir, .. } => match socket::connect(data_dir).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) => Err(match error.kind() {
                    // A reset comes from a daemon that died before it accepted the connection.
                    ErrorKind::NotFound
                    | ErrorKind::ConnectionRefused
                    | ErrorKind::ConnectionReset
                    | ErrorKind::WouldBlock => self.silent(error),
                    _ => {
                        Failure::new(Code::Internal, format!("{}: {error}", socket::path(data_dir).display()))
                    }
                }),
            },
            Self::Remote { url, tls, .. } => {
                let dialled = tokio::time::timeout(CONNECT_LIMIT, dial(url, tls.clone())).await;
                dialled.unwrap_or_else(|elapsed| Err(elapsed.into())).map_err(|error| self.silent(error))
            }
        }
    }

    pub(super) fn silent(&self, cause: impl std::fmt::Display) -> Failure {
        match self {
            Self::Local { .. } => Failure::new(Code::NoDaemon, format!("no daemon answers: {cause}")),
            Self::Remote { url, .. } => {
                Failure::new(Code::Unreachable, format!("cannot reach {url}: {cause}"))
            }
        }
    }
}

async fn dial(url: &Url, tls: Option<Arc<rustls::ClientConfig>>) -> io::Result<Box<dyn Wire>> {
    let host = match url.host().ok_or(ErrorKind::InvalidInput)? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    let stream = TcpStream::connect((&*host, url.port_or_known_default().unwrap_or_default())).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return Ok(Box::new(stream)) };
    let name = ServerName::try_from(host).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(tls).connect(name, stream).await?))
}
