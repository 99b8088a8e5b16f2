//! Cold restores that start from the store, while their flat file is built behind them.

use std::sync::Arc;
use std::time::Duration;

use rewarm_blockstore::{ManifestId, Reader, Store};

use crate::restore::cached;
use crate::{Host, Machine, Result};

/// Building the file takes every core, so the guest's first command goes first.
const FLATTENING_DELAY: Duration = Duration::from_secs(1);

/// What a VM process reads `memory` from, if it may do without the flat file.
///
/// Memory that is at a remote is never lazy. The guest would wait for it frame by frame, and stand still in an outage.
pub(crate) fn source(store: &Store, memory: ManifestId) -> Result<Option<Reader>> {
    if !rewarm_vmm::restores_lazily() {
        return Ok(None);
    }
    Ok(Some(store.reader(&store.pin(memory)?)?).filter(Reader::is_local))
}

impl Host {
    /// Builds the flat file of a lazy machine's `memory`, for later restores too, and gives it to the machine. If that
    /// fails or this process ends, the machine goes on reading from the store.
    pub(crate) fn flatten_behind(self: &Arc<Self>, machine: &Machine, memory: ManifestId) {
        tracing::info!("{} runs ahead of its memory's flat file", machine.id());
        let host = Arc::downgrade(self);
        let vm = machine.weak_vm();
        let flatten = move || -> Result<()> {
            std::thread::sleep(FLATTENING_DELAY);
            let Some(host) = host.upgrade() else { return Ok(()) };
            let flat = cached(host.store(), memory)?;
            Ok(vm.upgrade().map_or(Ok(()), |vm| vm.map_memory(&flat))?)
        };
        std::thread::spawn(move || {
            if let Err(error) = flatten() {
                tracing::warn!("a VM's memory stays lazy: {error}");
            }
        });
    }
}
