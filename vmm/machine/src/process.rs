//! A VM process and its directory, which go away together.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rewarm_vmm::Vm;
use tokio::sync::OwnedRwLockReadGuard;

use crate::{Error, Result};

/// Dropping it ends the VM and deletes a directory that is its own, unless it is detached. That takes
/// milliseconds, so it happens on another thread, and nobody's result waits for it.
pub(crate) struct Process {
    pub(crate) vm: Arc<Vm>,
    pub(crate) directory: Directory,
    detached: AtomicBool,
    /// Held until the VM is gone, so that the host can wait for that.
    alive: Option<OwnedRwLockReadGuard<()>>,
}

/// Where a VM keeps its files.
#[derive(Clone)]
pub(crate) struct Directory {
    pub(crate) path: PathBuf,
    /// False for a VM that is being resumed, whose directory holds the only record of its work.
    pub(crate) is_new: bool,
}

impl Directory {
    pub(crate) fn prepare(&self) -> Result<()> {
        if self.is_new {
            fs::create_dir_all(&self.path).map_err(Error::file(&self.path))
        } else {
            Ok(Vm::clear(&self.path)?)
        }
    }

    pub(crate) fn abandon(&self) {
        if self.is_new {
            delete(&self.path);
        }
    }
}

impl Process {
    pub(crate) fn new(vm: Vm, directory: Directory, alive: OwnedRwLockReadGuard<()>) -> Self {
        Self { vm: Arc::new(vm), directory, detached: AtomicBool::new(false), alive: Some(alive) }
    }

    pub(crate) fn mark_detached(&self) {
        self.detached.store(true, Ordering::Relaxed);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !*self.detached.get_mut() {
            let vm = Arc::clone(&self.vm);
            let directory = self.directory.clone();
            let alive = self.alive.take();
            std::thread::spawn(move || {
                vm.stop();
                directory.abandon();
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
