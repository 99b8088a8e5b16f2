//! The private web hosts that a guest reaches with no set-up: package mirrors, and nothing else.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddrV4, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};

use rewarm_types::HostName;

use super::range::Range;
use super::{HostPattern, Policy, WEB_PORTS};

/// Public package registries. Only their owners and the host's own resolver decide what these names lead to, so a
/// private address behind one is a mirror that the operator has put there.
const REGISTRIES: [&str; 21] = [
    "deb.debian.org",
    "security.debian.org",
    "archive.ubuntu.com",
    "security.ubuntu.com",
    "dl-cdn.alpinelinux.org",
    "pypi.org",
    "files.pythonhosted.org",
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "index.crates.io",
    "static.crates.io",
    "proxy.golang.org",
    "sum.golang.org",
    "rubygems.org",
    "index.rubygems.org",
    "repo.maven.apache.org",
    "repo1.maven.org",
    "plugins.gradle.org",
    "services.gradle.org",
    "repo.packagist.org",
    "index.docker.io",
];
/// A build that finds more is scanning, and the rest are not kept.
const MAX_FOUND: usize = 64;

/// Lets a guest reach any private web host by name, and notes those that it did. Clones share their notes.
#[derive(Clone, Debug, Default)]
pub struct MirrorFinder(Arc<Mutex<BTreeSet<String>>>);

impl MirrorFinder {
    /// Each as `NAME:PORT`.
    pub fn found(&self) -> BTreeSet<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn note(&self, name: &HostName, port: u16) {
        let mut found = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if found.len() < MAX_FOUND {
            found.insert(format!("{name}:{port}"));
        }
    }
}

impl PartialEq for MirrorFinder {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for MirrorFinder {}

impl Policy {
    /// Whether a private `destination`, which the guest knows by `names`, is one of its mirrors.
    pub(super) fn is_mirror(&self, destination: SocketAddrV4, names: &[&HostName]) -> bool {
        let is_registry = WEB_PORTS.contains(&destination.port())
            && names.iter().any(|name| REGISTRIES.contains(&name.as_str()));
        let is_listed = self.mirrors.iter().any(|mirror| mirror.covers(destination, names));
        !self.listed_private_only && (is_registry || is_listed)
    }

    /// The finder, if the guest has one and it can open this private `destination`.
    pub(super) fn finder_for(&self, destination: SocketAddrV4, names: &[&HostName]) -> Option<&MirrorFinder> {
        let is_named_web_host = WEB_PORTS.contains(&destination.port()) && !names.is_empty();
        self.finder.as_ref().filter(|_| is_named_web_host && !self.listed_private_only)
    }
}

/// The host and port of each web address in a setting such as `PIP_INDEX_URL` or `GOPROXY`.
pub fn mirrors_in(setting: &str) -> impl Iterator<Item = HostPattern> {
    setting.split([' ', ',', '|']).filter_map(|address| {
        let url = url::Url::parse(address).ok()?;
        format!("{}:{}", url.host_str()?, url.port_or_known_default()?).parse().ok()
    })
}

/// Whether the host may contact the server `name` for a recipe that it does not trust. It blocks on a lookup.
pub fn is_public_server(name: &str) -> bool {
    let is_public = |address: IpAddr| match address.to_canonical() {
        IpAddr::V4(address) => Range::of(address, &[]) == Range::Public,
        // 2000::/3 is all that is routed globally.
        IpAddr::V6(address) => address.segments()[0] >> 13 == 1,
    };
    REGISTRIES.contains(&name)
        || (name, 443).to_socket_addrs().is_ok_and(|mut found| found.all(|each| is_public(each.ip())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reaches(policy: &Policy, destination: &str, name: &str) -> bool {
        let names = Vec::from_iter(HostName::parse(name));
        policy.check_connection(destination.parse().unwrap(), &Vec::from_iter(&names), &[]).is_ok()
    }

    #[test]
    fn by_default_a_guest_reaches_no_private_host_but_a_registrys_mirror() {
        let policy = Policy::default();
        assert!(reaches(&policy, "10.0.0.5:443", REGISTRIES[0]));
        for (destination, name) in [
            ("10.0.0.5:443", "wiki.corp.test"),
            ("192.168.0.1:80", "192-168-0-1.anyone.test"),
            ("10.0.0.5:80", ""),
            ("10.0.0.5:22", REGISTRIES[0]),
            ("127.0.0.1:443", REGISTRIES[0]),
        ] {
            assert!(!reaches(&policy, destination, name), "{name} at {destination}");
        }
    }

    #[test]
    fn an_images_guests_reach_the_hosts_that_its_build_found_and_no_others() {
        let finder = MirrorFinder::default();
        let build = Policy { finder: Some(finder.clone()), ..Policy::default() };
        assert!(reaches(&build, "10.0.0.5:443", "packages.corp.test"));
        assert!(reaches(&build, "44.0.0.1:443", "public.test"));
        assert!(!reaches(&build, "10.0.0.6:5432", "db.corp.test") && !reaches(&build, "10.0.0.7:80", ""));
        assert_eq!(Vec::from_iter(finder.found()), ["packages.corp.test:443"]);

        let stored: Policy = serde_json::from_str(&serde_json::to_string(&build).unwrap()).unwrap();
        let guest =
            Policy { mirrors: finder.found().iter().flat_map(|host| host.parse()).collect(), ..stored };
        assert!(reaches(&guest, "10.0.0.9:443", "packages.corp.test"));
        assert!(!reaches(&guest, "10.0.0.5:80", "packages.corp.test"));
        assert!(!reaches(&guest, "10.0.0.8:443", "wiki.corp.test"));
    }

    #[test]
    fn the_hosts_own_mirrors_are_open_unless_only_listed_hosts_are() {
        let mirrors = mirrors_in("http://go.corp.test:8081/x,direct|https://10.0.0.7/simple").collect();
        let policy = Policy { mirrors, ..Policy::default() };
        let strict =
            Policy { listed_private_only: true, finder: Some(MirrorFinder::default()), ..policy.clone() };
        for (destination, name) in
            [("10.0.0.6:8081", "go.corp.test"), ("10.0.0.7:443", ""), ("10.0.0.5:443", REGISTRIES[0])]
        {
            assert!(
                reaches(&policy, destination, name) && !reaches(&strict, destination, name),
                "{destination}"
            );
        }
    }

    #[test]
    fn only_a_public_address_is_a_public_server() {
        assert!(is_public_server("44.0.0.1"));
        assert!(
            !["10.0.0.5", "127.0.0.1", "169.254.0.9", "::1", "fd00::1", "::ffff:10.0.0.5"]
                .into_iter()
                .any(is_public_server)
        );
    }
}
