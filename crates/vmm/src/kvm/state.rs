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

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;

    fn read(bytes: &[u8]) -> State {
        let mut file = crate::memory_file("state").unwrap();
        file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
        State::read(file).unwrap()
    }

    /// The file is the state of the example's image, as the first release saved it in the AMD lab.
    #[test]
    fn a_state_of_version_1_is_read_whole_and_keeps_the_msrs_that_it_had() {
        let original = include_bytes!("state-1.bin");
        let state = read(original);
        assert_eq!((state.vcpus.len(), state.nested.len()), (2, 0));
        // The old wall clock's register is not on today's list.
        let saved_msrs = state.vcpus[0].model().saved_msrs;
        assert!(saved_msrs.contains(&0x11) && !saved_msrs.contains(&0x345), "{saved_msrs:x?}");

        let mut written = Vec::new();
        FORMAT.write(&state, &mut written).unwrap();
        assert!(
            written[12..] == [&original[12..], &[0]].concat(),
            "more has changed than an empty list at the end"
        );
        assert_eq!(read(&written).vcpus.len(), 2);
    }
}
