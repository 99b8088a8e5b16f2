//! Which pages of a restored guest have changed, and copying changes out of it and into it.
//!
//! Memory is a private mapping, so a page that anyone wrote, vCPU or device, is no longer the file's. Such
//! pages are *unsettled* from the capture that finds them until the controller says that one is stored. Each
//! capture holds all unsettled pages, so one that is lost, or only forked, loses nothing.

mod buffer;
mod copy;
mod flat;
mod lazy;
mod protection;
mod scan;
#[cfg(test)]
mod tests;
mod userfault;

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rangemap::RangeSet;
use rewarm_blockstore::Delta;
use rustix::process::Pid;

pub(crate) use self::buffer::{Buffer, CaptureFiles, MAX_CAPTURE_IN_MEMORY_BYTES};
pub(crate) use self::flat::{READ_WRITE, clear, huge_holes};
pub(crate) use self::lazy::{Lazy, Missing, Source};
pub(crate) use self::protection::Protection;
use self::scan::{Scanner, Wanted};
pub(crate) use self::userfault::Userfault;
use crate::error::{Context, Result};

pub(crate) const PAGE_BYTES: usize = 4096;
pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Changed pages that lie closer than this are protected by one call. The guest faults in again what lies between them.
const MAX_PROTECTED_GAP_BYTES: u64 = 32 * PAGE_BYTES as u64;

/// A part of guest memory that is contiguous in its owner's address space. Ranges elsewhere in this module
/// are of the memory file.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub(crate) bytes: Range<u64>,
    pub(crate) address: u64,
}

impl Region {
    fn addresses(&self) -> Range<u64> {
        self.address..self.address_of(self.bytes.end)
    }

    /// Where the byte at `offset` of the memory file is.
    fn address_of(&self, offset: u64) -> u64 {
        self.address + (offset - self.bytes.start)
    }
}

/// The process that has the guest's memory mapped.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    /// This one. It can tell what changed since the last capture, where the host has write protection.
    Own,
    /// Its child. All that changed since the restore counts each time.
    Child(Pid),
}

/// What the balloon has given back since the last capture. No scan shows it.
pub(crate) type Discarded = Arc<Mutex<RangeSet<u64>>>;

pub(crate) struct Pages {
    owner: Owner,
    regions: Vec<Region>,
    discarded: Discarded,
    /// From the first capture on, since it slows the faults of a restore.
    protection: Option<Protection>,
    may_protect: bool,
    written: RangeSet<u64>,
    zeroed: RangeSet<u64>,
}

impl Pages {
    /// `regions` stay mapped, privately, for as long as this lives.
    pub(crate) fn new(owner: Owner, regions: Vec<Region>, discarded: Discarded) -> Self {
        let (written, zeroed) = Default::default();
        let may_protect = matches!(owner, Owner::Own);
        Self { owner, regions, discarded, protection: None, may_protect, written, zeroed }
    }

    /// Makes each capture hold all that changed since the restore. Call it before the first.
    pub(crate) fn forgo_protection(&mut self) {
        self.may_protect = false;
    }

    /// Brings the memory of a guest that has not run yet from its file's state to its snapshot's.
    pub(crate) fn apply(&mut self, changes: &Changes) -> Result<()> {
        for delta in changes.stored.iter().chain(&changes.captured) {
            copy::into_guest(self.owner, &self.regions, delta).context("restoring changed memory")?;
        }
        if let Some(captured) = &changes.captured {
            self.written.extend(captured.written().iter().map(|(range, _)| range.clone()));
            self.zeroed.extend(captured.zeroed().iter().cloned());
        }
        Ok(())
    }

    /// Makes a file ready for a capture while the guest runs, since copying to new pages is several times slower.
    pub(crate) fn prepare(&mut self, files: CaptureFiles) -> Result<Buffer> {
        let mut expected = self.written.clone();
        let wanted = if self.protection.is_some() { Wanted::Unprotected } else { Wanted::Private };
        self.scan(wanted, &mut expected)?;
        let bytes = total(&expected);
        Buffer::new(files, bytes + bytes / 16 + (2 << 20)).context("making room for a capture")
    }

    /// Copies the unsettled pages of a paused guest.
    pub(crate) fn capture(&mut self, buffer: &mut Buffer) -> Result<()> {
        let discarded = std::mem::take(&mut *self.discarded.lock().unwrap_or_else(PoisonError::into_inner));
        for range in discarded {
            self.written.remove(range.clone());
            self.zeroed.insert(range);
        }
        if self.may_protect {
            // The balloon makes new mappings, which need registering too.
            let protection = self.protection.take().or_else(|| Protection::new().ok());
            self.protection = protection.filter(|protection| protection.register(&self.regions).is_ok());
        }
        let mut written = std::mem::take(&mut self.written);
        let scanned = match self.protection {
            Some(_) => self.protect_changed(&mut written),
            None => self.scan(Wanted::Private, &mut written),
        };
        self.written = written;
        // A failed scan may have protected pages that it did not report. Without protection all count again.
        scanned.inspect_err(|_| self.protection = None)?;
        let [written, zeroed] = [&self.written, &self.zeroed].map(|set| set.iter().cloned().collect());
        buffer.fill(self.owner, &self.regions, written, zeroed).context("copying changed memory")
    }

    /// The last capture is stored, and later ones are relative to it.
    pub(crate) fn settle(&mut self) {
        self.written.clear();
        self.zeroed.clear();
    }

    /// KVM drops its own mappings of all that a protecting scan passes over, changed or not. So a first scan, which
    /// protects nothing, finds the few places for that.
    fn protect_changed(&self, found: &mut RangeSet<u64>) -> Result<()> {
        let scanner = Scanner::open(self.owner).context("opening pagemap")?;
        let mut protect = |region: &Region| {
            let mut spans: Vec<Range<u64>> = Vec::new();
            scanner.scan(region, Wanted::Unprotected, &mut |changed| match spans.last_mut() {
                Some(span) if changed.start.saturating_sub(span.end) <= MAX_PROTECTED_GAP_BYTES => {
                    span.end = span.end.max(changed.end)
                }
                _ => spans.push(changed),
            })?;
            spans.into_iter().try_for_each(|bytes| {
                let span = Region { address: region.address_of(bytes.start), bytes };
                scanner.scan(&span, Wanted::UnprotectedAndProtect, &mut |range| found.insert(range))
            })
        };
        self.regions.iter().try_for_each(&mut protect).context("finding changed memory")
    }

    fn scan(&self, wanted: Wanted, found: &mut RangeSet<u64>) -> Result<()> {
        let scanner = Scanner::open(self.owner).context("opening pagemap")?;
        let scan = |region| scanner.scan(region, wanted, &mut |range| found.insert(range));
        self.regions.iter().try_for_each(scan).context("finding changed memory")
    }
}

/// How a guest's memory differs from its file.
#[derive(Default)]
pub(crate) struct Changes {
    /// What a snapshot in the store adds.
    pub(crate) stored: Option<Delta>,
    /// What a capture adds to that.
    pub(crate) captured: Option<Delta>,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.stored.is_none() && self.captured.is_none()
    }
}

fn total(set: &RangeSet<u64>) -> u64 {
    set.iter().map(|range| range.end - range.start).sum()
}

fn size(bytes: u64) -> usize {
    usize::try_from(bytes).expect("addresses have 64 bits")
}
