//! Capturing a restored machine, and then forking or storing the capture.
//!
//! A machine's *origin* is the snapshot that it was restored from or last settled on, and for a fork its
//! parent's. The caller keeps track of it, and makes one capture of a machine at a time.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rewarm_blockstore::{Delta, ManifestId, Overlay, Pin};
use rewarm_guest::protocol::Call;
use rewarm_vmm::{Engine, Start, Vm};
use tokio::time::timeout;

use crate::host::{Prepared, file_of};
use crate::restore::{Memory, working_set_of};
use crate::{Error, Launch, Machine, Result, Snapshot};

/// How long the guest may take to flush its disk, and then to freeze its workload.
const PREPARE_LIMIT: Duration = Duration::from_secs(60);
const FREEZE_LIMIT: Duration = Duration::from_secs(10);

/// Each fork adds a layer to the overlay until a capture is stored, and a read may pass through them all.
const MAX_UNSTORED_LAYERS: usize = 16;

/// What a machine knows of its origin. One that another daemon started knows nothing.
#[derive(Default)]
pub(crate) struct Origin {
    /// The memory in the file that the guest has mapped.
    flat: Option<ManifestId>,
    /// Keep the origin until the caller has recorded it.
    pins: Mutex<Vec<Pin>>,
}

impl Origin {
    pub(crate) fn new(flat: ManifestId, pins: Vec<Pin>) -> Self {
        Self { flat: Some(flat), pins: Mutex::new(pins) }
    }
}

/// A machine at one moment, not yet hashed.
#[derive(Clone)]
pub struct Capture {
    parts: Arc<rewarm_vmm::Capture>,
    origin: Snapshot,
    /// How long the guest's processes stood still.
    pub pause: Duration,
}

/// A capture that is durable.
pub struct Stored {
    /// It is kept from collection while this lives, and so is the origin that it replaces.
    pub snapshot: Snapshot,
    /// How much memory the capture held.
    pub changed_bytes: u64,
    /// What it added to the store.
    pub added_bytes: u64,
    /// What keeps it.
    pub pins: Vec<Pin>,
}

impl Machine {
    /// Captures the machine, which then runs on.
    pub async fn capture(&self, origin: &Snapshot) -> Result<Capture> {
        self.host().require_room()?;
        let (capturing, prepared) =
            tokio::join!(self.on_vm(Vm::prepare_capture), self.make_ready(Call::Prepare, PREPARE_LIMIT));
        let capturing = capturing?;
        let () = prepared?;
        let started = Instant::now();
        let captured = async {
            self.make_ready(Call::Freeze, FREEZE_LIMIT).await?;
            Ok::<_, Error>(self.on_vm(|vm| vm.capture(capturing, true)).await?)
        };
        let captured = captured.await;
        self.guest().wake(None);
        let capturing = captured?;
        let pause = started.elapsed();
        let parts = self.on_vm(|vm| vm.finish_capture(capturing)).await?;
        Ok(Capture { parts: Arc::new(parts), origin: origin.clone(), pause })
    }

    /// Captures the machine and leaves it paused, whether or not its guest cooperates. After a failure,
    /// [`resume`](Self::resume) it.
    pub async fn capture_last(&self, origin: &Snapshot) -> Result<Capture> {
        self.host().require_room()?;
        let started = Instant::now();
        // Flushing after the freeze leaves the disk with all that was written, in case it is booted afresh.
        for (call, limit) in [(Call::Freeze, FREEZE_LIMIT), (Call::Prepare, PREPARE_LIMIT)] {
            match self.make_ready(call, limit).await {
                Err(Error::NotReady) => break,
                result => result?,
            }
        }
        self.capture_paused(origin, started).await
    }

    async fn capture_paused(&self, origin: &Snapshot, started: Instant) -> Result<Capture> {
        let parts = self.on_vm(|vm| vm.finish_capture(vm.capture(vm.prepare_capture()?, false)?)).await?;
        Ok(Capture { parts: Arc::new(parts), origin: origin.clone(), pause: started.elapsed() })
    }

    /// Stores a frozen machine as a snapshot that gets a flat file of its own, and has nothing recorded yet.
    pub(crate) async fn store_whole(&self, origin: &Snapshot) -> Result<Stored> {
        let stored = self.store(&self.capture_paused(origin, Instant::now()).await?).await?;
        let snapshot = Snapshot {
            memory_base: None,
            working_set: None,
            tests_working_set: None,
            reads: None,
            ..stored.snapshot
        };
        Ok(Stored { snapshot, ..stored })
    }

