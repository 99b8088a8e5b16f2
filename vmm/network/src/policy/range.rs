//! What kind of place an address is.

use std::net::Ipv4Addr;

use crate::GATEWAY_ADDRESS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Range {
    Public,
    Private,
    /// A cloud's metadata service outside the link-local range.
    Metadata,
    Host,
    LinkLocal,
    /// Multicast and broadcast.
    Group,
}

/// Alibaba Cloud's, Azure's and Oracle Cloud's.
const METADATA: [Ipv4Addr; 3] =
    [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];

/// The other ranges that are not globally reachable, with their prefix lengths.
const PRIVATE: [(Ipv4Addr, u32); 11] = [
    (Ipv4Addr::new(10, 0, 0, 0), 8),
    (Ipv4Addr::new(100, 64, 0, 0), 10),
    (Ipv4Addr::new(172, 16, 0, 0), 12),
    (Ipv4Addr::new(192, 0, 0, 0), 24),
    (Ipv4Addr::new(192, 0, 2, 0), 24),
    (Ipv4Addr::new(192, 88, 99, 0), 24),
    (Ipv4Addr::new(192, 168, 0, 0), 16),
    (Ipv4Addr::new(198, 18, 0, 0), 15),
    (Ipv4Addr::new(198, 51, 100, 0), 24),
    (Ipv4Addr::new(203, 0, 113, 0), 24),
    (Ipv4Addr::new(240, 0, 0, 0), 4),
];

impl Range {
    /// Classifies `address` on a host whose interfaces have `host_addresses`. The strictest range wins.
    pub(super) fn of(address: Ipv4Addr, host_addresses: &[Ipv4Addr]) -> Self {
        let within = |(network, length): (Ipv4Addr, u32)| {
            (address.to_bits() ^ network.to_bits()).leading_zeros() >= length
        };
        if address.is_link_local() {
            Self::LinkLocal
        } else if address.is_multicast() || address.is_broadcast() {
            Self::Group
        } else if address.is_loopback()
            || within((Ipv4Addr::UNSPECIFIED, 8))
            || address == GATEWAY_ADDRESS
            || host_addresses.contains(&address)
        {
            Self::Host
        } else if METADATA.contains(&address) {
            Self::Metadata
        } else if PRIVATE.into_iter().any(within) {
            Self::Private
        } else {
            Self::Public
        }
    }
}
