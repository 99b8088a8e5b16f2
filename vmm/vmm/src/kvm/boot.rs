//! Loading Linux and entering it by the PVH protocol, which skips its decompressor.

use std::fs::File;

use kvm_bindings::{kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use linux_loader::loader::KernelLoader;
use linux_loader::loader::elf::start_info::{hvm_memmap_table_entry, hvm_modlist_entry, hvm_start_info};
use linux_loader::loader::elf::{Elf, PvhBootCapability};
use vm_memory::{Address, Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use super::layout::{self, HIGH_MEMORY, RESERVED};
use super::memory::Memory;
use crate::config::KERNEL_ARGUMENTS;
use crate::error::{Context, Result};

const START_INFO_MAGIC: u32 = 0x336e_c578;
const MEMORY_TYPE_RAM: u32 = 1;

/// Fills memory with the kernel, the initramfs and their description. Returns the entry point.
pub(super) fn load(memory: &Memory, mut kernel: File, mut initramfs: File) -> Result<GuestAddress> {
    let loaded = Elf::load(memory, None, &mut kernel, None).context("loading the kernel")?;
    let PvhBootCapability::PvhEntryPresent(entry) = loaded.pvh_boot_cap else {
        return Err("it has no PVH entry point").context("loading the kernel");
    };

    let size = initramfs.metadata().context("the initramfs")?.len();
    let module =
        hvm_modlist_entry { paddr: loaded.kernel_end.next_multiple_of(2 << 20), size, ..Default::default() };
    let length = usize::try_from(size).context("the initramfs")?;
    memory
        .read_exact_volatile_from(GuestAddress(module.paddr), &mut initramfs, length)
        .context("loading the initramfs")?;

    let usable = memory.iter().map(|region| region.start_addr().0.max(HIGH_MEMORY)..region.last_addr().0 + 1);
    let mut start_info = hvm_start_info {
        magic: START_INFO_MAGIC,
        version: 1,
        nr_modules: 1,
        modlist_paddr: layout::MODULE_LIST.0,
        cmdline_paddr: layout::COMMAND_LINE.0,
        rsdp_paddr: layout::ACPI_TABLES.0,
        memmap_paddr: layout::MEMORY_MAP.0,
        ..Default::default()
    };
    let write_description = || {
        for range in std::iter::once(0..RESERVED).chain(usable) {
            let size = range.end - range.start;
            let entry =
                hvm_memmap_table_entry { addr: range.start, size, type_: MEMORY_TYPE_RAM, reserved: 0 };
            let offset = u64::from(start_info.memmap_entries) * size_of_val(&entry) as u64;
            memory.write_obj(entry, layout::MEMORY_MAP.unchecked_add(offset))?;
            start_info.memmap_entries += 1;
        }
        memory.write_obj(module, layout::MODULE_LIST)?;
        memory.write_slice(KERNEL_ARGUMENTS.as_bytes(), layout::COMMAND_LINE)?;
        memory.write_obj(start_info, layout::START_INFO)
    };
    write_description().context("describing the machine to the kernel")?;
    Ok(entry)
}

/// Puts the first vCPU at `entry` in flat 32-bit protected mode. The kernel wakes the others.
pub(super) fn enter(vcpu: &VcpuFd, entry: GuestAddress) -> Result<()> {
    let flat = kvm_segment { limit: u32::MAX, present: 1, db: 1, s: 1, g: 1, ..Default::default() };
    let data = kvm_segment { selector: 0x10, type_: 0b0011, ..flat };
    let mut special = vcpu.get_sregs().context("reading registers")?;
    special.cs = kvm_segment { selector: 0x08, type_: 0b1011, ..flat };
    (special.ds, special.es, special.fs, special.gs, special.ss) = (data, data, data, data, data);
    special.tr = kvm_segment { selector: 0x18, type_: 0b1011, limit: 0x67, present: 1, ..Default::default() };
    special.cr0 = 1;
    special.cr4 = 0;
    vcpu.set_sregs(&special).context("setting registers")?;
    let general = kvm_regs { rip: entry.0, rbx: layout::START_INFO.0, rflags: 2, ..Default::default() };
    vcpu.set_regs(&general).context("setting registers")
}
