//! Adds credentials to a guest's requests, so that the guest never holds them.
//!
//! A request gets one only if all of these name the operator's host: the host's own lookup of the address that
//! was dialled, the guest's TLS handshake, the server's verified certificate, and the request itself.

mod authority;
mod exchange;
mod request;
mod tls;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::HeaderMap;
use rewarm_types::HostName;
use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use tokio::sync::Mutex;

use crate::blocking::Threads;
use crate::policy::{Credential, Denial, DenialLog, Policy};
use crate::stream::Stream;
pub use authority::Authority;
use tls::Ends;

/// The most that a guest may send before it has said whom it wants: a TLS record and its header.
pub(crate) const MAX_OPENING_BYTES: usize = 16 * 1024 + 5;
const TLS_HANDSHAKE_RECORD: u8 = 22;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a VM's intercepted connections share.
pub(crate) struct Injector {
    policy: Arc<Policy>,
    denials: DenialLog,
    threads: Threads,
    /// Made on first use. Only a credential's host and port get in.
    ends: Mutex<HashMap<(HostName, u16), Ends>>,
}

/// The hosts with a credential that are at one connection's address.
#[derive(Clone)]
pub(crate) struct Candidates {
    injector: Arc<Injector>,
    hosts: Vec<HostName>,
    port: u16,
}

/// What a connection's first bytes show.
pub(crate) enum Verdict {
    Undecided,
    /// It is for another site at the same address, or in another protocol, and is left alone.
    Pass,
    Intercept(Interception),
}

/// A connection whose requests are read.
pub(crate) struct Interception {
    injector: Arc<Injector>,
    /// Never empty. Under TLS it is the one host that the handshake named.
    hosts: Vec<HostName>,
    port: u16,
    plain_http: bool,
}

impl Injector {
    pub(crate) fn new(policy: Arc<Policy>, denials: DenialLog, threads: Threads) -> Arc<Self> {
        Arc::new(Self { policy, denials, threads, ends: Mutex::default() })
    }

    pub(crate) fn candidates(self: &Arc<Self>, hosts: Vec<HostName>, port: u16) -> Option<Candidates> {
        (!hosts.is_empty()).then(|| Candidates { injector: Arc::clone(self), hosts, port })
    }

    /// The latest first.
    fn credentials(&self, host: &HostName, port: u16, plain_http: bool) -> impl Iterator<Item = &Credential> {
        let all = self.policy.injection.credentials.iter().rev();
        all.filter(move |credential| credential.is_for(host, port, plain_http))
    }

    async fn ends(&self, host: &HostName, port: u16) -> io::Result<Ends> {
        let (mut made, key) = (self.ends.lock().await, (host.clone(), port));
        if let Some(ends) = made.get(&key) {
            return Ok(ends.clone());
        }
        let injection = &self.policy.injection;
        let own_file = self.credentials(host, port, false).find_map(|credential| credential.ca_file.clone());
        let ca_file = own_file.or_else(|| injection.ca_bundle.clone());
        let (host, authority_file) = (host.clone(), injection.authority_file.clone());
        let ends = self.threads.run(move || Ends::new(&host, &authority_file, ca_file.as_deref())).await?;
        made.insert(key, ends.clone());
        Ok(ends)
    }
}

impl Candidates {
    pub(crate) fn judge(&self, opening: &[u8]) -> Verdict {
        let Some(&first_byte) = opening.first() else { return Verdict::Undecided };
        let plain_http = first_byte != TLS_HANDSHAKE_RECORD;
        let wanted = match plain_http {
            true => None,
            false => match server_name(opening) {
                Some(name) => name,
                None => return Verdict::Undecided,
            },
        };
        let hosts: Vec<_> = (self.hosts.iter())
            .filter(|&host| plain_http || wanted.as_ref() == Some(host))
            .filter(|host| self.injector.credentials(host, self.port, plain_http).next().is_some())
            .cloned()
            .collect();
        if hosts.is_empty() {
            return Verdict::Pass;
        }
        Verdict::Intercept(Interception {
            injector: Arc::clone(&self.injector),
            hosts,
            port: self.port,
            plain_http,
        })
    }
}

/// The name that a TLS handshake asks for, if it is well formed and has one. `None` until that can be told.
fn server_name(mut opening: &[u8]) -> Option<Option<HostName>> {
    let mut acceptor = Acceptor::default();
    while !opening.is_empty() {
        match acceptor.read_tls(&mut opening).map(|_| acceptor.accept()) {
            Ok(Ok(Some(accepted))) => {
                return Some(accepted.client_hello().server_name().and_then(HostName::parse));
            }
            Ok(Ok(None)) => {}
            Ok(Err(_)) | Err(_) => return Some(None),
        }
    }
    None
}

impl Interception {
    /// Stands between `guest` and `server` until either is done.
    pub(crate) async fn run(self, guest: Box<dyn Stream>, server: Box<dyn Stream>) {
        let served = async {
            match self.plain_http {
                true => exchange::serve(&self, guest, server).await.map_err(io::Error::other),
                false => self.serve_tls(guest, server).await,
            }
        };
        if let Err(error) = served.await {
            tracing::debug!(host = %self.hosts[0], %error, "an intercepted connection failed");
        }
    }

    async fn serve_tls(&self, guest: Box<dyn Stream>, server: Box<dyn Stream>) -> io::Result<()> {
        let host = &self.hosts[0];
        let ends = self.injector.ends(host, self.port).await.inspect_err(|error| self.deny(host, error))?;
        let connect = async {
            let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
            tokio::time::timeout(HANDSHAKE_TIMEOUT, ends.server.connect(name, server)).await?
        };
        let accept = async {
            ends.guest.accept(guest).await.inspect_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData {
                    self.deny(
                        host,
                        "TLS with the guest failed; its program must trust the system's authorities",
                    );
                }
            })
        };
        let (guest, server) = tokio::try_join!(accept, async { Ok(connect.await) })?;
        let served = match server {
            Ok(server) => exchange::serve(self, Box::new(guest), Box::new(server)).await,
            Err(error) => {
                let why = format!("TLS with the server failed: {error}");
                self.deny(host, why.replace(char::is_control, " "));
                exchange::fail(Box::new(guest), &why).await
            }
        };
        served.map_err(io::Error::other)
    }

    /// Reads the headers that `host` is owed.
    async fn headers(&self, host: &HostName) -> io::Result<HeaderMap> {
        let credentials: Vec<_> =
            self.injector.credentials(host, self.port, self.plain_http).cloned().collect();
        let read = move || {
            let mut headers = HeaderMap::new();
            for credential in credentials {
                if !headers.contains_key(credential.header_name()?) {
                    headers.extend([credential.read_header()?]);
                }
            }
            Ok::<_, crate::SettingError>(headers)
        };
        self.injector.threads.run(move || read().map_err(io::Error::other)).await
    }

    fn deny(&self, host: &HostName, why: impl std::fmt::Display) {
        self.injector.denials.record(Denial::request(host, self.port, why));
    }
}
