//! The saved machine: everything but memory and the disk.

use std::io::{Read, Write};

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
    pub(super) fn write(&self, file: impl Write) -> Result<()> {
        FORMAT.write(self, file)
    }

    pub(super) fn read(file: impl Read) -> Result<Self> {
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
    /// guest init sets the wall clock.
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
    use super::*;

    /// The state of the example's image, as the first release saved it in the AMD lab.
    const VERSION_1: &[u8] = include_bytes!("state-1.bin");

    fn written(state: &State) -> Vec<u8> {
        let mut bytes = Vec::new();
        state.write(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_state_of_version_1_is_read_whole_and_keeps_the_msrs_that_it_had() {
        let state = State::read(VERSION_1).unwrap();
        // Version 2 adds a count of nested states.
        assert!(written(&state)[12..] == [&VERSION_1[12..], &[0]].concat());
        // The old wall clock's register is not on today's list.
        let saved_msrs = state.vcpus[0].model().saved_msrs;
        assert!(saved_msrs.contains(&0x11) && !saved_msrs.contains(&0x345), "{saved_msrs:x?}");
    }

    #[test]
    fn nested_state_is_kept() {
        let mut nested = KvmNestedStateBuffer::empty();
        nested.flags = 0x100;
        let bytes = written(&State { nested: vec![nested; 2], ..State::read(VERSION_1).unwrap() });
        assert_eq!(State::read(&bytes[..]).unwrap().nested[1].flags, 0x100);
    }
}
