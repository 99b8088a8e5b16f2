//! Guest memory: one file, mapped around the device hole.

use std::fs::File;
use std::sync::Arc;

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use vm_memory::{
    FileOffset, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion, GuestRegionMmap,
    MmapRegion,
};

use super::layout::{ABOVE_HOLE, DEVICE_HOLE};
use crate::error::{Context, Result};
use crate::pages::Region;

pub(super) type Memory = GuestMemoryMmap<()>;

/// Maps `file` with `sharing`, `MAP_SHARED` or `MAP_PRIVATE`. Nothing is read until the guest touches it.
pub(super) fn map(file: File, bytes: u64, sharing: i32) -> Result<Memory> {
    let file = Arc::new(file);
    let low = bytes.min(DEVICE_HOLE);
    let mut regions = Vec::new();
    for (address, offset, length) in [(0, 0, low), (ABOVE_HOLE, low, bytes - low)] {
        if length > 0 {
            let source = FileOffset::from_arc(Arc::clone(&file), offset);
            let length = usize::try_from(length).context("sizing guest memory")?;
            let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_NORESERVE);
            let mapping =
                MmapRegion::build(Some(source), length, protection, flags).context("mapping memory")?;
            let region = GuestRegionMmap::new(mapping, GuestAddress(address));
            regions.push(region.ok_or("it is too large").context("placing guest memory")?);
        }
    }
    Memory::from_regions(regions).context("placing guest memory")
}

pub(super) fn regions(memory: &Memory) -> Vec<Region> {
    let region = |region: &GuestRegionMmap<()>| {
        let start = region.file_offset().map_or(0, FileOffset::start);
        Region { bytes: start..start + region.len(), address: region.as_ptr() as u64 }
    };
    memory.iter().map(region).collect()
}

pub(super) fn register(vm: &VmFd, memory: &Memory) -> Result<()> {
    for (slot, region) in (0..).zip(memory.iter()) {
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
