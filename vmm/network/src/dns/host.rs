//! The host's own resolver.

use std::net::IpAddr;

use dns_lookup::{AddrFamily, AddrInfoHints, LookupErrorKind, SockType, getaddrinfo};
use rewarm_types::HostName;
use simple_dns::RCODE;

use super::message::{Answer, MAX_ADDRESSES};

/// Blocks until the host has resolved `name` as it would for any of its own programs.
pub(super) fn resolve(name: &HostName) -> Answer {
    let hints = AddrInfoHints {
        address: AddrFamily::Inet.into(),
        socktype: SockType::Stream.into(),
        ..Default::default()
    };
    match getaddrinfo(Some(name.as_str()), None, Some(hints)) {
        Ok(entries) => {
            let mut addresses = Vec::new();
            for entry in entries.flatten().take(MAX_ADDRESSES) {
                if let IpAddr::V4(address) = entry.sockaddr.ip()
                    && !addresses.contains(&address)
                {
                    addresses.push(address);
                }
            }
            Answer::Addresses(addresses)
        }
        Err(error) => {
            tracing::debug!(%name, %error, "lookup failed");
            match error.kind() {
                LookupErrorKind::NoName => Answer::Error(RCODE::NameError),
                LookupErrorKind::NoData => Answer::Addresses(Vec::new()),
                _ => Answer::Error(RCODE::ServerFailure),
            }
        }
    }
}
