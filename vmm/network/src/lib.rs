//! One VM's user-mode network: outbound DNS and TCP behind an egress policy, with no root and no TAP device.
//!
//! [`Network`] plays the gateway on a link to one guest. It answers DNS through the host's resolver, ends each
//! TCP connection in smoltcp, and continues it on an ordinary socket if the [`Policy`] allows. On the way
//! out a connection may pass through a [`Proxy`], and its requests may be given a [`Credential`].

#![forbid(unsafe_code)]

mod blocking;
mod dial;
mod dns;
mod egress;
mod error;
mod failures;
mod forward;
#[cfg(fuzzing)]
pub mod fuzzing;
mod inject;
mod link;

mod network;
mod policy;
mod reply;
mod secret;
mod stack;
mod stream;
mod tcp;

use std::net::Ipv4Addr;

pub use error::SettingError;
pub use forward::ForwardListener;
pub use inject::Authority;
pub use network::Network;
pub use policy::{
    Credential, Denial, HostPattern, HostPatternError, Injection, Level, MirrorFinder, Policy, Proxy,
    ProxyUrl, Rules, is_public_server, mirrors_in,
};
pub use secret::{load_secret, read_secret};

/// The address of every guest.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 77, 2);
/// The guest's default gateway, which is also its DNS server.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 77, 1);
/// The length of the prefix that the guest and the gateway share.
pub const PREFIX_LENGTH: u8 = 30;
/// The largest IP packet on the link, in bytes.
pub const MTU: u16 = 65_520;
