//! The ACPI tables, the only way in which a stock kernel finds this machine's CPUs and devices.

use acpi_tables::fadt::{FADTBuilder, Flags};
use acpi_tables::madt::{EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic};
use acpi_tables::rsdp::Rsdp;
use acpi_tables::sdt::Sdt;
use acpi_tables::xsdt::XSDT;
use acpi_tables::{Aml, aml};
use vm_memory::Bytes;

use super::layout;
use super::memory::Memory;
use crate::error::{Context, Result};

const OEM: [u8; 6] = *b"REWARM";
const TABLE: [u8; 8] = *b"REWARMVM";

/// IA-PC boot flags. Leaving out the one for an i8042 says that there is none.
const NO_VGA: u16 = 1 << 2;
const NO_CMOS_CLOCK: u16 = 1 << 5;

pub(super) fn write(memory: &Memory, cpus: u8) -> Result<()> {
    // The root pointer comes first, and is filled in once the addresses are known.
    let mut tables = vec![0; Rsdp::len()];
    let mut place = |table: &dyn Aml| {
        tables.resize(tables.len().next_multiple_of(16), 0);
        let address = layout::ACPI_TABLES.0 + tables.len() as u64;
        table.to_aml_bytes(&mut tables);
        address
    };

    let mut fadt = FADTBuilder::new(OEM, TABLE, 1).dsdt_64(place(&devices())).flag(Flags::HwReducedAcpi);
    fadt.iapc_boot_arch = (NO_VGA | NO_CMOS_CLOCK).into();

    let mut madt = MADT::new(OEM, TABLE, 1, LocalInterruptController::Address(layout::LOCAL_APIC));
    madt.add_structure(IoApic::new(0, layout::IO_APIC, 0));
    for cpu in 0..cpus {
        madt.add_structure(ProcessorLocalApic::new(cpu, cpu, EnabledStatus::Enabled));
    }

    let mut xsdt = XSDT::new(OEM, TABLE, 1);
    xsdt.add_entry(place(&fadt.finalize()));
    xsdt.add_entry(place(&madt));
    let mut root = Vec::new();
    Rsdp::new(OEM, place(&xsdt)).to_aml_bytes(&mut root);
    tables[..root.len()].copy_from_slice(&root);
    memory.write_slice(&tables, layout::ACPI_TABLES).context("writing the ACPI tables")
}

fn devices() -> Sdt {
    let mut dsdt = Sdt::new(*b"DSDT", 36, 6, OEM, TABLE, 1);
    let mut add = |name: &str, hardware_id: &dyn Aml, rest: &[&dyn Aml]| {
        let hardware_id = aml::Name::new("_HID".into(), hardware_id);
        let children = [&[&hardware_id as &dyn Aml], rest].concat();
        let mut bytes = Vec::new();
        aml::Device::new(format!("\\_SB_.{name}").as_str().into(), children).to_aml_bytes(&mut bytes);
        dsdt.append_slice(&bytes);
    };
    let resources = |items: Vec<&dyn Aml>| aml::Name::new("_CRS".into(), &aml::ResourceTemplate::new(items));
    let edge = |irq| aml::Interrupt::new(true, true, false, false, irq);

    let ports = aml::IO::new(layout::SERIAL_PORT, layout::SERIAL_PORT, 1, 8);
    add("COM1", &aml::EISAName::new("PNP0501"), &[&resources(vec![&edge(layout::SERIAL_IRQ), &ports])]);

    for slot in 0..layout::VIRTIO_DEVICES {
        let (address, irq) = layout::virtio_slot(slot);
        let registers = aml::Memory32Fixed::new(true, address, layout::VIRTIO_STRIDE);
        let unique = aml::Name::new("_UID".into(), &slot);
        add(&format!("VIO{slot}"), &"LNRO0005", &[&unique, &resources(vec![&registers, &edge(irq)])]);
    }

    // VMGenID, and the event device whose interrupt tells the guest that the id has changed.
    let compatible = aml::Name::new("_CID".into(), &"VM_Gen_Counter");
    let address = aml::Name::new("ADDR".into(), &aml::Package::new(vec![&layout::GENERATION_ID.0, &0_u32]));
    add("VGEN", &"VMGENCTR", &[&compatible, &address]);
    let generation = aml::Path::new("\\_SB_.VGEN");
    let notify = aml::Notify::new(&generation, &0x80_u8);
    let on_event = aml::Method::new("_EVT".into(), 1, true, vec![&notify]);
    add("GED_", &"ACPI0013", &[&resources(vec![&edge(layout::GENERATION_IRQ)]), &on_event]);
    dsdt
}
