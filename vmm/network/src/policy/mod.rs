//! Where a guest may connect. No decision on a guest's connection opens a socket.

mod credential;
mod denial;
mod mirrors;

mod proxy;
mod range;
mod route;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use rewarm_types::HostName;
pub use rewarm_types::{HostPattern, HostPatternError};
use serde::{Deserialize, Serialize};

use crate::GATEWAY_ADDRESS;
pub use credential::{Credential, Injection};
pub use denial::Denial;
pub(crate) use denial::{DenialLog, Reason};
pub use mirrors::{MirrorFinder, is_public_server, mirrors_in};
pub use proxy::{Proxy, ProxyUrl};
use range::Range;
pub(crate) use route::Route;

const WEB_PORTS: [u16; 2] = [80, 443];

/// The egress rules of one VM. It holds no secret, only the paths of files that do, so it can be stored.
///
/// By default a guest reaches public addresses and package mirrors. It does not reach the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Closes mirrors too, so that only `allow_private` opens a private address.
    pub listed_private_only: bool,
    /// The mirrors that the host is configured with, and the private hosts that the image's builds have used.
    pub mirrors: Vec<HostPattern>,
    /// Present only in an operator's build.
    #[serde(skip)]
    pub finder: Option<MirrorFinder>,
    /// Private names or addresses that the operator lets guests reach. An entry without a port means 80 and
    /// 443. One of the host's own addresses opens only as a literal with a port.
    pub allow_private: Vec<HostPattern>,
    /// Only what is in every one of these lists may be looked up and reached. An entry without a port means
    /// every port. They narrow the other rules and never widen them.
    pub allow: BTreeMap<Level, Vec<HostPattern>>,
    /// The way out for what is allowed.
    pub proxy: Option<Proxy>,
    /// What is added to requests on their way out.
    pub injection: Injection,
}

/// Who wrote an allow-list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// The operator, for every VM.
    Daemon,
    /// The operator, for the VMs of one repository.
    Repository,
    /// The repository itself.
    Recipe,
    /// Whoever started the VM.
    Lease,
}

/// The operator's rules for one repository.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Takes the place of the daemon's list.
    pub allow: Option<Vec<HostPattern>>,
    /// Added to the daemon's.
    pub allow_private: Vec<HostPattern>,
    /// Added to the daemon's. Of two for the same host and header, the repository's is sent.
    pub credentials: Vec<Credential>,
}

impl Policy {
    /// Lets a guest reach nothing.
    pub fn offline() -> Self {
        Self::default().narrowed(Level::Lease, Some(Vec::new()))
    }

    /// This policy, with the list of `level` if it has one.
    #[must_use]
    pub fn narrowed(mut self, level: Level, list: Option<Vec<HostPattern>>) -> Self {
        self.allow.extend(list.map(|list| (level, list)));
        self
    }

    /// This policy, with `list` in place of the one that its VM was leased with.
    #[must_use]
    pub fn leased_with(mut self, list: Option<Vec<HostPattern>>) -> Self {
        self.allow.remove(&Level::Lease);
        self.narrowed(Level::Lease, list)
    }

    /// This policy, with a repository's rules.
    #[must_use]
    pub fn for_repository(mut self, rules: Rules) -> Self {
        self.allow_private.extend(rules.allow_private);
        self.injection.credentials.extend(rules.credentials);
        if rules.allow.is_some() {
            self.allow.remove(&Level::Daemon);
        }
        self.narrowed(Level::Repository, rules.allow)
    }

    /// The file of the [`Authority`](crate::Authority) that the guest must trust, if any TLS may be ended.
    pub fn authority_file(&self) -> Option<&Path> {
        let is_offline = self.allow.values().any(Vec::is_empty);
        let ends_tls = self.injection.credentials.iter().any(|credential| !credential.plain_http);
        (ends_tls && !is_offline).then_some(&self.injection.authority_file)
    }

    /// Returns the address to dial for a guest's connection to `destination`.
    ///
    /// `names` are those that this VM looked up and that the host's resolver answered with the destination's
    /// address, latest first. `host_addresses` are those of the host's interfaces.
    fn check_connection(
        &self,
        destination: SocketAddrV4,
        names: &[&HostName],
        host_addresses: &[Ipv4Addr],
    ) -> Result<SocketAddrV4, Denial> {
        let (address, port) = (*destination.ip(), destination.port());
        let is_web = WEB_PORTS.contains(&port);
        let has_host = |pattern: &HostPattern| pattern.has_host(address, names);
        let mut listed_for_port = self
            .allow_private
            .iter()
            .filter(|pattern| pattern.port().map_or(is_web, |listed| listed == port));
        let require = |allowed: bool, reason: Reason| match allowed {
            true => Ok(()),
            false => Err(Denial::connection(destination, names.first().copied(), reason)),
        };

        let mut finder = None;
        match Range::of(address, host_addresses) {
            Range::Public => {}
            Range::Private if self.is_mirror(destination, names) || listed_for_port.clone().any(has_host) => {
            }
            Range::Private => {
                finder = self.finder_for(destination, names);
                require(finder.is_some(), Reason::Private)?;
            }
            Range::Metadata => {
                require(listed_for_port.any(|pattern| pattern.is_address(address)), Reason::Metadata)?;
            }
            Range::Host => require(
                listed_for_port.any(|pattern| pattern.is_address(address) && pattern.port().is_some()),
                Reason::Host,
            )?,
            Range::LinkLocal => require(false, Reason::LinkLocal)?,
            Range::Group => require(false, Reason::Group)?,
        }
        if let Some(reason) = self.first_list_without(|pattern| pattern.covers(destination, names)) {
            require(false, reason)?;
        }

        if let Some((finder, name)) = finder.zip(names.first()) {
            finder.note(name, port);
        }
        Ok(if address == GATEWAY_ADDRESS {
            SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)
        } else {
            destination
        })
    }

    /// Decides whether `name` may go to the host's resolver. A lookup carries data out, as a connection does.
    pub(crate) fn check_lookup(&self, name: &HostName) -> Result<(), Denial> {
        match self.first_list_without(|pattern| pattern.matches_name(name)) {
            Some(reason) if name.as_str() != "localhost" => Err(Denial::lookup(name, reason)),
            _ => Ok(()),
        }
    }

    fn first_list_without(&self, matches: impl Fn(&HostPattern) -> bool) -> Option<Reason> {
        let (level, _) = self.allow.iter().find(|(_, list)| !list.iter().any(&matches))?;
        Some(Reason::Unlisted(*level))
    }
}
