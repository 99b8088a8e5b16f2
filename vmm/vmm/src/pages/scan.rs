//! Asking the kernel which pages of a private mapping are no longer the file's.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use linux_raw_sys::general::{
    PAGE_IS_FILE, PAGE_IS_PRESENT, PAGE_IS_SWAPPED, PAGE_IS_WRITTEN, PM_SCAN_CHECK_WPASYNC,
    PM_SCAN_WP_MATCHING, page_region, pm_scan_arg,
};
use vmm_sys_util::ioctl_iowr_nr;

use super::{Owner, PAGE_BYTES, Region};

ioctl_iowr_nr!(PAGEMAP_SCAN, u32::from(b'f'), 16, pm_scan_arg);

const RUNS_PER_CALL: usize = 4096;
const ENTRIES_PER_READ: usize = 64 * 1024;
const ENTRY_PRESENT_OR_SWAPPED: u64 = 3 << 62;
const ENTRY_FILE: u64 = 1 << 61;

/// Which pages a scan reports.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    /// All that were ever written.
    Private,
    /// Those written since they were protected.
    Unprotected,
    /// The same, and it protects them again.
    UnprotectedAndProtect,
}

pub(super) struct Scanner(File);

impl Scanner {
    pub(super) fn open(owner: Owner) -> io::Result<Self> {
        let path = match owner {
            Owner::Own => "/proc/self/pagemap".to_owned(),
            Owner::Child(pid) => format!("/proc/{pid}/pagemap"),
        };
        File::open(path).map(Self)
    }

    pub(super) fn scan(
        &self,
        region: &Region,
        wanted: Wanted,
        found: &mut dyn FnMut(Range<u64>),
    ) -> io::Result<()> {
        match self.by_request(region, wanted, found) {
            // Before Linux 6.7.
            Err(error) if error.raw_os_error() == Some(libc::ENOTTY) && wanted == Wanted::Private => {
                self.by_reading(region, found)
            }
            result => result,
        }
    }

    fn by_request(
        &self,
        region: &Region,
        wanted: Wanted,
        found: &mut dyn FnMut(Range<u64>),
    ) -> io::Result<()> {
        let pages =
            usize::try_from(region.bytes.end - region.bytes.start).map_err(io::Error::other)? / PAGE_BYTES;
        let mut runs = vec![page_region { start: 0, end: 0, categories: 0 }; RUNS_PER_CALL.min(pages + 1)];
        let protects = wanted == Wanted::UnprotectedAndProtect;
        let mut request = pm_scan_arg {
            size: size_of::<pm_scan_arg>() as u64,
            flags: if protects { PM_SCAN_WP_MATCHING | PM_SCAN_CHECK_WPASYNC } else { 0 }.into(),
            start: region.address,
            end: region.addresses().end,
            walk_end: 0,
            vec: runs.as_mut_ptr() as u64,
            vec_len: runs.len() as u64,
            max_pages: 0,
            category_inverted: PAGE_IS_FILE.into(),
            category_mask: (PAGE_IS_FILE | if wanted == Wanted::Private { 0 } else { PAGE_IS_WRITTEN })
                .into(),
            category_anyof_mask: (PAGE_IS_PRESENT | PAGE_IS_SWAPPED).into(),
            return_mask: 0,
        };
        let offset = |address: u64| region.bytes.start + (address - region.address);
        while request.start < request.end {
            // SAFETY: the request updates one `pm_scan_arg`, and writes at most `vec_len` runs.
            let count = unsafe { libc::ioctl(self.0.as_raw_fd(), PAGEMAP_SCAN(), &mut request) };
            let count = usize::try_from(count).map_err(|_| io::Error::last_os_error())?;
            runs[..count].iter().for_each(|run| found(offset(run.start)..offset(run.end)));
            request.start = request.walk_end;
        }
        Ok(())
    }

    pub(super) fn by_reading(&self, region: &Region, found: &mut dyn FnMut(Range<u64>)) -> io::Result<()> {
        let (page, mut entries) = (PAGE_BYTES as u64, vec![[0; 8]; ENTRIES_PER_READ]);
        for start in region.bytes.clone().step_by(ENTRIES_PER_READ * PAGE_BYTES) {
            let offsets = (start..region.bytes.end).step_by(PAGE_BYTES).take(ENTRIES_PER_READ);
            let entries = &mut entries[..offsets.clone().count()];
            let address = region.address_of(start);
            self.0.read_exact_at(entries.as_flattened_mut(), address / page * 8)?;
            for (entry, offset) in entries.iter().map(|&entry| u64::from_le_bytes(entry)).zip(offsets) {
                if entry & ENTRY_PRESENT_OR_SWAPPED != 0 && entry & ENTRY_FILE == 0 {
                    found(offset..offset + page);
                }
            }
        }
        Ok(())
    }
}
