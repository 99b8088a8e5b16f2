//! A machine at rest in the store.

use rewarm_blockstore::remote::Parts;
use rewarm_blockstore::{ManifestId, Pin, Store};
use rewarm_guest::protocol;
use rewarm_types::vm::Engine;
use rewarm_vmm::Platform;
use serde::{Deserialize, Serialize};

use crate::Result;

/// A disk, a memory and the CPU and device state that belong together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The engine and host that it was taken on.
    pub platform: Platform,
    /// The protocol version of the guest init inside it.
    pub protocol: u32,
    /// The guest's size.
    pub machine: rewarm_vmm::Machine,
    /// The size of the disk.
    pub disk_bytes: u64,
    /// The disk.
    pub disk: ManifestId,
    /// The memory.
    pub memory: ManifestId,
    /// A memory that this one differs little from, and that `cache/` may hold flat. It is not kept for this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_base: Option<ManifestId>,
    /// CPU, clock and device state, in the engine's format.
    pub state: ManifestId,
    /// The pages that a restore touches first, in the engine's format.
    pub working_set: Option<ManifestId>,
    /// The same for a restore that goes on to run the project's tests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests_working_set: Option<ManifestId>,
    /// The blocks of the disk that a cold start fetches first, as a list of [`Reads`](rewarm_blockstore::Reads).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads: Option<ManifestId>,
}

impl Snapshot {
    /// The engine that it was taken on.
    pub fn engine(&self) -> Engine {
        engine_of(&self.platform)
    }

    /// Why it cannot be resumed on `platform`, if it cannot.
    pub fn obstacle(&self, platform: &Platform) -> Option<String> {
        platform.obstacle(&self.platform).or_else(|| {
            let theirs = self.protocol;
            let ours = protocol::VERSION;
            (theirs != ours)
                .then(|| format!("its guest init speaks protocol {theirs}, and this version {ours}"))
        })
    }

    /// Why it cannot serve as an image on `platform`: it does not resume there, or guests are to have another CPU.
    pub fn obstacle_as_image(&self, platform: &Platform) -> Option<String> {
        self.obstacle(platform).or_else(|| platform.mismatch(&self.platform))
    }

    /// Drops from `cache/` what this needs and `kept` does not. Running VMs are unaffected.
    pub fn evict(&self, store: &Store, kept: Option<&Self>) -> Result<()> {
        let is_kept = |id: &ManifestId| kept.is_some_and(|kept| kept.manifests().any(|kept| kept == *id));
        Ok(self.manifests().filter(|id| !is_kept(id)).try_for_each(|id| store.evict(id))?)
    }

    /// Keeps all of it from collection. It blocks.
    pub fn pin(&self, store: &Store) -> Result<Vec<Pin>> {
        self.manifests().map(|id| Ok(store.pin(id)?)).collect()
    }

    /// The same as [`Self::manifests`], by how a fleet fetches them.
    pub fn parts(&self) -> Parts {
        let whole = [self.memory, self.state].into_iter().chain(self.working_sets()).collect();
        Parts { disk: self.disk, reads: self.reads, whole }
    }

    /// All that it keeps in the store.
    pub fn manifests(&self) -> impl Iterator<Item = ManifestId> + use<> {
        [self.disk, self.memory, self.state].into_iter().chain(self.working_sets()).chain(self.reads)
    }

    /// The same snapshot, of which a restore maps ahead what the project's tests touch.
    pub fn for_tests(&self) -> Self {
        Self { working_set: self.tests_working_set.or(self.working_set), ..self.clone() }
    }

    fn working_sets(&self) -> impl Iterator<Item = ManifestId> + use<> {
        self.working_set.into_iter().chain(self.tests_working_set)
    }
}

/// The engine of `platform`, as the API names it.
pub fn engine_of(platform: &Platform) -> Engine {
    match platform.engine() {
        rewarm_vmm::Engine::Kvm => Engine::Kvm,
        rewarm_vmm::Engine::Qemu => Engine::Qemu,
    }
}
