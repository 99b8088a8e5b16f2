//! What all machines on one data directory share, and the ways of getting one.

use std::fs::{self, File};
use std::io::{ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarm_blockstore::{Flushes, ManifestId, Pin, Store};
use rewarm_guest::protocol::Command;
use rewarm_network::Policy;
use rewarm_vmm::{Config, Disk, Engine, Platform, Start, Vm};
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, RwLock};

use crate::process::{self, Process};
use crate::{Error, Machine, Result, Snapshot, VmId, blocking};

const RECORDINGS: usize = 3;

/// The two programs that every VM needs.
#[derive(Clone, Debug)]
pub struct Programs {
    /// The `rewarm-vm` binary.
    pub vm: PathBuf,
    /// The guest agent, a static binary.
    pub agent: &'static [u8],
}

/// Which engine a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineChoice {
    /// `kvm` where it can run a stock kernel, and otherwise `qemu`.
    #[default]
    Auto,
    /// `kvm` or nothing.
    Kvm,
    /// `qemu` or nothing.
    Qemu,
}

/// The engine that a choice comes to on this host.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The engine.
    pub platform: Platform,
    /// Why `auto` fell back to emulation, if it did.
    pub fallback: Option<String>,
}

/// A machine to boot.
pub struct Boot {
    /// The engine.
    pub platform: Platform,
    /// The guest's size.
    pub size: rewarm_vmm::Machine,
    /// An ELF kernel.
    pub kernel: PathBuf,
    /// An initramfs whose `/init` is [`Programs::agent`].
    pub initramfs: Vec<u8>,
    /// An ext4 root file system.
    pub disk: ManifestId,
    /// The size of the guest's disk, at least that of `disk`.
    pub disk_bytes: u64,
    /// What the guest may reach.
    pub policy: Policy,
}

/// The store and the VM directories of one data directory.
pub struct Host {
    data_dir: PathBuf,
    store: Store,
    programs: Programs,
    kvm: OnceCell<Platform>,
    qemu: OnceCell<Platform>,
    /// Every VM process holds this for reading.
    alive: Arc<RwLock<()>>,
}