    /// A workload that is waiting for its disk makes the guest init refuse a freeze, yet cannot run on before a thaw.
    async fn make_ready(&self, call: Call, limit: Duration) -> Result<()> {
        match timeout(limit, self.guest().call(call)).await.map_err(|_| Error::NotReady)? {
            Ok(_) | Err(rewarm_guest::Error::Refused(_)) => Ok(()),
            Err(error) => Err(self.explain(error).await),
        }
    }

    /// Hashes and stores what a capture changed.
    pub async fn store(&self, capture: &Capture) -> Result<Stored> {
        let host = Arc::clone(self.host());
        let flat = self.origin().flat;
        let Capture { parts, origin, .. } = capture.clone();
        self.on_vm(move |vm| {
            let store = host.store();
            let overlay = vm.overlay();
            let mut pins = origin.pin(store)?;
            // The disk goes first, so that the guest's page cache is found in the store already.
            let disk = match &parts.frozen {
                Some(frozen) => store.commit_frozen(&overlay, frozen)?,
                None => store.commit(&overlay)?,
            };
            let delta = Delta::open(
                parts.memory.try_clone().map_err(Error::in_memory)?,
                origin.machine.memory_bytes,
            )?;
            let memory = store.ingest_delta(&store.pin(origin.memory)?, &delta)?;
            let state = store.ingest_bytes(&parts.state)?;
            let snapshot = Snapshot {
                disk: disk.manifest,
                memory: memory.manifest,
                memory_base: flat.or(origin.memory_base).or(Some(origin.memory)),
                state: state.manifest,
                ..origin
            };
            let changed_bytes = delta.written().iter().map(|(range, _)| range.end - range.start).sum();
            let added_bytes = disk.added_bytes + memory.added_bytes + state.added_bytes;
            pins.extend([disk.pin, memory.pin, state.pin]);
            Ok(Stored { snapshot, changed_bytes, added_bytes, pins })
        })
        .await
    }

    /// Makes `stored` the origin, once the caller has recorded that. Until this succeeds the next capture is
    /// only larger than it need be.
    pub async fn settle(&self, capture: &Capture, stored: &Stored) -> Result<()> {
        self.origin().pins.lock().unwrap_or_else(PoisonError::into_inner).clear();
        let Some(frozen) = capture.parts.frozen else { return Ok(()) };
        let host = Arc::clone(self.host());
        let disk = stored.snapshot.disk;
        self.on_vm(move |vm| Ok(vm.settle(frozen, &host.store().reader(&host.store().pin(disk)?)?)?)).await
    }

    /// Whether a capture should be stored before the next fork.
    pub async fn has_many_layers(&self) -> Result<bool> {
        let overlay = self.on_vm(|vm| Overlay::inspect(&vm.overlay())).await?;
        Ok(overlay.is_some_and(|overlay| overlay.layers >= MAX_UNSTORED_LAYERS))
    }

    /// Starts a copy of the machine as it was at `capture`, which is its latest and not yet settled. Nothing
    /// is hashed: the copy has the same origin, and holds the capture's changes as its own.
    pub async fn fork(&self, capture: &Capture, launch: Launch) -> Result<Machine> {
        let Capture { parts, origin, .. } = capture.clone();
        let frozen = parts.frozen.ok_or(Error::Paused)?;
        let host = Arc::clone(self.host());
        let parent = Vm::overlay_in(&self.host().directory(self.id()));
        // On `qemu` a capture holds all that differs from the mapped file.
        let flat = self.origin().flat.filter(|_| launch.platform.engine() == Engine::Qemu);
        let config = launch.config(origin.machine, origin.disk_bytes);
        let forked = self.host().launch(None, config, launch.policy, move |store, directory| {
            let pins = origin.pin(store)?;
            let mapped =
                flat.and_then(|flat| Some(Memory { flat, file: store.materialized(flat)?, stored: None }));
            let Memory { flat, file: memory, stored } = mapped.map_or_else(|| host.memory_of(&origin), Ok)?;
            let start = Start::Restore {
                memory,
                state: file_of("rewarm-state", &parts.state)?,
                working_set: working_set_of(store, &origin)?,
                stored,
                captured: Some(parts.memory.try_clone().map_err(Error::in_memory)?),
            };
            let disk = store.pin(Overlay::branch(&parent, &frozen, &Vm::overlay_in(directory))?)?;
            Ok(Prepared { disk, start, origin: Origin::new(flat, pins) })
        });
        forked.await.inspect(Machine::wake_as_new)
    }
}
