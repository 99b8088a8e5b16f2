//! VM processes that are started ahead, so that a restore on `kvm` waits for neither a program nor a KVM VM.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rewarm_vmm::Blank;

use crate::{Host, blocking, lock};

/// Starting a process would take a core from the restore that has just used one.
const REFILL_DELAY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Blanks {
    ready: Mutex<Vec<Blank>>,
    wanted: AtomicUsize,
    /// Held while the list is filled up.
    refilling: tokio::sync::Mutex<()>,
}

impl Blanks {
    /// The one that has waited longest, and so is surest to be ready.
    pub(crate) fn take(&self) -> Option<Blank> {
        let mut ready = lock(&self.ready);
        ready.retain_mut(Blank::is_alive);
        (!ready.is_empty()).then(|| ready.remove(0))
    }

    fn are_too_few(&self) -> bool {
        lock(&self.ready).len() < self.wanted.load(Ordering::Relaxed)
    }
}

impl Host {
    /// Sets how many blank processes to keep, from the next VM on `kvm` on. At first there are none. It blocks.
    pub fn keep_blanks(&self, count: usize) {
        self.blanks.wanted.store(count, Ordering::Relaxed);
        lock(&self.blanks.ready).truncate(count);
    }

    pub(crate) fn refill_blanks_soon(self: &Arc<Self>) {
        let host = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(REFILL_DELAY).await;
            let Some(host) = host.upgrade() else { return };
            let _refilling = host.blanks.refilling.lock().await;
            while host.blanks.are_too_few() {
                let program = host.programs.vm.clone();
                match blocking(move || Blank::spawn(&program)).await {
                    Ok(blank) => lock(&host.blanks.ready).push(blank),
                    Err(error) => return tracing::warn!("cannot start a blank VM process: {error}"),
                }
            }
        });
    }
}
