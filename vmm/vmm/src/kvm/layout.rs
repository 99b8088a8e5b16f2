//! Where things are in the guest's address space. A change here needs a new layout number in
//! `platform/mod.rs`.

use vm_memory::GuestAddress;

pub(super) const START_INFO: GuestAddress = GuestAddress(0x6000);
pub(super) const MODULE_LIST: GuestAddress = GuestAddress(0x6100);
pub(super) const MEMORY_MAP: GuestAddress = GuestAddress(0x6200);
pub(super) const COMMAND_LINE: GuestAddress = GuestAddress(0x2_0000);

/// From here to [`HIGH_MEMORY`] is kept from the guest's allocator.
pub(super) const RESERVED: u64 = 0x9_f000;
pub(super) const GENERATION_ID: GuestAddress = GuestAddress(0xd_f000);
pub(super) const ACPI_TABLES: GuestAddress = GuestAddress(0xe_0000);
pub(super) const HIGH_MEMORY: u64 = 0x10_0000;

/// Devices lie between these two. Memory that does not fit below goes on above.
pub(super) const DEVICE_HOLE: u64 = 3 << 30;
pub(super) const ABOVE_HOLE: u64 = 4 << 30;

/// KVM's numbers for the parts of the address space that it maps.
pub(super) const REGISTERS_SLOT: u32 = 0;
pub(super) const FIRST_MEMORY_SLOT: u32 = 1;

pub(super) const VIRTIO_BASE: u32 = 0xd000_0000;
pub(super) const VIRTIO_STRIDE: u32 = 0x1000;
pub(super) const VIRTIO_DEVICES: u32 = 5;
pub(super) const IO_APIC: u32 = 0xfec0_0000;
pub(super) const LOCAL_APIC: u32 = 0xfee0_0000;
pub(super) const TASK_STATE: usize = 0xfffb_d000;

pub(super) const SERIAL_PORT: u16 = 0x3f8;

pub(super) const SERIAL_IRQ: u32 = 4;
pub(super) const GENERATION_IRQ: u32 = 5;
const FIRST_VIRTIO_IRQ: u32 = 6;

/// The address and the interrupt of the virtio device in `slot`.
pub(super) fn virtio_slot(slot: u32) -> (u32, u32) {
    (VIRTIO_BASE + slot * VIRTIO_STRIDE, FIRST_VIRTIO_IRQ + slot)
}
