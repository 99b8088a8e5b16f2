//! The entries of the allow-lists.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::num::NonZeroU16;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::HostName;

/// `example.com`, `*.example.com` or an IPv4 address, each with an optional `:PORT`.
///
/// `*.example.com` matches names at any depth under `example.com`, but not `example.com` itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    host: Host,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Host {
    Name(HostName),
    Under(HostName),
    Address(Ipv4Addr),
}

impl HostPattern {
    /// The port that it names, if any.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The one name that this stands for, unless it is a wildcard or an address.
    pub fn name(&self) -> Option<&HostName> {
        if let Host::Name(name) = &self.host { Some(name) } else { None }
    }

    /// Whether this stands for `address`, or for one of the `names` that it is known by.
    pub fn has_host(&self, address: Ipv4Addr, names: &[&HostName]) -> bool {
        self.is_address(address) || names.iter().any(|name| self.matches_name(name))
    }

    /// [`has_host`](Self::has_host), on the port that it names or else on any.
    pub fn covers(&self, destination: SocketAddrV4, names: &[&HostName]) -> bool {
        self.has_host(*destination.ip(), names) && self.port.is_none_or(|port| port == destination.port())
    }

    /// Whether it is exactly this address.
    pub fn is_address(&self, address: Ipv4Addr) -> bool {
        self.host == Host::Address(address)
    }

    /// Whether it is this name, or a wildcard above it.
    pub fn matches_name(&self, name: &HostName) -> bool {
        match &self.host {
            Host::Name(listed) => name == listed,
            Host::Under(parent) => name.is_under(parent),
            Host::Address(_) => false,
        }
    }
}

/// Text that is not a [`HostPattern`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a host pattern: {problem}")]
pub struct HostPatternError {
    text: String,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("write the host alone, without a scheme, a path or a prefix length")]
    Slash,
    #[error("guests have no IPv6, so write a name or an IPv4 address, with at most one \":PORT\"")]
    Colons,
    #[error("the port must be a number from 1 to 65535")]
    Port,
    #[error("\"*\" stands only for the start of a name, as in \"*.example.com\"")]
    Wildcard,
    #[error("expected \"example.com\", \"*.example.com\" or an IPv4 address, with an optional \":PORT\"")]
    Host,
}

impl FromStr for HostPattern {
    type Err = HostPatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).map_err(|problem| HostPatternError { text: text.to_owned(), problem })
    }
}

fn parse(text: &str) -> Result<HostPattern, Problem> {
    if text.contains('/') {
        return Err(Problem::Slash);
    }
    let (host, port) = match text.split_once(':') {
        Some((_, port)) if port.contains(':') => return Err(Problem::Colons),
        Some((host, port)) => (host, Some(port.parse::<NonZeroU16>().map_err(|_| Problem::Port)?.get())),
        None => (text, None),
    };
    let parse_name = |name: &str| {
        HostName::parse(name).ok_or(if name.contains('*') { Problem::Wildcard } else { Problem::Host })
    };
    let host = match (host.parse(), host.strip_prefix("*.")) {
        (Ok(address), _) => Host::Address(address),
        (_, Some(parent)) => Host::Under(parse_name(parent)?),
        (_, None) => Host::Name(parse_name(host)?),
    };
    Ok(HostPattern { host, port })
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Name(name) => write!(formatter, "{name}")?,
            Host::Under(parent) => write!(formatter, "*.{parent}")?,
            Host::Address(address) => write!(formatter, "{address}")?,
        }
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = HostPatternError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_survive_a_round_trip_as_strings() {
        for text in ["example.com", "*.example.com:8443", "10.0.0.5", "10.0.0.5:5432", "mirror"] {
            let json = format!("\"{text}\"");
            let pattern: HostPattern = serde_json::from_str(&json).unwrap();
            assert_eq!(serde_json::to_string(&pattern).unwrap(), json);
        }
    }

    #[test]
    fn case_and_a_final_dot_do_not_matter() {
        assert_eq!(parse("Example.COM.:80").unwrap().to_string(), "example.com:80");
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, problem) in [
            ("https://example.com", Problem::Slash),
            ("10.0.0.0/8", Problem::Slash),
            ("[::1]:80", Problem::Colons),
            ("example.com:", Problem::Port),
            ("example.com:0", Problem::Port),
            ("example.com:65536", Problem::Port),
            ("*", Problem::Wildcard),
            ("a.*.com", Problem::Wildcard),
            ("*example.com", Problem::Wildcard),
            ("", Problem::Host),
            ("10.0.0.256", Problem::Host),
            ("*.10.0.0.5", Problem::Host),
        ] {
            assert_eq!(parse(text), Err(problem), "{text}");
        }
    }

    #[test]
    fn a_wildcard_matches_whole_labels_under_its_name_only() {
        let pattern = parse("*.example.com").unwrap();
        let matches = |name| pattern.matches_name(&HostName::parse(name).unwrap());
        assert!(matches("a.example.com") && matches("a.b.example.com"));
        assert!(!matches("example.com") && !matches("badexample.com") && !matches("a.example.com.test"));
    }
}
