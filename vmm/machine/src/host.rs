//! What all machines on one data directory share, and the ways of getting one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rewarm_blockstore::{Flushes, ManifestId, Overlay, Pin, Store};
use rewarm_network::Policy;
use rewarm_types::VmId;
use rewarm_types::vm::EngineChoice;
use rewarm_vmm::{Config, Disk, Engine, Limits, Platform, Start, Vm};
use tokio::sync::{OnceCell, RwLock};

use crate::blanks::Blanks;
use crate::capture::Origin;
use crate::process::{self, Directory, Process};
use crate::restore::Proven;
use crate::{Clock, Error, Machine, Result, SystemClock, blocking};

/// The two programs that every VM needs.
#[derive(Clone, Debug)]
pub struct Programs {
    /// The `rewarm-vm` binary.
    pub vm: PathBuf,
    /// The guest init, a static binary.
    pub guest_init: &'static [u8],
}

/// The engine that a choice comes to on this host.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The engine.
    pub platform: Platform,
    /// Why `auto` fell back to emulation, if it did.
    pub fallback: Option<String>,
}

/// How to run a machine, whatever it starts from.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The engine.
    pub platform: Platform,
    /// What the guest may reach.
    pub policy: Policy,
    /// What it may take of the host.
    pub limits: Limits,
    /// A machine that a crash would discard can ignore its flushes.
    pub flushes: Flushes,
}

impl Launch {
    pub(crate) fn config(&self, machine: rewarm_vmm::Machine, disk_bytes: u64) -> Config {
        let platform = self.platform.clone();
        let limits = self.limits.clone();
        let disk = Disk { bytes: disk_bytes, flushes: self.flushes };
        Config { platform, machine, disk, limits, record_working_set: false }
    }
}

/// What a VM process starts from.
pub(crate) struct Prepared {
    /// The base of its overlay.
    pub(crate) disk: Pin,
    pub(crate) start: Start,
    pub(crate) origin: Origin,
}

/// A machine to boot.
pub struct Boot {
    /// The guest's size.
    pub size: rewarm_vmm::Machine,
    /// An ELF kernel.
    pub kernel: PathBuf,
    /// An initramfs whose `/init` is [`Programs::guest_init`].
    pub initramfs: Vec<u8>,
    /// An ext4 root file system.
    pub disk: ManifestId,
    /// The size of the guest's disk, at least that of `disk`.
    pub disk_bytes: u64,
}

/// The store and the VM directories of one data directory.
pub struct Host {
    data_dir: PathBuf,
    store: Arc<Store>,
    clock: Arc<dyn Clock>,
    pub(crate) programs: Programs,
    pub(crate) blanks: Blanks,
    kvm: OnceCell<Platform>,
    qemu: OnceCell<Platform>,
    allows_no_landlock: AtomicBool,
    pub(crate) proven: Proven,
    /// Every VM process holds this for reading.
    alive: Arc<RwLock<()>>,
}

impl Host {
    /// The caller must be the only user of `data_dir`.
    pub fn open(data_dir: &Path, programs: Programs) -> Result<Arc<Self>> {
        Ok(Self::new(data_dir, programs, Arc::new(Store::open(data_dir)?), Arc::new(SystemClock)))
    }

    /// The same, with a store that is open already.
    pub fn new(data_dir: &Path, programs: Programs, store: Arc<Store>, clock: Arc<dyn Clock>) -> Arc<Self> {
        Arc::new(Self {
            data_dir: data_dir.to_owned(),
            store,
            clock,
            programs,
            blanks: Blanks::default(),
            kvm: OnceCell::new(),
            qemu: OnceCell::new(),
            allows_no_landlock: AtomicBool::new(false),
            proven: Proven::default(),
            alive: Arc::default(),
        })
    }

