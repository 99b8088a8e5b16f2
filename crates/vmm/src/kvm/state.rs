//! The saved machine: everything but memory and the disk.

use std::fs::File;
use std::io::{Read, Write};

use kvm_bindings::{kvm_clock_data, kvm_irqchip};
use kvm_ioctls::VmFd;
use serde::{Deserialize, Serialize};

use super::bus;
use super::vcpu_state::VcpuState;
use crate::error::{Context, Error, Result};

const MAGIC: &[u8; 8] = b"RWKVMSTA";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub(super) chipset: Chipset,
    pub(super) vcpus: Vec<VcpuState>,
    pub(super) devices: bus::State,
}

/// What KVM holds for the machine as a whole.
#[derive(Serialize, Deserialize)]
pub(super) struct Chipset {
    clock_ns: u64,
    /// The two PICs and the I/O APIC.
    controllers: [kvm_irqchip; 3],
}

impl State {
    pub(super) fn write(&self, mut file: File) -> Result<()> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        let bytes = postcard::to_extend(self, header).context("encoding the machine's state")?;
        file.write_all(&bytes).context("writing the machine's state")
    }

    pub(super) fn read(mut file: File) -> Result<Self> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).context("reading the machine's state")?;
        let (version, body) = (bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk))
            .ok_or_else(|| Error::State("it is not from the kvm engine".to_owned()))?;
        match u32::from_le_bytes(*version) {
            VERSION => postcard::from_bytes(body).map_err(|error| Error::State(error.to_string())),
            other => Err(Error::State(format!("it has format {other}, and this version reads {VERSION}"))),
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
            vm.set_irqchip(controller).context("restoring an interrupt controller")?;
        }
        vm.set_clock(&kvm_clock_data { clock: self.clock_ns, ..Default::default() })
            .context("restoring the clock")
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        State::read(file).err().unwrap().to_string()
    }

    #[test]
    fn foreign_newer_and_truncated_state_is_refused_with_the_cause() {
        assert!(refusal(b"QEVM\0\0\0\x03").contains("not from the kvm engine"));
        assert!(refusal(b"RWKVMSTA\x02\0\0\0").contains("format 2"));
        assert!(refusal(b"RWKVMSTA\x01\0\0\0\x05").contains("end of buffer"));
    }
}
