//! How an allowed connection leaves the host.

use std::net::{Ipv4Addr, SocketAddrV4};

use rewarm_types::HostName;

use super::range::Range;
use super::{Denial, Policy};

/// What the policy has decided about a connection that it allows.
#[derive(Debug)]
pub(crate) struct Route {
    /// What the guest asked for, and the latest name that it knows it by.
    pub(crate) destination: SocketAddrV4,
    pub(crate) name: Option<HostName>,
    /// What is dialled, by the host or by its proxy.
    pub(crate) address: SocketAddrV4,
    pub(crate) is_on_host: bool,
    /// The `HOST:PORT` to ask the proxy for, unless the connection is direct.
    pub(crate) tunnel_to: Option<String>,
    /// The hosts with a credential that may be there. If `name` is set, the host's resolver has said that they
    /// are. Otherwise it has yet to be asked.
    pub(crate) credential_hosts: Vec<HostName>,
}

impl Policy {
    /// Decides on a guest's connection to `destination`, as [`check_connection`](Self::check_connection) does.
    pub(crate) fn route(
        &self,
        destination: SocketAddrV4,
        names: &[&HostName],
        host_addresses: &[Ipv4Addr],
    ) -> Result<Route, Denial> {
        let address = self.check_connection(destination, names, host_addresses)?;
        // A name gains nothing from another that shares its address.
        let is_allowed =
            |name: &HostName| self.check_connection(destination, &[name], host_addresses).is_ok();

        let credential_hosts: Vec<_> = (self.injection.credentials.iter())
            .filter(|credential| credential.port() == destination.port())
            .filter_map(|credential| credential.host.name())
            .filter(|name| names.is_empty() || (names.contains(name) && is_allowed(name)))
            .cloned()
            .collect();

        // To a proxy on another machine, these addresses would mean that machine.
        let is_loopback = address.ip().is_loopback() || address.ip().octets()[0] == 0;
        let proxy = self.proxy.as_ref().filter(|proxy| {
            (!is_loopback || proxy.url.is_loopback())
                && !proxy
                    .no_proxy
                    .iter()
                    .any(|entry| entry.covers(destination, names) || entry.covers(address, &[]))
        });
        let is_on_host = Range::of(*address.ip(), host_addresses) == Range::Host;
        let tunnel_to = proxy.map(|proxy| {
            // Whoever owns a name can move it, so a credential travels under its own host's name only.
            let fits = |name: &&&HostName| match credential_hosts.is_empty() {
                true => is_allowed(name),
                false => credential_hosts.contains(name),
            };
            let name = (proxy.by_name && !is_on_host).then(|| names.iter().find(fits)).flatten();
            name.map_or_else(|| address.to_string(), |name| format!("{name}:{}", address.port()))
        });

        let name = names.first().copied().cloned();
        Ok(Route { destination, name, address, is_on_host, tunnel_to, credential_hosts })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn route(policy: &Value, destination: &str, names: &[&str]) -> Result<Route, Denial> {
        let policy: Policy = serde_json::from_value(policy.clone()).unwrap();
        let names = Vec::from_iter(names.iter().map(|name| HostName::parse(name).unwrap()));
        policy.route(destination.parse().unwrap(), &Vec::from_iter(&names), &[])
    }

    fn tunnel(policy: &Value, destination: &str, names: &[&str]) -> Option<String> {
        route(policy, destination, names).unwrap().tunnel_to
    }

    #[test]
    fn the_proxy_is_asked_for_the_address_that_was_checked_and_opens_nothing() {
        let policy = json!({"proxy": {"url": "http://proxy.test:3128"}});
        assert_eq!(tunnel(&policy, "44.0.0.1:443", &["a.test"]).unwrap(), "44.0.0.1:443");
        for destination in ["10.0.0.5:22", "169.254.169.254:80", "10.213.77.1:80"] {
            assert!(route(&policy, destination, &["a.test"]).is_err(), "{destination}");
        }
    }

    #[test]
    fn listed_hosts_and_loopback_go_past_a_proxy_elsewhere() {
        let proxy = json!({"url": "http://proxy.test", "no_proxy": ["*.corp.test", "44.0.0.9:22"]});
        let policy = json!({"proxy": proxy, "allow_private": ["10.213.77.1:80", "*.corp.test"]});
        assert_eq!(tunnel(&policy, "10.0.0.5:443", &["mirror.corp.test"]), None);
        assert_eq!(tunnel(&policy, "44.0.0.9:22", &[]), None);
        assert_eq!(tunnel(&policy, "10.213.77.1:80", &[]), None);
        assert_eq!(tunnel(&policy, "44.0.0.9:23", &[]).unwrap(), "44.0.0.9:23");
    }

    #[test]
    fn by_name_the_proxy_is_asked_for_an_allowed_name_and_for_a_credentials_own() {
        let policy = json!({
            "proxy": {"url": "http://proxy.test", "by_name": true},
            "allow": {"lease": ["a.test", "b.test:22", "api.test", "44.0.0.9"]},
            "injection": {"credentials": [{"host": "api.test", "secret_file": "", "plain_http": true}]},
        });
        assert_eq!(tunnel(&policy, "44.0.0.1:443", &["b.test", "a.test"]).unwrap(), "a.test:443");
        assert_eq!(tunnel(&policy, "44.0.0.1:80", &["a.test", "api.test"]).unwrap(), "api.test:80");
        assert_eq!(tunnel(&policy, "44.0.0.9:80", &[]).unwrap(), "44.0.0.9:80");
    }

    #[test]
    fn a_credential_goes_only_to_its_own_allowed_name_and_port() {
        let injection = json!({"credentials": [{"host": "api.test", "secret_file": ""}]});
        let open = json!({"injection": injection});
        let narrow = json!({"injection": injection, "allow": {"lease": ["a.test", "api.test:22"]}});
        let is_owed = |policy, destination, names| {
            !route(policy, destination, names).unwrap().credential_hosts.is_empty()
        };
        assert!(is_owed(&open, "44.0.0.1:443", &["a.test", "api.test"]));
        assert!(!is_owed(&open, "44.0.0.1:80", &["api.test"]));
        assert!(!is_owed(&open, "44.0.0.1:443", &["a.test", "sub.api.test"]));
        assert!(!is_owed(&narrow, "44.0.0.1:443", &["a.test", "api.test"]));
    }
}
