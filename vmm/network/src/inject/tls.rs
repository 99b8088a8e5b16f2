//! TLS on both sides of an intercepted connection.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rewarm_types::HostName;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Authority;
use crate::SettingError;

const HTTP_1_1: &[u8] = b"http/1.1";

/// What stands in for one host, and what reaches the real one.
#[derive(Clone)]
pub(super) struct Ends {
    pub(super) guest: TlsAcceptor,
    pub(super) server: TlsConnector,
}

impl Ends {
    /// Blocks to read the files. Without `ca_file`, the system's authorities vouch for the server.
    pub(super) fn new(name: &HostName, authority_file: &Path, ca_file: Option<&Path>) -> io::Result<Self> {
        let authority = Authority::open(authority_file).map_err(|cause| unusable(authority_file, cause))?;
        let (certificate, key) = authority.issue(name).map_err(io::Error::other)?;
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut guest = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate], key))
            .map_err(io::Error::other)?;
        guest.alpn_protocols = vec![HTTP_1_1.to_vec()];

        let mut server = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots(ca_file)?)
            .with_no_client_auth();
        server.alpn_protocols = vec![HTTP_1_1.to_vec()];
        Ok(Self { guest: Arc::new(guest).into(), server: Arc::new(server).into() })
    }
}

fn roots(ca_file: Option<&Path>) -> io::Result<RootCertStore> {
    let found = match ca_file {
        Some(path) => rustls_native_certs::load_certs_from_paths(Some(path), None),
        None => rustls_native_certs::load_native_certs(),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    match ca_file {
        Some(path) if roots.is_empty() => {
            let cause = found.errors.into_iter().next().map(io::Error::other);
            Err(unusable(path, cause.unwrap_or_else(|| io::Error::other("it holds no certificate in PEM"))))
        }
        _ => Ok(roots),
    }
}

fn unusable(path: &Path, cause: io::Error) -> io::Error {
    io::Error::other(SettingError::File { path: path.to_owned(), cause })
}
