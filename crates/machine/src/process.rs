//! A VM process and its directory, which go away together.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rewarm_blockstore::Reader;
use rewarm_vmm::{Config, Ports, Start, Vm};
use tokio::sync::OwnedRwLockReadGuard;

use crate::{Error, Result};

/// Dropping it ends the VM and deletes its files, unless it is detached. That takes milliseconds, so
/// it happens on another thread, and nobody's result waits for it.
pub(crate) struct Process {
    pub(crate) vm: Arc<Vm>,
    pub(crate) directory: PathBuf,
    detached: AtomicBool,
    /// Held until the VM is gone, so that the host can wait for that.
    alive: Option<OwnedRwLockReadGuard<()>>,
}

impl Process {
    pub(crate) fn start(
        program: &Path,
        directory: PathBuf,
        config: Config,
        base: &Reader,
        start: &Start,
        alive: OwnedRwLockReadGuard<()>,
    ) -> Result<(Self, Ports)> {
        fs::create_dir_all(&directory).map_err(Error::file(&directory))?;
        let (vm, ports) =
            Vm::start(program, &directory, config, base, start).inspect_err(|_| delete(&directory))?;
        Ok((
            Self { vm: Arc::new(vm), directory, detached: AtomicBool::new(false), alive: Some(alive) },
            ports,
        ))
    }

    pub(crate) fn attach(directory: PathBuf, alive: OwnedRwLockReadGuard<()>) -> Result<(Self, Ports)> {
        let (vm, ports) = Vm::attach(&directory)?;
        Ok((Self { vm: Arc::new(vm), directory, detached: AtomicBool::new(true), alive: Some(alive) }, ports))
    }

    pub(crate) fn mark_detached(&self) {
        self.detached.store(true, Ordering::Relaxed);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !*self.detached.get_mut() {
            let (vm, directory, alive) = (Arc::clone(&self.vm), self.directory.clone(), self.alive.take());
            std::thread::spawn(move || {
                vm.stop();
                delete(&directory);
                drop(alive);
            });
        }
    }
}

pub(crate) fn delete(directory: &Path) {
    match fs::remove_dir_all(directory) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            tracing::warn!("cannot delete {}: {error}", directory.display());
        }
        _ => {}
    }
}
