//! The memory of a guest that starts before its flat file exists.
//!
//! It begins as anonymous memory with every page missing. A thread reads each page that is touched from the store,
//! which needs no controller. Once the controller has built the flat file, that is mapped over all that is still
//! missing, and the guest is like any other. The pages that were read meanwhile stay its own, and count as changed.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use linux_raw_sys::general::UFFDIO_REGISTER_MODE_MISSING;
use rangemap::RangeSet;
use rewarm_blockstore::Reader;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};

use super::flat::{MAX_MAPPED_RUNS, clear, huge_holes, map_privately};
use super::{Region, Userfault, size};
use crate::engine::end;
use crate::error::{Context, Result};

/// What one fault reads. The store decodes about as much for any one page.
const FAULT_BYTES: u64 = 64 << 10;
const MAX_READ_BYTES: u64 = 1 << 20;

/// The parts of memory that have no content yet. Whoever replaces a mapping holds the lock, and takes its range out.
pub(crate) type Missing = Arc<Mutex<RangeSet<u64>>>;

pub(crate) struct Lazy {
    source: Arc<Source>,
    /// Ends the thread.
    stop: Arc<OwnedFd>,
    thread: JoinHandle<()>,
}

/// Fills missing pages. Any thread may use it.
pub(crate) struct Source {
    userfault: Userfault,
    stored: Reader,
    regions: Vec<Region>,
    missing: Missing,
}

impl Source {
    /// `regions` are anonymous and untouched, and stay mapped. Nothing may touch them before [`Lazy::start`].
    pub(crate) fn new(
        userfault: Userfault,
        stored: Reader,
        regions: Vec<Region>,
        missing: Missing,
    ) -> Result<Self> {
        userfault.register(&regions, UFFDIO_REGISTER_MODE_MISSING).context("making the memory lazy")?;
        let source = Self { userfault, stored, regions, missing };
        source.missing().extend(source.regions.iter().map(|region| region.bytes.clone()));
        Ok(source)
    }

    /// Fills what is missing of the whole pages at `address` in this process. The VM ends if the store lacks them.
    pub(crate) fn fill_at(&self, address: u64, bytes: u64) {
        for region in self.regions.iter().filter(|region| region.addresses().contains(&address)) {
            let start = region.bytes.start + (address - region.address);
            self.fill(region, start..region.bytes.end.min(start + bytes))
                .unwrap_or_else(|error| end(format_args!("reading the guest's memory: {error}")));
        }
    }

    fn fill(&self, region: &Region, bytes: Range<u64>) -> Result<()> {
        let mut content = Vec::new();
        let wanted = within(&self.missing(), &bytes);
        for part in wanted {
            for start in part.clone().step_by(size(MAX_READ_BYTES)) {
                let read = start..part.end.min(start + MAX_READ_BYTES);
                content.resize(size(read.end - start), 0);
                // Without the lock, so that several threads can decode.
                self.stored.read_at(&mut content, start)?;
                let mut missing = self.missing();
                for piece in within(&missing, &read) {
                    let content = &content[size(piece.start - start)..size(piece.end - start)];
                    self.userfault.fill(region.address_of(piece.start), content).context("filling a page")?;
                    missing.remove(piece);
                }
            }
        }
        Ok(())
    }

    fn serve(&self, stop: &OwnedFd) {
        loop {
            let mut waits = [PollFd::new(&self.userfault, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
            _ = rustix::event::poll(&mut waits, None);
            if !waits[1].revents().is_empty() {
                return;
            }
            while let Some(address) = self.userfault.next_fault() {
                // Guest memory is aligned to more than this.
                let start = address - address % FAULT_BYTES;
                self.fill_at(start, FAULT_BYTES);
                // The page may have been mapped anew since the fault, which wakes nobody.
                _ = self.userfault.wake(start, FAULT_BYTES);
            }
        }
    }

    /// Each range is mapped once, since the guest may write to it straight after.
    fn map_missing(&self, region: &Region, flat: &File) -> Result<()> {
        let mut runs = within(&self.missing(), &region.bytes);
        runs.sort_unstable_by_key(|run| std::cmp::Reverse(run.end - run.start));
        for short in runs.into_iter().skip(MAX_MAPPED_RUNS) {
            self.fill(region, short)?;
        }

        let holes = RangeSet::from_iter(huge_holes(flat, region.bytes.clone()).context("the memory file")?);
        let with_data = holes.gaps(&region.bytes).map(|range| (range, true));
        for (range, has_data) in with_data.chain(holes.iter().map(|hole| (hole.clone(), false))) {
            let mut missing = self.missing();
            for piece in within(&missing, &range) {
                let address = region.address_of(piece.start) as *mut u8;
                let bytes = size(piece.end - piece.start);
                // SAFETY: the piece is guest memory, and has no page yet.
                let mapped = unsafe {
                    if has_data {
                        map_privately(address, bytes, flat, piece.start)
                    } else {
                        clear(address, bytes)
                    }
                };
                mapped.context("mapping memory")?;
                missing.remove(piece);
            }
        }
        Ok(())
    }

    fn missing(&self) -> MutexGuard<'_, RangeSet<u64>> {
        self.missing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lazy {
    /// Starts the thread that answers faults.
    pub(crate) fn start(source: Arc<Source>) -> Result<Self> {
        let start = || -> io::Result<Self> {
            let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
            let serve = {
                let source = Arc::clone(&source);
                let stop = Arc::clone(&stop);
                move || source.serve(&stop)
            };
            let thread = thread::Builder::new().name("lazy-memory".to_owned()).spawn(serve)?;
            Ok(Self { source, stop, thread })
        };
        start().context("making the memory lazy")
    }

    /// Maps `flat`, which holds what the store does, over all that is missing. After a failure the rest stays lazy.
    pub(crate) fn map(&self, flat: &File) -> Result<()> {
        // Touching a mapping past the end of its file would be SIGBUS.
        if flat.metadata().context("the memory file")?.len() != self.source.stored.len() {
            return Err("it does not have the guest's size").context("the memory file");
        }
        self.source.regions.iter().try_for_each(|region| self.source.map_missing(region, flat))
    }

    /// Ends the thread. The userfaultfd is closed with the last use of the source.
    pub(crate) fn stop(self) {
        // Only a full counter makes this fail.
        _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        _ = self.thread.join();
    }
}

/// The parts of `set` that lie within `range`.
fn within(set: &RangeSet<u64>, range: &Range<u64>) -> Vec<Range<u64>> {
    set.overlapping(range).map(|part| part.start.max(range.start)..part.end.min(range.end)).collect()
}
