//! How many VMs run at once, and the queue for a place among them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rewarm_machine::lock;
use rewarm_records::{Change, Records};
use serde::Deserialize;

use crate::{Error, Result, Runtime};

/// An idle VM holds little of its own, since its clean memory is shared.
const HOST_BYTES_PER_VM: u64 = 128 << 20;
/// A guest that ends by itself frees its place without a word, so a request in the queue looks again this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The `[leases]` of `config.toml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// How many VMs may run at once, builds apart.
    pub max_vms: usize,
    /// How long a request waits for a place.
    #[serde(with = "humantime_serde")]
    pub queue_timeout: Duration,
    /// How long a paused VM is kept.
    #[serde(with = "humantime_serde")]
    pub keep_paused: Duration,
    /// How many VM processes wait for a guest, on `kvm`.
    pub blank_processes: u8,
}

impl Default for Rules {
    fn default() -> Self {
        let memory = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |host| host.ram_total());
        Self {
            max_vms: usize::try_from(memory / HOST_BYTES_PER_VM).unwrap_or(usize::MAX),
            queue_timeout: Duration::from_secs(30),
            keep_paused: Duration::from_hours(30 * 24),
            blank_processes: 2,
        }
    }
}

#[derive(Default)]
pub(crate) struct Capacity {
    rules: Mutex<Rules>,
    /// VMs that are starting, and are not in the table yet.
    starting: Arc<AtomicUsize>,
    /// It is fair, so requests are served in order.
    queue: tokio::sync::Mutex<()>,
}

/// Room for VMs that are starting. Drop it once they are in the table.
pub(crate) struct Places {
    starting: Arc<AtomicUsize>,
    count: usize,
    records: Arc<Records>,
}

impl Drop for Places {
    fn drop(&mut self) {
        self.starting.fetch_sub(self.count, Ordering::SeqCst);
        self.records.announce(Change::Vms);
    }
}

impl Runtime {
    /// Applies from now on. No VM that runs is ended for it.
    pub fn set_rules(&self, rules: Rules) {
        *lock(&self.capacity.rules) = rules;
    }

    /// The rules that apply.
    pub fn rules(&self) -> Rules {
        *lock(&self.capacity.rules)
    }

    /// Waits for room, which warm VMs give up.
    pub(crate) async fn places(&self, count: usize) -> Result<Places> {
        let Rules { max_vms, queue_timeout, .. } = self.rules();
        if count > max_vms {
            return Err(Error::Full { max_vms, waited: Duration::ZERO });
        }
        let wait = async {
            let _first = self.capacity.queue.lock().await;
            let mut changes = self.records().subscribe();
            loop {
                if let Some(places) = self.take_places(count) {
                    return places;
                }
                if !self.discard_warm(1, |_| true) {
                    _ = tokio::time::timeout(
                        RECHECK_INTERVAL,
                        changes.wait_for(|change| *change == Change::Vms),
                    )
                    .await;
                }
            }
        };
        self.clock().timeout(queue_timeout, wait).await.ok_or(Error::Full { max_vms, waited: queue_timeout })
    }

    /// Room that nobody is waiting for.
    pub(crate) fn spare_place(&self) -> Option<Places> {
        let _first = self.capacity.queue.try_lock().ok()?;
        self.take_places(1)
    }

    /// Whether nobody waits for a place, and one more VM would still leave one. Warm VMs give theirs up.
    pub fn has_room_to_spare(&self) -> bool {
        let taken = self.load();
        self.capacity.queue.try_lock().is_ok() && (taken == 0 || taken + 2 <= self.rules().max_vms)
    }

    /// How many VMs run or are starting, warm ones apart.
    pub fn load(&self) -> usize {
        let running = self.vms().iter().filter(|vm| vm.is_running()).count().saturating_sub(self.warm_vms());
        self.capacity.starting.load(Ordering::SeqCst) + running
    }

    /// A VM that has just started is counted twice for a moment, and never missed.
    fn take_places(&self, count: usize) -> Option<Places> {
        let starting = Arc::clone(&self.capacity.starting);
        let taken = starting.load(Ordering::SeqCst) + self.vms().iter().filter(|vm| vm.is_running()).count();
        (taken + count <= self.rules().max_vms).then(|| {
            starting.fetch_add(count, Ordering::SeqCst);
            Places { starting, count, records: Arc::clone(self.records()) }
        })
    }
}
