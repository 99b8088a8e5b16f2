//! The one way out of a VM: gathers the facts that the policy needs, applies it, and dials.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rewarm_types::HostName;

use crate::dial::{Dial, Dialler};
use crate::failures::{FailureLog, Witness};
use crate::policy::{DenialLog, Policy};

const MAX_REMEMBERED_ANSWERS: usize = 4096;
const HOST_ADDRESSES_LIFETIME: Duration = Duration::from_secs(1);

pub(crate) struct Egress {
    policy: Arc<Policy>,
    denials: DenialLog,
    pub(crate) failures: FailureLog,
    dialler: Arc<Dialler>,
    /// What the host's resolver told this VM, latest first. Entries outlive their time to live, because
    /// many programs keep an address for as long as they run.
    answers: VecDeque<(Ipv4Addr, HostName)>,
    host_addresses: Vec<Ipv4Addr>,
    host_addresses_read_at: Option<Instant>,
}

impl Egress {
    pub(crate) fn new(policy: Policy, denials: DenialLog, failures: FailureLog) -> Self {
        let policy = Arc::new(policy);
        Self {
            dialler: Dialler::new(Arc::clone(&policy), denials.clone()),
            policy,
            denials,
            failures,
            answers: VecDeque::new(),
            host_addresses: Vec::new(),
            host_addresses_read_at: None,
        }
    }

    /// Keeps what the guest has looked up, so that a name in the new policy covers the addresses that it has already.
    pub(crate) fn set_policy(&mut self, policy: Policy) {
        self.policy = Arc::new(policy);
        self.dialler = Dialler::new(Arc::clone(&self.policy), self.denials.clone());
    }

    /// Whether the policy allows a connection to `destination`. Nothing is recorded.
    pub(crate) fn allows(&self, destination: SocketAddrV4) -> bool {
        self.policy.route(destination, &self.names_of(*destination.ip()), &self.host_addresses).is_ok()
    }

    /// Whether `name` may go to the host's resolver. Records the denial if not.
    pub(crate) fn admit_lookup(&self, name: &HostName) -> bool {
        self.policy.check_lookup(name).map_err(|denial| self.denials.record(denial)).is_ok()
    }

    pub(crate) fn remember_answer(&mut self, name: &HostName, addresses: &[Ipv4Addr]) {
        self.answers.retain(|(address, known)| !(addresses.contains(address) && known == name));
        for &address in addresses {
            self.answers.push_front((address, name.clone()));
        }
        self.answers.truncate(MAX_REMEMBERED_ANSWERS);
    }

    /// The names that were answered with `address`, latest first.
    pub(crate) fn names_of(&self, address: Ipv4Addr) -> Vec<&HostName> {
        self.answers.iter().filter(|(known, _)| *known == address).map(|(_, name)| name).collect()
    }

    /// Where the failure of a connection to `destination` goes.
    pub(crate) fn witness(&self, destination: SocketAddrV4) -> Witness {
        let named =
            self.names_of(*destination.ip()).first().map(|name| format!("{name}:{}", destination.port()));
        Witness { log: self.failures.clone(), server: named.unwrap_or_else(|| destination.to_string()) }
    }

    /// Connects to `destination` if the policy allows it. Records the denial if not.
    pub(crate) fn dial(&mut self, destination: SocketAddrV4) -> Option<Dial> {
        if let Err(error) = self.refresh_host_addresses() {
            self.witness(destination).record(format_args!("cannot list the host's addresses: {error}"));
            return None;
        }
        match self.policy.route(destination, &self.names_of(*destination.ip()), &self.host_addresses) {
            Ok(route) => Some(self.dialler.dial(route)),
            Err(denial) => {
                self.denials.record(denial);
                None
            }
        }
    }

    fn refresh_host_addresses(&mut self) -> io::Result<()> {
        if self.host_addresses_read_at.is_none_or(|read_at| read_at.elapsed() > HOST_ADDRESSES_LIFETIME) {
            self.host_addresses = nix::ifaddrs::getifaddrs()?
                .filter_map(|interface| Some(interface.address?.as_sockaddr_in()?.ip()))
                .collect();
            self.host_addresses_read_at = Some(Instant::now());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_seen_longest_ago_is_forgotten_first() {
        let mut egress = Egress::new(Policy::default(), DenialLog::default(), FailureLog::default());
        let name = HostName::parse("mirror.test").unwrap();
        let address = |index: usize| Ipv4Addr::from_bits(u32::try_from(index).unwrap());
        for index in (0..MAX_REMEMBERED_ANSWERS).chain([0, MAX_REMEMBERED_ANSWERS]) {
            egress.remember_answer(&name, &[address(index)]);
        }
        assert_eq!(egress.names_of(address(0)), [&name]);
        assert!(egress.names_of(address(1)).is_empty());
        assert_eq!(egress.names_of(address(2)), [&name]);
    }

    #[test]
    fn the_hosts_addresses_come_from_its_interfaces() {
        let mut egress = Egress::new(Policy::default(), DenialLog::default(), FailureLog::default());
        egress.refresh_host_addresses().unwrap();
        assert!(egress.host_addresses.contains(&Ipv4Addr::LOCALHOST));
    }
}
