//! Getting a machine from a snapshot: finding its memory in `cache/`, and telling the guest who it is.

use std::collections::HashSet;
use std::fs::File;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarm_blockstore::{ManifestId, Store};
use rewarm_types::VmId;
use rewarm_vmm::{Config, Engine, Start};

use crate::capture::Origin;
use crate::host::Prepared;
use crate::{Error, Host, Launch, Machine, Result, Snapshot, lazy};

/// Past this, building a flat file costs little more than a delta does, and its restores copy nothing.
const MAX_DELTA_BYTES: u64 = 256 << 20;
/// A memory with more changed runs is flattened in the background, for its later restores.
const MAX_DELTA_RUNS: usize = 8192;

const MAX_PROVEN: usize = 4096;

/// The saved states that have been seen to run on this host. KVM may take a state and then refuse to run it, so the
/// first restore of each waits for the guest.
#[derive(Default)]
pub(crate) struct Proven(Mutex<HashSet<ManifestId>>);

impl Proven {
    fn states(&self) -> MutexGuard<'_, HashSet<ManifestId>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, state: ManifestId) {
        let mut states = self.states();
        // Forgetting costs each snapshot one more wait.
        if states.len() == MAX_PROVEN {
            states.clear();
        }
        states.insert(state);
    }
}

/// A snapshot's memory, as a VM process takes it.
pub(crate) struct Memory {
    /// What `file` holds.
    pub(crate) flat: ManifestId,
    pub(crate) file: File,
    pub(crate) stored: Option<File>,
}

impl Memory {
    fn rebuilt(store: &Store, memory: ManifestId) -> Result<Self> {
        Ok(Self { flat: memory, file: cached(store, memory)?, stored: None })
    }
}

impl Host {
    /// Restores a private copy of `snapshot`. It returns as soon as the vCPUs run, so that the first
    /// command reaches the guest init together with the time and its new identity. Only a snapshot's first
    /// restore waits for the guest. One that this host refuses, for whatever reason, is [`Error::Incompatible`].
    pub async fn restore(self: &Arc<Self>, snapshot: &Snapshot, launch: Launch) -> Result<Machine> {
        self.start(None, snapshot, launch, false).await.inspect(Machine::wake_as_new)
    }

    /// Lets the VM `id`, which has no process, go on from `snapshot`. Its overlay is discarded. It keeps the
    /// identity that is in the snapshot only if that `is_its_own`.
    pub async fn resume(
        self: &Arc<Self>,
        id: VmId,
        snapshot: &Snapshot,
        is_its_own: bool,
        launch: Launch,
    ) -> Result<Machine> {
        let machine = self.start(Some(id), snapshot, launch, false).await?;
        if is_its_own {
            machine.guest().wake(None)
        } else {
            machine.wake_as_new()
        }
        Ok(machine)
    }

    pub(crate) async fn start(
        self: &Arc<Self>,
        resumed: Option<VmId>,
        snapshot: &Snapshot,
        launch: Launch,
        record_working_set: bool,
    ) -> Result<Machine> {
        if let Some(obstacle) = snapshot.obstacle(&launch.platform) {
            return Err(Error::Incompatible(obstacle));
        }
        let config = Config { record_working_set, ..launch.config(snapshot.machine, snapshot.disk_bytes) };
        let saved_state = snapshot.state;
        let memory = snapshot.memory;
        let may_be_lazy = !record_working_set && snapshot.platform.engine() == Engine::Kvm;
        let host = Arc::clone(self);
        let snapshot = snapshot.clone();
        let launched = self.launch(resumed, config, launch.policy, move |store, _| {
            let pins = snapshot.pin(store)?;
            let state = cached(store, snapshot.state)?;
            let working_set = working_set_of(store, &snapshot)?;
            let disk = store.pin(snapshot.disk)?;
            let found = host.cached_memory_of(&snapshot)?;
            if found.is_none()
                && may_be_lazy
                && let Some(reader) = lazy::source(store, memory)?
            {
                let start = Start::RestoreLazily { memory: Box::new(reader), state, working_set };
                return Ok(Prepared { disk, start, origin: Origin::new(memory, pins) });
            }
            let Memory { flat, file, stored } = found.map_or_else(|| Memory::rebuilt(store, memory), Ok)?;
            let start = Start::Restore { memory: file, state, working_set, stored, captured: None };
            Ok(Prepared { disk, start, origin: Origin::new(flat, pins) })
        });
        let machine = launched.await?;
        if !self.proven.states().contains(&saved_state) {
            machine.prove_restored().await?;
            self.proven.add(saved_state);
        }
        Ok(machine)
    }

    /// Finds a snapshot's memory in `cache/`, or rebuilds it there.
    pub(crate) fn memory_of(self: &Arc<Self>, snapshot: &Snapshot) -> Result<Memory> {
        self.cached_memory_of(snapshot)?.map_or_else(|| Memory::rebuilt(self.store(), snapshot.memory), Ok)
    }

    /// A later snapshot is its base's flat file, which other VMs share, and its own changes. With neither
    /// in `cache/` the start is cold, and the disk's recorded blocks are fetched from now on.
    fn cached_memory_of(self: &Arc<Self>, snapshot: &Snapshot) -> Result<Option<Memory>> {
        let store = self.store();
        let id = snapshot.memory;
        if let Some(flat) = snapshot.memory_base
            && store.materialized(id).is_none()
            && let Some((file, base)) = store.materialized(flat).zip(store.pin(flat).ok())
            && let Some(delta) = store.delta(&base, &store.pin(id)?, MAX_DELTA_BYTES)?
        {
            if delta.written().len() + delta.zeroed().len() > MAX_DELTA_RUNS {
                let host = Arc::clone(self);
                // If this fails, the next restore uses the delta again.
                std::thread::spawn(move || host.store().materialize(id));
            }
            let stored = Some(delta.file().try_clone().map_err(Error::in_memory)?);
            return Ok(Some(Memory { flat, file, stored }));
        }
        if let Some(file) = store.materialized(id) {
            return Ok(Some(Memory { flat: id, file, stored: None }));
        }
        if let Some(reads) = snapshot.reads {
            let host = Arc::clone(self);
            let disk = snapshot.disk;
            // What this misses is fetched when the guest reads it.
            std::thread::spawn(move || host.store().fetch_ahead(disk, reads));
        }
        Ok(None)
    }
}

pub(crate) fn working_set_of(store: &Store, snapshot: &Snapshot) -> Result<Option<File>> {
    snapshot.working_set.map(|id| cached(store, id)).transpose()
}

/// `cache/` may be deleted at any time, also between filling a file and opening it.
pub(crate) fn cached(store: &Store, manifest: ManifestId) -> Result<File> {
    let path = store.materialize(manifest)?;
    match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => File::open(store.materialize(manifest)?),
        opened => opened,
    }
    .map_err(Error::file(&path))
}