    /// The clock that leases, sessions and retention go by.
    pub fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    /// The data directory.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The block store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The guest init's binary.
    pub fn guest_init(&self) -> &'static [u8] {
        self.programs.guest_init
    }

    /// Sets whether VMs may start on a kernel without Landlock. At first they may not.
    pub fn allow_no_landlock(&self, is_allowed: bool) {
        self.allows_no_landlock.store(is_allowed, Ordering::Relaxed);
    }

    /// Refuses a host whose jail would be incomplete, unless that is allowed.
    fn check_jail(&self) -> Result<()> {
        let is_fit = self.allows_no_landlock.load(Ordering::Relaxed) || rewarm_vmm::has_landlock();
        if is_fit { Ok(()) } else { Err(Error::NoLandlock) }
    }

    /// Finds the engine for `choice`. Only success is remembered, so mending the host needs no restart.
    pub async fn select(&self, choice: EngineChoice) -> Result<Selection> {
        let (engine, fallback) = match choice {
            EngineChoice::Kvm => (Engine::Kvm, None),
            EngineChoice::Qemu => (Engine::Qemu, None),
            EngineChoice::Auto => match self.platform(Engine::Kvm).await {
                Err(rewarm_vmm::Error::Kvm(problem)) => (Engine::Qemu, Some(problem.to_string())),
                _ => (Engine::Kvm, None),
            },
        };
        Ok(Selection { platform: self.platform(engine).await?, fallback })
    }

    async fn platform(&self, engine: Engine) -> rewarm_vmm::Result<Platform> {
        let known = if engine == Engine::Kvm { &self.kvm } else { &self.qemu };
        known.get_or_try_init(|| blocking(move || Platform::detect(engine))).await.cloned()
    }

    /// Boots a machine and waits for its guest init.
    pub async fn boot(self: &Arc<Self>, boot: Boot, launch: Launch) -> Result<Machine> {
        let memory = rewarm_vmm::memory_file("rewarm-guest-memory")?;
        memory.set_len(boot.size.memory_bytes).map_err(Error::in_memory)?;
        let kept = memory.try_clone().map_err(Error::in_memory)?;
        let platform = launch.platform.clone();
        let size = boot.size;
        let disk_bytes = boot.disk_bytes;
        let config = launch.config(size, disk_bytes);
        let mut machine = self
            .launch(None, config, launch.policy, move |store, _| {
                let kernel = File::open(&boot.kernel).map_err(Error::file(&boot.kernel))?;
                let initramfs = file_of("rewarm-initramfs", &boot.initramfs)?;
                let start = Start::Boot { memory, kernel, initramfs };
                Ok(Prepared { disk: store.pin(boot.disk)?, start, origin: Origin::default() })
            })
            .await?;
        machine.mark_booted(platform, size, kept, disk_bytes);
        // The time is sent only now, or it would be as old as the boot.
        machine.ready().await?;
        machine.wake_as_new();
        Ok(machine)
    }

    /// Takes over a machine that an earlier daemon [detached](Machine::detach).
    pub async fn attach(self: &Arc<Self>, id: VmId, policy: Policy) -> Result<Machine> {
        let path = self.directory(id);
        let alive = Arc::clone(&self.alive).read_owned().await;
        let (vm, ports) = blocking(move || Vm::attach(&path)).await?;
        let process = Process::new(vm, Directory { path: self.directory(id), is_new: false }, alive);
        process.mark_detached();
        let machine = Machine::connect(Arc::clone(self), id, process, ports, policy, Origin::default())?;
        machine.resume().await?;
        Ok(machine)
    }

    /// Starts a new VM, or a new process for the VM `resumed`. `prepare` gets its directory.
    pub(crate) async fn launch(
        self: &Arc<Self>,
        resumed: Option<VmId>,
        config: Config,
        policy: Policy,
        prepare: impl FnOnce(&Store, &Path) -> Result<Prepared> + Send + 'static,
    ) -> Result<Machine> {
        self.check_jail()?;
        let host = Arc::clone(self);
        let id = resumed.unwrap_or_else(VmId::random);
        let directory = Directory { path: self.directory(id), is_new: resumed.is_none() };
        let alive = Arc::clone(&self.alive).read_owned().await;
        let is_on_kvm = config.platform.engine() == Engine::Kvm;
        let (process, ports, origin, lazy_memory) = blocking(move || {
            let start = || {
                directory.prepare()?;
                // Once the VM has started, its overlay is what keeps the disk from collection.
                let Prepared { disk, start, origin } = prepare(&host.store, &directory.path)?;
                let base = host.store.reader(&disk)?;
                let lazy_memory = match &start {
                    Start::RestoreLazily { memory, .. } => Some(memory.share().0.manifest),
                    Start::Boot { .. } | Start::Restore { .. } => None,
                };
                let started = match is_on_kvm.then(|| host.blanks.take()).flatten() {
                    Some(blank) => Vm::start_in(blank, &directory.path, config, &base, &start),
                    None => Vm::start(&host.programs.vm, &directory.path, config, &base, &start),
                };
                Ok::<_, Error>((started?, origin, lazy_memory))
            };
            let ((vm, ports), origin, lazy_memory) = start().inspect_err(|_| directory.abandon())?;
            Ok::<_, Error>((Process::new(vm, directory, alive), ports, origin, lazy_memory))
        })
        .await?;
        if is_on_kvm {
            self.refill_blanks_soon();
        }
        let machine = Machine::connect(Arc::clone(self), id, process, ports, policy, origin)?;
        if let Some(memory) = lazy_memory {
            self.flatten_behind(&machine, memory);
        }
        Ok(machine)
    }

    /// Stores the disk of a VM that has no process, as of its last flush. `None` if it never had one.
    pub async fn salvage(self: &Arc<Self>, id: VmId) -> Result<Option<Pin>> {
        let host = Arc::clone(self);
        let overlay = Vm::overlay_in(&self.directory(id));
        blocking(move || {
            Overlay::inspect(&overlay)?.map(|_| Ok(host.store.commit(&overlay)?.pin)).transpose()
        })
        .await
    }

    /// Deletes the overlay of a VM that has no process, once all of it is stored.
    pub async fn clear(&self, id: VmId) -> Result<()> {
        let directory = self.directory(id);
        Ok(blocking(move || Vm::clear(&directory)).await?)
    }

    /// Where a VM keeps its overlay and log. Others may add files, which are deleted with it.
    pub fn directory(&self, id: VmId) -> PathBuf {
        self.data_dir.join("vms").join(id.to_string())
    }

    /// The VMs that have a directory, running or not.
    pub fn directories(&self) -> Result<Vec<VmId>> {
        let parent = self.data_dir.join("vms");
        match fs::read_dir(&parent).and_then(Iterator::collect::<std::io::Result<Vec<_>>>) {
            Ok(entries) => {
                Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Error::file(&parent)(error)),
        }
    }

    /// Each VM's overlay directory.
    pub fn overlays(&self) -> Result<Vec<(VmId, PathBuf)>> {
        Ok(self.directories()?.into_iter().map(|id| (id, Vm::overlay_in(&self.directory(id)))).collect())
    }

    /// Makes the directory of a VM that has no process, unless it is there.
    pub async fn make_directory(&self, id: VmId) -> Result<()> {
        let directory = self.directory(id);
        tokio::fs::create_dir_all(&directory).await.map_err(Error::file(&directory))
    }

    /// Deletes the files of a VM that is no longer running.
    pub async fn delete(&self, id: VmId) {
        let directory = self.directory(id);
        blocking(move || process::delete(&directory)).await;
    }

    /// Waits until every [`Machine`] has been dropped and, unless it was detached, is gone.
    pub async fn wait_for_machines(&self) {
        drop(self.alive.write().await);
    }
}

/// A file in memory that holds `bytes`, ready to be read.
pub(crate) fn file_of(name: &str, bytes: &[u8]) -> Result<File> {
    let file = rewarm_vmm::memory_file(name)?;
    file.write_all_at(bytes, 0).map_err(Error::in_memory)?;
    Ok(file)
}
