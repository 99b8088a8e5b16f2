//! What this host says of itself, and what all hosts have said.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use rewarm_api::{HostId, HostInfo, Name};
use rewarm_machine::{blocking, engine_of};
use rewarm_records::Report;
use rewarm_vmm::Platform;

use super::following;
use crate::{Result, State};

static CPUS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(0, usize::from));

impl State {
    /// A single host has no address, certificate or revision.
    async fn own_report(&self) -> Report {
        let peering = self.peering.as_ref();
        let runtime = Arc::clone(&self.runtime);
        let cached = blocking(move || {
            let generations = runtime.images().list().into_iter().flat_map(|image| image.generations);
            let memories = generations.map(|generation| generation.snapshot.memory);
            memories
                .filter(|&memory| runtime.host().store().is_materialized(memory))
                .map(|memory| memory.to_string())
                .collect()
        });
        Report {
            name: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            address: peering.map(|peering| peering.peers.address.to_string()).unwrap_or_default(),
            certificate: peering.map(|peering| hex::encode(&peering.peers.certificate)).unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            platform: serde_json::to_value(self.platform().await).expect("it is plain data"),
            cached: cached.await,
            state: self.host_state(),
            vms: self.runtime.load(),
            max_vms: self.runtime.rules().max_vms,
            warm: self.runtime.list_warm(),
            cpus: *CPUS,
            memory_bytes: nix::sys::sysinfo::sysinfo().map_or(0, |host| host.ram_total()),
            revision: peering.map_or(0, |peering| peering.revision.load(Ordering::SeqCst)),
        }
    }

    /// Brings what the next heartbeat will say up to date.
    pub(super) async fn report(&self) -> Result<()> {
        self.peering()?.membership.set_report(self.own_report().await);
        Ok(())
    }

    pub(crate) async fn report_now(&self) -> Result<()> {
        self.report().await?;
        Ok(self.peering()?.membership.announce().await?)
    }

    /// Every host of the fleet by id, or else this one alone.
    pub(crate) async fn hosts(&self) -> Result<Vec<HostInfo>> {
        let images = self.runtime.images().list();
        let current: Vec<_> = (images.iter())
            .filter_map(|image| Some((&image.name, following::current(image)?.memory.to_string())))
            .collect();
        if self.peering.is_none() {
            return Ok(vec![describe(None, SystemTime::now(), self.own_report().await, &current)]);
        }
        let peers = self.records.peers().await?;
        Ok(peers.into_iter().map(|peer| describe(Some(peer.id), peer.seen, peer.report, &current)).collect())
    }
}

/// `current` has each image's name, and the id of its current generation's memory.
fn describe(id: Option<HostId>, seen: SystemTime, report: Report, current: &[(&Name, String)]) -> HostInfo {
    let Report {
        name,
        address,
        version,
        platform,
        state,
        vms,
        max_vms,
        warm,
        cpus,
        memory_bytes,
        cached,
        ..
    } = report;
    let platform: Option<Platform> = serde_json::from_value(platform).ok();
    let ready = current.iter().filter(|(_, memory)| cached.contains(memory));
    HostInfo {
        id,
        name,
        state,
        address: id.map(|_| address),
        version,
        engine: platform.as_ref().map(engine_of),
        vms,
        max_vms,
        warm,
        cpus,
        memory_bytes,
        images: ready.map(|(name, _)| (*name).clone()).collect(),
        seen,
    }
}
