//! Opens a connection that the policy has allowed, directly or through the proxy.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use rewarm_types::HostName;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use crate::blocking::Threads;
use crate::forward::is_forwarded;
use crate::inject::{Candidates, Injector};
use crate::policy::{Denial, DenialLog, Policy, Proxy, Reason, Route};
use crate::stream::{Stream, Tunnel};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The guest's own keep-alive probes end at the gateway, so the host has to notice a dead server.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);

/// An allowed connection that is being opened.
pub(crate) type Dial = Pin<Box<dyn Future<Output = io::Result<Server>> + Send>>;

/// The far end of a guest's connection.
pub(crate) struct Server {
    pub(crate) stream: Box<dyn Stream>,
    /// The hosts with a credential that are at its address.
    pub(crate) candidates: Option<Candidates>,
}

pub(crate) struct Dialler {
    policy: Arc<Policy>,
    denials: DenialLog,
    threads: Threads,
    injector: Arc<Injector>,
}

impl Dialler {
    pub(crate) fn new(policy: Arc<Policy>, denials: DenialLog) -> Arc<Self> {
        let threads = Threads::new();
        let injector = Injector::new(Arc::clone(&policy), denials.clone(), threads.clone());
        Arc::new(Self { policy, denials, threads, injector })
    }

    pub(crate) fn dial(self: &Arc<Self>, route: Route) -> Dial {
        let dialler = Arc::clone(self);
        let too_slow =
            |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {CONNECT_TIMEOUT:?}"));
        Box::pin(async move {
            tokio::time::timeout(CONNECT_TIMEOUT, dialler.open(&route)).await.map_err(too_slow)?
        })
    }

    async fn open(&self, route: &Route) -> io::Result<Server> {
        self.refuse_the_proxy_itself(route).await?;
        self.refuse_a_forwarded_port(route)?;
        let hosts = self.confirm_credential_hosts(route).await;
        let stream: Box<dyn Stream> = match self.policy.proxy.as_ref().zip(route.tunnel_to.as_ref()) {
            Some((proxy, target)) => Box::new(self.tunnel(proxy, target).await.map_err(|error| {
                self.deny(route, Reason::Other(format!("the proxy {} did not open it: {error}", proxy.url)))
            })?),
            None => Box::new(connect(&[route.address.into()]).await?),
        };
        // The port may have been forwarded in the meantime.
        self.refuse_a_forwarded_port(route)?;
        Ok(Server { stream, candidates: self.injector.candidates(hosts, route.address.port()) })
    }

    /// A guest that could talk to the proxy could ask it for what the policy denies.
    async fn refuse_the_proxy_itself(&self, route: &Route) -> io::Result<()> {
        if let Some(Proxy { url, .. }) = &self.policy.proxy
            && url.port() == route.address.port()
            && (route.is_on_host && url.is_loopback()
                || self.resolve(url.host(), url.port()).await?.contains(&route.address.into()))
        {
            return Err(self.deny(route, Reason::IsProxy));
        }
        Ok(())
    }

    fn refuse_a_forwarded_port(&self, route: &Route) -> io::Result<()> {
        match route.is_on_host && is_forwarded(route.address)? {
            true => Err(self.deny(route, Reason::Forwarded)),
            false => Ok(()),
        }
    }

    /// A guest may hold an address that this network never gave it, from before a restore for one.
    async fn confirm_credential_hosts(&self, route: &Route) -> Vec<HostName> {
        let mut confirmed = Vec::new();
        let is_there = |addresses: Vec<SocketAddr>| addresses.contains(&route.address.into());
        for host in &route.credential_hosts {
            if route.name.is_some()
                || self.resolve(host.as_str(), route.address.port()).await.is_ok_and(is_there)
            {
                confirmed.push(host.clone());
            }
        }
        confirmed
    }

    async fn tunnel(
        &self,
        proxy: &Proxy,
        target: &str,
    ) -> Result<Tunnel, Box<dyn std::error::Error + Send + Sync>> {
        let mut request = Request::connect(target).header(header::HOST, target);
        let settings = proxy.clone();
        if let Some(value) =
            self.threads.run(move || settings.read_authorization().map_err(io::Error::other)).await?
        {
            request = request.header(header::PROXY_AUTHORIZATION, value);
        }
        let request = request.body(Empty::<Bytes>::new())?;

        let socket = connect(&self.resolve(proxy.url.host(), proxy.url.port()).await?).await?;
        let mut client = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            client.title_case_headers(true).handshake(TokioIo::new(socket)).await?;
        let ask = async {
            let response = sender.send_request(request).await.map_err(io::Error::other)?;
            if !response.status().is_success() {
                return Err(io::Error::other(format!("it answered {}", response.status())));
            }
            hyper::upgrade::on(response).await.map_err(io::Error::other)
        };
        let drive = async { connection.with_upgrades().await.map_err(io::Error::other) };
        let (upgraded, ()) = tokio::try_join!(ask, drive)?;
        let parts =
            upgraded.downcast::<TokioIo<TcpStream>>().expect("hyper gives back the stream that it took");
        Ok(Tunnel { socket: parts.io.into_inner(), early: parts.read_buf })
    }

    /// Looks up a name that the operator wrote.
    async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let host = host.to_owned();
        self.threads.run(move || Ok((host, port).to_socket_addrs()?.collect())).await
    }

    fn deny(&self, route: &Route, reason: Reason) -> io::Error {
        self.denials.record(Denial::connection(route.destination, route.name.as_ref(), reason));
        io::ErrorKind::PermissionDenied.into()
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(addresses).await?;
    // The guest's kernel has already chosen when to send.
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_IDLE))?;
    Ok(stream)
}
