//! Everything that KVM holds for one vCPU.

use kvm_bindings::nested::KvmNestedStateBuffer;
use kvm_bindings::{
    CpuId, Msrs, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_msr_entry, kvm_regs, kvm_sregs,
    kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};

use crate::cpu::{Features, msrs};
use crate::error::{Context, Error, Result};
use crate::platform::{KVM_TSC_TOLERANCE_PPM, rates_differ};

/// The word of the XSAVE area's header that lists the components in use.
const XSAVE_COMPONENTS_WORD: usize = 128;
const X87_AND_SSE: u32 = 0b11;

/// An older state may have it, though no guest was offered it. Linux 5.15 to 6.12 then refuses its value.
const MSR_PERF_CAPABILITIES: u32 = 0x345;

/// What is settled for a vCPU when its guest boots, and goes with it through every snapshot.
pub(super) struct VcpuModel {
    pub(super) cpuid: CpuId,
    /// In the order to restore them.
    pub(super) saved_msrs: Vec<u32>,
}

impl VcpuModel {
    /// Those that CPUID shows.
    pub(super) fn features(&self) -> Features {
        Features::read(self.cpuid.as_slice(), 0)
    }
}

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

impl VcpuState {
    pub(super) fn save(vcpu: &VcpuFd, model: &VcpuModel) -> Result<Self> {
        let read = || -> Result<Self, kvm_ioctls::Error> {
            Ok(Self {
                // First: reading it makes KVM act on a pending INIT or SIPI, which changes the rest.
                run_state: vcpu.get_mp_state()?,
                cpuid: model.cpuid.clone(),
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
        let mut state = read().context("saving a vCPU")?;
        // Older kernels also list components that only the host has, and a host without them would refuse that.
        state.xsave.region[XSAVE_COMPONENTS_WORD] &= model.features().xsave_components() | X87_AND_SSE;
        Ok(Self { msrs: read_msrs(vcpu, &model.saved_msrs)?, ..state })
    }

    pub(super) fn model(&self) -> VcpuModel {
        VcpuModel { cpuid: self.cpuid.clone(), saved_msrs: self.msrs().map(|(index, _)| index).collect() }
    }

    fn msrs(&self) -> impl Iterator<Item = (u32, u64)> {
        self.msrs.iter().copied().filter(|&(index, _)| index != MSR_PERF_CAPABILITIES)
    }

    /// The vCPU already has its CPUID, which decides what the other state may hold.
    pub(super) fn restore(&self, vcpu: &VcpuFd, nested: Option<&KvmNestedStateBuffer>) -> Result<()> {
        let here_khz = vcpu.get_tsc_khz().context("reading the TSC rate")?;
        if rates_differ(self.tsc_khz, here_khz, KVM_TSC_TOLERANCE_PPM) {
            vcpu.set_tsc_khz(self.tsc_khz).map_err(refusal("its clock's rate"))?;
        }
        vcpu.set_mp_state(self.run_state).map_err(refusal("a vCPU's run state"))?;
        vcpu.set_regs(&self.general).map_err(refusal("the general registers"))?;
        // Before the APIC, whose base and mode it holds.
        vcpu.set_sregs(&self.special).map_err(refusal("the control registers"))?;
        // SAFETY: this process never asks for the dynamic features that outgrow `kvm_xsave`.
        unsafe { vcpu.set_xsave(&self.xsave) }.map_err(refusal("the vector registers"))?;
        // A host without XSAVE lists none, and refuses even an empty list.
        if self.xcrs.nr_xcrs > 0 {
            vcpu.set_xcrs(&self.xcrs).map_err(refusal("XCR0"))?;
        }
        vcpu.set_debug_regs(&self.debug).map_err(refusal("the debug registers"))?;
        // Before the MSRs: a deadline is ignored unless the timer is in that mode.
        vcpu.set_lapic(&self.apic).map_err(refusal("a local APIC"))?;
        write_msrs(vcpu, &self.msrs().collect::<Vec<_>>())?;
        // After the MSRs, since VT-x's are fixed once it is on. It may put the vCPU back inside an inner guest.
        if let Some(nested) = nested {
            vcpu.set_nested_state(nested).map_err(refusal("the state of the guest's own VMs"))?;
        }
        // Last: they are the inner guest's if one runs, and setting the general registers clears pending exceptions.
        vcpu.set_vcpu_events(&self.events).map_err(refusal("a vCPU's pending events"))
    }
}

/// Its header counts even where no inner guest has run: it says whether VT-x is on, and holds AMD-V's interrupt flag.
pub(super) fn save_nested(vcpu: &VcpuFd) -> Result<KvmNestedStateBuffer> {
    let mut state = KvmNestedStateBuffer::empty();
    vcpu.nested_state(&mut state).context("saving the state of the guest's own VMs")?;
    Ok(state)
}

/// For `map_err`: KVM did not take `what`. Only a lack of memory says nothing about the state.
pub(super) fn refusal(what: &'static str) -> impl FnOnce(kvm_ioctls::Error) -> Error {
    move |error| match error.errno() {
        libc::ENOMEM => Error::Host { action: format!("setting {what}"), cause: error.into() },
        _ => Error::State(format!("KVM refuses {what}: {error}")),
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
    let now = values.iter().find(|(index, _)| *index == msrs::TSC).map_or(1, |&(_, ticks)| ticks);
    if let Some((msrs::TSC_DEADLINE, deadline @ 0)) = values.last_mut() {
        *deadline = now;
    }
    Ok(values)
}

/// KVM lets some MSRs of absent features be read as zero but not written.
pub(super) fn write_msrs(vcpu: &VcpuFd, mut values: &[(u32, u64)]) -> Result<()> {
    while !values.is_empty() {
        let count = vcpu.set_msrs(&entries(values.iter().copied())?).context("setting MSRs")?;
        if let Some((index, value @ 1..)) = values.get(count) {
            return Err(Error::State(format!("KVM refuses {value:#x} in MSR {index:#x}")));
        }
        values = values.get(count + 1..).unwrap_or_default();
    }
    Ok(())
}
