//! Where a guest may connect. Nothing in this module opens a socket.

mod denial;
mod pattern;
mod range;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddrV4};

pub use denial::Denial;
pub(crate) use denial::DenialLog;
use denial::Reason;
pub use pattern::{HostPattern, HostPatternError};
use range::Range;

use crate::GATEWAY_ADDRESS;
use crate::name::HostName;

const WEB_PORTS: [u16; 2] = [80, 443];

/// The egress rules of one VM.
///
/// By default a guest reaches public addresses, and ports 80 and 443 of a private address that the host's
/// resolver gave it. It does not reach the host.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Drops the exception for ports 80 and 443 of resolved private addresses. True for a daemon that
    /// listens on TCP.
    pub listed_private_only: bool,
    /// The operator's `[network] allow_private`: private names or addresses that guests may reach. An entry
    /// without a port means 80 and 443. One of the host's own addresses opens only as a literal with a port.
    pub allow_private: Vec<HostPattern>,
    /// The recipe's `[network] allow`: when present, only these may be looked up and reached. An entry
    /// without a port means every port. It narrows the other rules and never widens them.
    pub allow: Option<Vec<HostPattern>>,
}

impl Policy {
    /// Lets a guest reach nothing.
    pub fn offline() -> Self {
        Self { allow: Some(Vec::new()), ..Self::default() }
    }

    /// Returns the address to dial for a guest's connection to `destination`.
    ///
    /// `names` are those that this VM looked up and that the host's resolver answered with the destination's
    /// address, latest first. `host_addresses` are those of the host's interfaces.
    pub(crate) fn check_connection(
        &self,
        destination: SocketAddrV4,
        names: &[&HostName],
        host_addresses: &[Ipv4Addr],
    ) -> Result<SocketAddrV4, Denial> {
        let (address, port) = (*destination.ip(), destination.port());
        let is_web = WEB_PORTS.contains(&port);
        let has_host = |pattern: &HostPattern| {
            pattern.is_address(address) || names.iter().any(|name| pattern.matches_name(name))
        };
        let mut listed_for_port = self
            .allow_private
            .iter()
            .filter(|pattern| pattern.port().map_or(is_web, |listed| listed == port));
        let require = |allowed: bool, reason: Reason| match allowed {
            true => Ok(()),
            false => Err(Denial::connection(destination, names.first().copied(), reason)),
        };

        match Range::of(address, host_addresses) {
            Range::Public => {}
            Range::Private => {
                let is_mirror = !self.listed_private_only && is_web && !names.is_empty();
                require(is_mirror || listed_for_port.any(has_host), Reason::Private)?;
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
        require(
            self.recipe_lists(|pattern| {
                has_host(pattern) && pattern.port().is_none_or(|listed| listed == port)
            }),
            Reason::NotInRecipe,
        )?;

        Ok(if address == GATEWAY_ADDRESS {
            SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)
        } else {
            destination
        })
    }

    /// Decides whether `name` may go to the host's resolver. A lookup carries data out, as a connection does.
    pub(crate) fn check_lookup(&self, name: &HostName) -> Result<(), Denial> {
        if name.as_str() == "localhost" || self.recipe_lists(|pattern| pattern.matches_name(name)) {
            Ok(())
        } else {
            Err(Denial::lookup(name))
        }
    }

    fn recipe_lists(&self, matches: impl Fn(&HostPattern) -> bool) -> bool {
        self.allow.as_ref().is_none_or(|patterns| patterns.iter().any(matches))
    }
}
