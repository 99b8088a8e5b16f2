//! Entry points for fuzzing. They stop short of the resolver and of every socket.

use rewarm_types::HostName;

use crate::HostPattern;
pub use crate::dns::fuzzing::query;
pub use crate::tcp::fuzzing::segment;

/// Parses a host pattern and a host name.
pub fn host(text: &str) {
    if let Ok(pattern) = text.parse::<HostPattern>() {
        assert_eq!(pattern.to_string().parse(), Ok(pattern));
    }
    if let Some(name) = HostName::parse(text) {
        assert!(name.as_str().bytes().all(|byte| byte.is_ascii_graphic()));
        assert!(name.as_str().parse::<std::net::IpAddr>().is_err());
        assert_eq!(HostName::parse(name.as_str()), Some(name));
    }
}
