//! The pages that a guest touches on its way to a first command, recorded once and mapped ahead.
//!
//! Each first touch otherwise costs an exit from the guest, and a page that is read and then written
//! costs two. Those exits are most of a restore. All of this is advice: where the host's kernel lacks
//! a call, the guest faults its pages in as it goes.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kvm_bindings::{KVMIO, kvm_pre_fault_memory};
use kvm_ioctls::VcpuFd;
use rustix::mm::Advice;
use serde::{Deserialize, Serialize};
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryRegion};
use vmm_sys_util::ioctl_iowr_nr;

use super::memory::{self, Memory};
use super::versioned::Format;
use crate::error::{Context, Result};
use crate::pages::{PAGE_BYTES, Protection, Source};

const FORMAT: Format = Format { magic: b"RWKVMWSE", version: 1 };

const PAGEMAP_PRESENT: u64 = 1 << 63;
const PAGEMAP_FILE: u64 = 1 << 61;

ioctl_iowr_nr!(KVM_PRE_FAULT_MEMORY, KVMIO, 0xd5, kvm_pre_fault_memory);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct WorkingSet {
    runs: Vec<Run>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Run {
    address: u64,
    bytes: usize,
    written: bool,
}

/// Maps a working set. The vCPUs' threads share it, and so divide the work.
pub(super) struct Mapper {
    runs: Vec<Run>,
    taken: AtomicUsize,
    memory: Memory,
    lazy: Option<Arc<Source>>,
}

/// Finds out what a restored guest touches.
pub(super) struct Recorder {
    /// While it lives, a fault maps one page, not its neighbours too, so what is mapped was touched. No page is ever
    /// protected. Before Linux 6.7 there is none, and the neighbours of a page that was read count too.
    _exact_faults: Option<Protection>,
}

impl Recorder {
    pub(super) fn start(memory: &Memory) -> Self {
        let protection = Protection::new().ok();
        Self {
            _exact_faults: protection
                .filter(|protection| protection.register(&memory::regions(memory)).is_ok()),
        }
    }

    /// What is mapped now. In a private mapping, a page that is no longer the file's was written.
    pub(super) fn scan(&self, memory: &Memory, max_bytes: usize) -> Result<WorkingSet> {
        let pagemap = File::open("/proc/self/pagemap").context("opening pagemap")?;
        let mut set = WorkingSet::default();
        let (mut entries, mut pages) = (vec![0; 512 * 1024], 0);
        for region in memory.iter() {
            for offset in (0..region.size()).step_by(entries.len() / 8 * PAGE_BYTES) {
                let length = ((region.size() - offset) / PAGE_BYTES * 8).min(entries.len());
                let position = (region.as_ptr() as usize + offset) / PAGE_BYTES * 8;
                pagemap.read_exact_at(&mut entries[..length], position as u64).context("reading pagemap")?;
                let addresses = (region.start_addr().0 + offset as u64..).step_by(PAGE_BYTES);
                for (entry, address) in entries[..length].as_chunks().0.iter().zip(addresses) {
                    let entry = u64::from_le_bytes(*entry);
                    let is_written = entry & PAGEMAP_FILE == 0;
                    if entry & PAGEMAP_PRESENT != 0 && pages < max_bytes / PAGE_BYTES {
                        set.add(address, is_written);
                        pages += 1;
                    }
                }
            }
        }
        Ok(set)
    }
}

impl WorkingSet {
    fn add(&mut self, address: u64, written: bool) {
        match self.runs.last_mut() {
            Some(run) if run.written == written && run.address + run.bytes as u64 == address => {
                run.bytes += PAGE_BYTES;
            }
            _ => self.runs.push(Run { address, bytes: PAGE_BYTES, written }),
        }
    }

    pub(super) fn read(file: File) -> Result<Self> {
        FORMAT.read(file)
    }

    pub(super) fn write(&self, file: impl Write) -> Result<()> {
        FORMAT.write(self, file)
    }

    /// Prepares to map it into `memory`, whose pages come from `lazy` if there is one.
    pub(super) fn mapper(mut self, memory: &Memory, lazy: Option<Arc<Source>>) -> Mapper {
        self.runs.retain(|run| {
            run.bytes > 0 && (run.address | run.bytes as u64).is_multiple_of(PAGE_BYTES as u64)
        });
        if lazy.is_none() {
            // Reading a page maps its neighbours too, and copying one of those would then interrupt the other cores.
            self.runs.sort_by_key(|run| !run.written);
        }
        Mapper { runs: self.runs, taken: AtomicUsize::new(0), memory: memory.clone(), lazy }
    }
}

impl Mapper {
    /// Maps runs until none is left.
    pub(super) fn map_ahead(&self, vcpu: &VcpuFd) {
        // Linux has the request from 6.11 on. Without it each page still costs an exit, but no fault on the host.
        let mut can_pre_fault = true;
        while let Some(run) = self.runs.get(self.taken.fetch_add(1, Ordering::Relaxed)) {
            let Ok(pages) = self.memory.get_slice(GuestAddress(run.address), run.bytes) else { continue };
            if let Some(source) = &self.lazy {
                source.fill_at(pages.ptr_guard().as_ptr() as u64, run.bytes as u64);
            } else if run.written || !can_pre_fault {
                let advice = if run.written { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
                // SAFETY: the range is guest memory, and this advice leaves its content as it is.
                _ = unsafe { rustix::mm::madvise(pages.ptr_guard_mut().as_ptr().cast(), run.bytes, advice) };
            }
            can_pre_fault = can_pre_fault && pre_fault(vcpu, run);
        }
    }
}

/// Enters a run in KVM's page tables. Returns false if this host cannot.
fn pre_fault(vcpu: &VcpuFd, run: &Run) -> bool {
    let mut range = kvm_pre_fault_memory { gpa: run.address, size: run.bytes as u64, ..Default::default() };
    // SAFETY: the request reads and updates one `kvm_pre_fault_memory`.
    let result = unsafe { libc::ioctl(vcpu.as_raw_fd(), KVM_PRE_FAULT_MEMORY(), &mut range) };
    let error = std::io::Error::last_os_error().raw_os_error();
    result == 0 || !matches!(error, Some(libc::EINVAL | libc::ENOTTY | libc::EOPNOTSUPP))
}
