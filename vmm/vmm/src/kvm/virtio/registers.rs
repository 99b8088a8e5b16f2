//! The devices' registers as read-only memory, so that the guest reads them without an exit.
//!
//! Writes still trap. A register changes only in answer to a write, so the copy here is brought up to date after each.

use std::sync::Arc;

use kvm_bindings::{KVM_MEM_READONLY, kvm_userspace_memory_region};
use kvm_ioctls::VmFd;
use virtio_bindings::virtio_mmio::VIRTIO_MMIO_CONFIG;
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

use super::transport::Transport;
use crate::error::{Context, Result};
use crate::kvm::layout::{REGISTERS_SLOT, VIRTIO_BASE, VIRTIO_DEVICES, VIRTIO_STRIDE};

/// The registers, and the longest configuration that follows them.
const SHOWN_BYTES: usize = 2 * VIRTIO_MMIO_CONFIG as usize;

/// One page for each device.
#[derive(Clone)]
pub(in crate::kvm) struct RegisterPages(Arc<MmapRegion>);

impl RegisterPages {
    pub(in crate::kvm) fn new(vm: &VmFd) -> Result<Self> {
        let pages =
            MmapRegion::new((VIRTIO_DEVICES * VIRTIO_STRIDE) as usize).context("mapping the registers")?;
        let description = kvm_userspace_memory_region {
            slot: REGISTERS_SLOT,
            flags: KVM_MEM_READONLY,
            guest_phys_addr: VIRTIO_BASE.into(),
            memory_size: pages.size() as u64,
            userspace_addr: pages.as_ptr() as u64,
        };
        // SAFETY: the pages lie in the device hole, and the devices hold their mapping until the process ends.
        unsafe { vm.set_user_memory_region(description) }.context("giving KVM the registers")?;
        Ok(Self(Arc::new(pages)))
    }

    /// Shows the guest the registers of the device in `slot` as they are now.
    pub(super) fn show(&self, slot: u32, transport: &Transport) {
        let mut shown = [0; SHOWN_BYTES];
        for (offset, word) in (0..).step_by(4).zip(shown.as_chunks_mut::<4>().0) {
            transport.read(offset, word);
        }
        let start = (slot * VIRTIO_STRIDE) as usize;
        self.0.as_volatile_slice().write_slice(&shown, start).expect("each slot has a page");
    }
}
