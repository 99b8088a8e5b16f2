//! Guest memory: one file, mapped around the device hole.
//!
//! A restored guest gets anonymous huge pages where its file has holes. Through the file, the first touch of each
//! 4 KiB would cost an exit, a page of zeros in the page cache and a copy of that page.

use std::fs::File;
use std::io;

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::mmap::MmapRegionBuilder;
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion, GuestRegionMmap};

use super::layout::{ABOVE_HOLE, DEVICE_HOLE, FIRST_MEMORY_SLOT};
use crate::error::{Context, Result};
use crate::pages::{self, HUGE_PAGE_BYTES, READ_WRITE, Region};

pub(super) type Memory = GuestMemoryMmap<()>;

/// Maps `file` with `sharing`, shared or private, until the process ends. Nothing is read until the guest touches it.
pub(super) fn map(file: &File, bytes: u64, sharing: MapFlags) -> Result<Memory> {
    place(bytes, sharing, |pointer, length, start| {
        let flags = sharing | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the range is reserved for this.
        unsafe { rustix::mm::mmap(pointer.cast(), length, READ_WRITE, flags, file, start) }?;
        if sharing == MapFlags::PRIVATE {
            for hole in pages::huge_holes(file, start..start + length as u64)? {
                let offset = usize::try_from(hole.start - start).map_err(io::Error::other)?;
                let bytes = usize::try_from(hole.end - hole.start).map_err(io::Error::other)?;
                // SAFETY: the hole lies within the mapping, which nothing uses yet.
                unsafe { pages::clear(pointer.add(offset), bytes) }?;
            }
        }
        Ok(())
    })
}

/// Maps memory that has no file yet, and is to be made [lazy](pages::Lazy).
pub(super) fn map_anonymous(bytes: u64) -> Result<Memory> {
    place(bytes, MapFlags::PRIVATE, |pointer, length, _| {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the range is reserved for this.
        unsafe { rustix::mm::mmap_anonymous(pointer.cast(), length, READ_WRITE, flags) }?;
        Ok(())
    })
}

/// Reserves addresses for the parts below and above the device hole. `map_part` gets each one's pointer, its length,
/// and its start in the memory file.
fn place(
    bytes: u64,
    sharing: MapFlags,
    map_part: impl Fn(*mut u8, usize, u64) -> io::Result<()>,
) -> Result<Memory> {
    let low = bytes.min(DEVICE_HOLE);
    let mut regions = Vec::new();
    for (address, part) in [(0, 0..low), (ABOVE_HOLE, low..bytes)] {
        if !part.is_empty() {
            let length = usize::try_from(part.end - part.start).context("sizing guest memory")?;
            let pointer = reserve(length).context("mapping memory")?;
            map_part(pointer, length, part.start).context("mapping memory")?;
            let mapping = MmapRegionBuilder::new(length).with_mmap_flags(sharing.bits().cast_signed());
            // SAFETY: `length` bytes are mapped there, and nothing unmaps them.
            let mapping =
                unsafe { mapping.with_raw_mmap_pointer(pointer) }.build().context("mapping memory")?;
            let region = GuestRegionMmap::new(mapping, GuestAddress(address));
            regions.push(region.ok_or("it is too large").context("placing guest memory")?);
        }
    }
    Memory::from_regions(regions).context("placing guest memory")
}

/// KVM gives the guest a huge page only if it is aligned in both address spaces.
fn reserve(length: usize) -> io::Result<*mut u8> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel chooses the place.
    let reserved = unsafe {
        rustix::mm::mmap_anonymous(std::ptr::null_mut(), length + HUGE_PAGE_BYTES, ProtFlags::empty(), flags)
    }?;
    Ok(reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES)).cast())
}

/// Where `region` starts in the memory file.
pub(super) fn start_in_file(region: &GuestRegionMmap<()>) -> u64 {
    region.start_addr().0.min(DEVICE_HOLE)
}

pub(super) fn regions(memory: &Memory) -> Vec<Region> {
    let region = |region: &GuestRegionMmap<()>| {
        let start = start_in_file(region);
        Region { bytes: start..start + region.len(), address: region.as_ptr() as u64 }
    };
    memory.iter().map(region).collect()
}

pub(super) fn register(vm: &VmFd, memory: &Memory) -> Result<()> {
    for (slot, region) in (FIRST_MEMORY_SLOT..).zip(memory.iter()) {
        let description = kvm_userspace_memory_region {
            slot,
            flags: 0,
            guest_phys_addr: region.start_addr().0,
            memory_size: region.len(),
            userspace_addr: region.as_ptr() as u64,
        };
        // SAFETY: the regions do not overlap, and the devices hold their mappings until the process ends.
        unsafe { vm.set_user_memory_region(description) }.context("giving KVM the guest's memory")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use vm_memory::Bytes;

    use super::*;

    const HUGE_PAGE: u64 = HUGE_PAGE_BYTES as u64;

    #[test]
    fn only_whole_huge_pages_without_data_become_anonymous_and_the_contents_are_the_files() {
        let file = crate::memory_file("memory").unwrap();
        file.set_len(8 * HUGE_PAGE).unwrap();
        let written = [HUGE_PAGE - 1, 3 * HUGE_PAGE, 4 * HUGE_PAGE + 5000];
        written.iter().for_each(|&offset| file.write_all_at(&[7], offset).unwrap());
        let holes = pages::huge_holes(&file, 0..8 * HUGE_PAGE).unwrap();
        assert_eq!(holes, [HUGE_PAGE..3 * HUGE_PAGE, 5 * HUGE_PAGE..8 * HUGE_PAGE]);

        let memory = map(&file, 8 * HUGE_PAGE, MapFlags::PRIVATE).unwrap();
        assert_eq!(regions(&memory)[0].address % HUGE_PAGE, 0);
        let mut contents = vec![1; 8 * HUGE_PAGE_BYTES];
        memory.read_slice(&mut contents, GuestAddress(0)).unwrap();
        let found: Vec<_> = (0..).zip(contents).filter(|&(_, byte)| byte != 0).collect();
        assert_eq!(found, written.map(|offset| (offset, 7)));
    }
}