impl Host {
    /// The caller must be the only user of `data_dir`.
    pub fn open(data_dir: &Path, programs: Programs) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            data_dir: data_dir.to_owned(),
            store: Store::open(data_dir)?,
            programs,
            kvm: OnceCell::new(),
            qemu: OnceCell::new(),
            alive: Arc::default(),
        }))
    }

    /// The data directory.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The block store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The guest agent's binary.
    pub fn agent(&self) -> &'static [u8] {
        self.programs.agent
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

    /// Boots a machine and waits for its agent. A crash discards it, so its flushes are ignored.
    pub async fn boot(self: &Arc<Self>, boot: Boot) -> Result<Machine> {
        let memory = rewarm_vmm::memory_file("rewarm-guest-memory")?;
        let in_memory = || Error::file(Path::new("a file in memory"));
        memory.set_len(boot.size.memory_bytes).map_err(in_memory())?;
        let kept = memory.try_clone().map_err(in_memory())?;
        let (platform, size, policy) = (boot.platform.clone(), boot.size, boot.policy.clone());
        let disk_bytes = boot.disk_bytes;
        let mut machine = self
            .launch(boot.disk, policy, move |_| {
                let kernel = File::open(&boot.kernel).map_err(Error::file(&boot.kernel))?;
                let mut initramfs = rewarm_vmm::memory_file("rewarm-initramfs")?;
                initramfs.write_all(&boot.initramfs).and_then(|()| initramfs.rewind()).map_err(in_memory())?;
                let disk = Disk { bytes: disk_bytes, flushes: Flushes::Ignore };
                let config =
                    Config { platform: boot.platform, machine: boot.size, disk, record_working_set: false };
                Ok((config, Start::Boot { memory, kernel, initramfs }))
            })
            .await?;
        machine.mark_booted(platform, size, kept, disk_bytes);
        // The time is sent only now, or it would be as old as the boot.
        machine.ready().await?;
        machine.wake_as_new();
        Ok(machine)
    }

    /// Restores a private copy of `snapshot`. It returns as soon as the vCPUs run, so that the first
    /// command reaches the agent together with the time and its new identity.
    pub async fn restore(
        self: &Arc<Self>,
        snapshot: &Snapshot,
        platform: Platform,
        policy: Policy,
        flushes: Flushes,
    ) -> Result<Machine> {
        self.resume(snapshot, platform, policy, flushes, false).await
    }

    /// Runs `command` in a few copies of `snapshot`, and notes in it the pages that they touch, for later
    /// restores to map ahead. Which pages those are depends on which vCPU does what, so one copy is too few.
    /// The pin is that of the new list.
    pub async fn record_working_set(
        self: &Arc<Self>,
        snapshot: &mut Snapshot,
        command: &Command,
    ) -> Result<Option<Pin>> {
        let mut recorded = None;
        if snapshot.platform.engine() == Engine::Kvm {
            for _ in 0..RECORDINGS {
                let machine = self
                    .resume(snapshot, snapshot.platform.clone(), Policy::offline(), Flushes::Ignore, true)
                    .await?;
                machine.run(command.clone(), None, |_, _| {}).await?;
                // Each copy maps the previous set ahead, so its own includes that.
                recorded = machine.working_set().await?;
                let working_set = recorded.as_ref().map(Pin::manifest);
                if let Some(previous) = std::mem::replace(&mut snapshot.working_set, working_set) {
                    self.store.evict(previous)?;
                }
            }
        }
        Ok(recorded)
    }

    async fn resume(
        self: &Arc<Self>,
        snapshot: &Snapshot,
        platform: Platform,
        policy: Policy,
        flushes: Flushes,
        record_working_set: bool,
    ) -> Result<Machine> {
        if let Some(obstacle) = snapshot.obstacle(&platform) {
            return Err(Error::Incompatible(obstacle));
        }
        let snapshot = snapshot.clone();
        let machine = self
            .launch(snapshot.disk, policy, move |store| {
                let disk = Disk { bytes: snapshot.disk_bytes, flushes };
                let start = Start::Restore {
                    memory: cached(store, snapshot.memory)?,
                    state: cached(store, snapshot.state)?,
                    working_set: snapshot.working_set.map(|id| cached(store, id)).transpose()?,
                };
                Ok((Config { platform, machine: snapshot.machine, disk, record_working_set }, start))
            })
            .await?;
        machine.wake_as_new();
        Ok(machine)
    }

    /// Takes over a machine that an earlier daemon [detached](Machine::detach).
    pub async fn attach(self: &Arc<Self>, id: VmId, policy: Policy) -> Result<Machine> {
        let (directory, alive) = (self.directory(id), Arc::clone(&self.alive).read_owned().await);
        let (process, ports) = blocking(move || Process::attach(directory, alive)).await?;
        let machine = Machine::connect(Arc::clone(self), id, process, ports, policy)?;
        machine.resume().await?;
        Ok(machine)
    }

    async fn launch(
        self: &Arc<Self>,
        disk: ManifestId,
        policy: Policy,
        prepare: impl FnOnce(&Store) -> Result<(Config, Start)> + Send + 'static,
    ) -> Result<Machine> {
        let (host, id, alive) =
            (Arc::clone(self), VmId::random(), Arc::clone(&self.alive).read_owned().await);
        let (process, ports) = blocking(move || {
            // Once the VM has started, its overlay is what keeps the disk from collection.
            let disk = host.store.pin(disk)?;
            let base = host.store.reader(&disk)?;
            let (config, start) = prepare(&host.store)?;
            Process::start(&host.programs.vm, host.directory(id), config, &base, &start, alive)
        })
        .await?;
        Machine::connect(Arc::clone(self), id, process, ports, policy)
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

/// `cache/` may be deleted at any time, also between filling a file and opening it.
fn cached(store: &Store, manifest: ManifestId) -> Result<File> {
    let path = store.materialize(manifest)?;
    match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => File::open(store.materialize(manifest)?),
        opened => opened,
    }
    .map_err(Error::file(&path))
}
