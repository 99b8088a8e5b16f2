//! The saved machine: everything but memory and the disk.

use std::fs::File;

use kvm_bindings::nested::KvmNestedStateBuffer;
use kvm_bindings::{kvm_clock_data, kvm_irqchip};
use kvm_ioctls::VmFd;
use serde::{Deserialize, Serialize};

use super::bus;
use super::vcpu_state::{VcpuState, refusal};
use super::versioned::Format;
use crate::error::{Context, Result};

const FORMAT: Format = Format { magic: b"RWKVMSTA", version: 2 };

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub(super) chipset: Chipset,
    pub(super) vcpus: Vec<VcpuState>,
    pub(super) devices: bus::State,
    /// One for each vCPU of a guest that was offered VT-x or AMD-V. Version 1 ends before it.
    pub(super) nested: Vec<KvmNestedStateBuffer>,
}

/// What KVM holds for the machine as a whole.
#[derive(Serialize, Deserialize)]
pub(super) struct Chipset {
    clock_ns: u64,
    /// The two PICs and the I/O APIC.
    controllers: [kvm_irqchip; 3],
}

impl State {
    pub(super) fn write(&self, file: File) -> Result<()> {
        FORMAT.write(self, file)
    }

    pub(super) fn read(file: File) -> Result<Self> {
        match FORMAT.read_any(file)? {
            body if body.version == 1 => {
                let (chipset, vcpus, devices) = body.decode()?;
                Ok(Self { chipset, vcpus, devices, nested: Vec::new() })
            }
            body => body.decode(),
        }
    }
}

impl Chipset {
    pub(super) fn save(vm: &VmFd) -> Result<Self> {
        let mut controllers = [0, 1, 2].map(|chip_id| kvm_irqchip { chip_id, ..Default::default() });
        for controller in &mut controllers {
            vm.get_irqchip(controller).context("saving an interrupt controller")?;
        }
        Ok(Self { clock_ns: vm.get_clock().context("saving the clock")?.clock, controllers })
    }

    /// The monotonic clock goes on from where it stopped, so no timer in the guest sees a stall. The
    /// agent sets the wall clock.
    pub(super) fn restore(&self, vm: &VmFd) -> Result<()> {
        for controller in &self.controllers {
            vm.set_irqchip(controller).map_err(refusal("an interrupt controller"))?;
        }
        vm.set_clock(&kvm_clock_data { clock: self.clock_ns, ..Default::default() })
            .map_err(refusal("the clock"))
    }
}
