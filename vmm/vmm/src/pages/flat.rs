//! Mapping parts of a memory's file into a guest.

use std::fs::File;
use std::io;
use std::ops::Range;

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};

use super::HUGE_PAGE_BYTES;

/// Each run and each hole adds two of the 65,530 mappings that a process may have.
pub(super) const MAX_MAPPED_RUNS: usize = 4096;
const MAX_HOLES: usize = 2048;

const HUGE_PAGE: u64 = HUGE_PAGE_BYTES as u64;
pub(crate) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const REPLACING: MapFlags = MapFlags::PRIVATE.union(MapFlags::FIXED).union(MapFlags::NORESERVE);

/// Replaces pages with those of `file` from `position` on.
///
/// # Safety
///
/// The range is whole pages of guest memory in this process, and the file is long enough.
pub(super) unsafe fn map_privately(
    address: *mut u8,
    bytes: usize,
    file: &File,
    position: u64,
) -> io::Result<()> {
    // SAFETY: guest memory is only reached through volatile accesses, and stays mapped throughout.
    unsafe { rustix::mm::mmap(address.cast(), bytes, READ_WRITE, REPLACING, file, position) }?;
    Ok(())
}

/// Makes pages of a private mapping zeros that take no memory. `MADV_DONTNEED` would bring the file's bytes back.
///
/// # Safety
///
/// The range is whole pages of guest memory in this process.
pub(crate) unsafe fn clear(address: *mut u8, bytes: usize) -> io::Result<()> {
    // SAFETY: guest memory is only reached through volatile accesses, and stays mapped throughout.
    unsafe { rustix::mm::mmap_anonymous(address.cast(), bytes, READ_WRITE, REPLACING) }?;
    if bytes >= HUGE_PAGE_BYTES {
        // SAFETY: the advice changes no content. It fails on a kernel without huge pages.
        _ = unsafe { rustix::mm::madvise(address.cast(), bytes, Advice::LinuxHugepage) };
    }
    Ok(())
}

/// The runs of whole huge pages within `part` for which `file` has no data.
pub(crate) fn huge_holes(file: &File, part: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut holes = Vec::new();
    let mut position = part.start;
    while position < part.end && holes.len() < MAX_HOLES {
        let data = match rustix::fs::seek(file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => part.end,
            found => found?.min(part.end),
        };
        let page_with_data = data - data % HUGE_PAGE;
        if page_with_data > position {
            holes.push(position..page_with_data);
        }
        position = page_with_data + HUGE_PAGE;
    }
    Ok(holes)
}
