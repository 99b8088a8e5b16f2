//! One VM's user-mode network: outbound DNS and TCP behind an egress policy, with no root and no TAP device.
//!
//! [`Network`] plays the gateway on a link to one guest. It answers DNS through the host's resolver, ends each
//! TCP connection in smoltcp, and continues it on an ordinary socket if the [`Policy`] allows.

#![forbid(unsafe_code)]

mod dns;
mod egress;
#[cfg(fuzzing)]
pub mod fuzzing;
mod link;
mod name;
mod network;
mod policy;
mod reply;
mod stack;
mod tcp;

use std::net::Ipv4Addr;

pub use network::Network;
pub use policy::{Denial, HostPattern, HostPatternError, Policy};

/// The address of every guest.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 77, 2);
/// The guest's default gateway, which is also its DNS server.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 213, 77, 1);
/// The length of the prefix that the guest and the gateway share.
pub const PREFIX_LENGTH: u8 = 30;
/// The largest IP packet on the link, in bytes.
pub const MTU: u16 = 16000;
