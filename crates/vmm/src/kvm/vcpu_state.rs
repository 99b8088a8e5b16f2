//! Everything that KVM holds for one vCPU.

use kvm_bindings::{
    CpuId, Msrs, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_msr_entry, kvm_regs, kvm_sregs,
    kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::{Kvm, VcpuFd};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};

pub(super) const MSR_MTRR_DEFAULT_TYPE: u32 = 0x2ff;
const MSR_TSC: u32 = 0x10;
const MSR_TSC_DEADLINE: u32 = 0x6e0;
const CR4_VMXE: u64 = 1 << 13;
const EFER_SVME: u64 = 1 << 12;

#[derive(Serialize, Deserialize)]
pub(super) struct VcpuState {
    cpuid: CpuId,
    tsc_khz: u32,
    run_state: kvm_mp_state,
    general: kvm_regs,
    special: kvm_sregs,
    xsave: kvm_xsave,
    xcrs: kvm_xcrs,
    debug: kvm_debugregs,
    apic: kvm_lapic_state,
    msrs: Vec<(u32, u64)>,
    events: kvm_vcpu_events,
}

/// The MSRs to save, in the order to restore them.
pub(super) fn saved_msrs(kvm: &Kvm) -> Result<Vec<u32>> {
    let listed = kvm.get_msr_index_list().context("asking KVM for its MSRs")?;
    // KVM derives VMX's from the CPUID, and the guest is not offered Hyper-V's.
    let mut indices: Vec<_> = (listed.as_slice().iter().copied())
        .filter(|index| !matches!(index, 0x480..=0x492 | 0x4000_0000..=0x4000_01ff | &MSR_TSC_DEADLINE))
        .collect();
    // KVM does not list the MTRRs.
    indices.extend((0x200..0x210).chain([0x250, 0x258, 0x259]).chain(0x268..0x270));
    // A deadline means nothing until the TSC is set.
    indices.extend([MSR_MTRR_DEFAULT_TYPE, MSR_TSC_DEADLINE]);
    Ok(indices)
}

impl VcpuState {
    pub(super) fn save(vcpu: &VcpuFd, cpuid: &CpuId, msr_indices: &[u32]) -> Result<Self> {
        let read = || -> Result<Self, kvm_ioctls::Error> {
            Ok(Self {
                // First: reading it makes KVM act on a pending INIT or SIPI, which changes the rest.
                run_state: vcpu.get_mp_state()?,
                cpuid: cpuid.clone(),
                tsc_khz: vcpu.get_tsc_khz()?,
                general: vcpu.get_regs()?,
                special: vcpu.get_sregs()?,
                xsave: vcpu.get_xsave()?,
                xcrs: vcpu.get_xcrs()?,
                debug: vcpu.get_debug_regs()?,
                apic: vcpu.get_lapic()?,
                msrs: Vec::new(),
                events: vcpu.get_vcpu_events()?,
            })
        };
        let state = read().context("saving a vCPU")?;
        if state.special.cr4 & CR4_VMXE != 0 || state.special.efer & EFER_SVME != 0 {
            let reason =
                "a guest cannot be saved while it has VT-x or AMD-V switched on; unload its KVM module";
            return Err(Error::Refused(reason.to_owned()));
        }
        Ok(Self { msrs: read_msrs(vcpu, msr_indices)?, ..state })
    }

    pub(super) fn cpuid(&self) -> &CpuId {
        &self.cpuid
    }

    /// The vCPU already has its CPUID, which decides what the other state may hold.
    pub(super) fn restore(&self, vcpu: &VcpuFd) -> Result<()> {
        // Hosts calibrate a little differently at each boot, which KVM itself tolerates up to 250 ppm.
        if vcpu.get_tsc_khz().context("reading the TSC rate")?.abs_diff(self.tsc_khz) > self.tsc_khz / 4000 {
            vcpu.set_tsc_khz(self.tsc_khz).context("scaling the TSC to the snapshot's rate")?;
        }
        let write = || {
            vcpu.set_mp_state(self.run_state)?;
            vcpu.set_regs(&self.general)?;
            // Before the APIC, whose base and mode it holds.
            vcpu.set_sregs(&self.special)?;
            // SAFETY: this process never asks for the dynamic features that outgrow `kvm_xsave`.
            unsafe { vcpu.set_xsave(&self.xsave) }?;
            vcpu.set_xcrs(&self.xcrs)?;
            vcpu.set_debug_regs(&self.debug)?;
            // Before the MSRs: a deadline is ignored unless the timer is in that mode.
            vcpu.set_lapic(&self.apic)
        };
        write().context("restoring a vCPU")?;
        write_msrs(vcpu, &self.msrs)?;
        // Last: setting the general registers clears pending exceptions.
        vcpu.set_vcpu_events(&self.events).context("restoring a vCPU's events")
    }
}

fn entries(values: impl Iterator<Item = (u32, u64)>) -> Result<Msrs> {
    let entries: Vec<_> = values.map(|(index, data)| kvm_msr_entry { index, data, reserved: 0 }).collect();
    Msrs::from_entries(&entries).context("listing MSRs")
}

/// KVM stops at an MSR that this vCPU does not have, so reading goes on after it.
fn read_msrs(vcpu: &VcpuFd, mut indices: &[u32]) -> Result<Vec<(u32, u64)>> {
    let mut values = Vec::new();
    while !indices.is_empty() {
        let mut batch = entries(indices.iter().map(|&index| (index, 0)))?;
        let count = vcpu.get_msrs(&mut batch).context("reading MSRs")?;
        values.extend(batch.as_slice()[..count].iter().map(|entry| (entry.index, entry.data)));
        indices = indices.get(count + 1..).unwrap_or_default();
    }
    // A timer that fired after the APIC was read leaves no deadline and no saved interrupt, and the
    // vCPU would sleep for ever. A deadline that is already due costs one spurious tick at most.
    let now = values.iter().find(|(index, _)| *index == MSR_TSC).map_or(1, |&(_, ticks)| ticks);
    if let Some((MSR_TSC_DEADLINE, deadline @ 0)) = values.last_mut() {
        *deadline = now;
    }
    Ok(values)
}

/// KVM lets some MSRs of absent features be read as zero but not written.
fn write_msrs(vcpu: &VcpuFd, mut values: &[(u32, u64)]) -> Result<()> {
    while !values.is_empty() {
        let count = vcpu.set_msrs(&entries(values.iter().copied())?).context("restoring MSRs")?;
        if let Some((index, value @ 1..)) = values.get(count) {
            return Err(Error::State(format!("this host refuses {value:#x} in MSR {index:#x}")));
        }
        values = values.get(count + 1..).unwrap_or_default();
    }
    Ok(())
}
