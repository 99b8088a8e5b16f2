//! What this host's KVM says of itself.

use std::arch::x86_64::__cpuid;
use std::io::ErrorKind;

use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, Msrs, kvm_cpuid_entry2, kvm_msr_entry};
use kvm_ioctls::{Cap, Kvm};

use crate::KvmProblem;
use crate::cpu::{Features, cpuid, msrs};
use crate::error::{Context, Result};

/// Bits of leaf 1's `ecx` that are the VMM's to offer, so older kernels do not list them: a hypervisor, and the TSC
/// deadline timer, which needs no calibration against a PIT.
const ALWAYS_SUPPORTED: u32 = 1 << 31 | 1 << 24;

/// All that KVM could give a guest.
pub(crate) struct Cpu {
    pub(crate) leaves: Vec<kvm_cpuid_entry2>,
    pub(crate) supported: Features,
}

impl Cpu {
    pub(crate) fn ask(kvm: &Kvm) -> Result<Self> {
        let listed = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).context("asking KVM for CPU features")?;
        let mut leaves = listed.as_slice().to_vec();
        leaves.iter_mut().filter(|leaf| leaf.function == 1).for_each(|leaf| leaf.ecx |= ALWAYS_SUPPORTED);

        // It stays zero where KVM does not have the register.
        let wanted = kvm_msr_entry { index: msrs::ARCH_CAPABILITIES, ..Default::default() };
        let mut capabilities = Msrs::from_entries(&[wanted]).context("listing MSRs")?;
        kvm.get_msrs(&mut capabilities).context("asking KVM for the CPU's flaws")?;
        Ok(Self { supported: Features::read(&leaves, capabilities.as_slice()[0].data), leaves })
    }

    pub(crate) fn vendor_name(&self) -> String {
        cpuid::vendor_name(&self.leaves)
    }
}

/// Opens KVM if it can run a stock kernel here.
pub(crate) fn open() -> Result<Kvm, KvmProblem> {
    let has_vmx = __cpuid(1).ecx & 1 << 5 != 0;
    let has_svm = __cpuid(0x8000_0001).ecx & 1 << 2 != 0;
    if !has_vmx && !has_svm {
        return Err(KvmProblem::NoHardware);
    }
    Kvm::new().map_err(std::io::Error::from).map_err(|error| match error.kind() {
        ErrorKind::NotFound => KvmProblem::NoDevice,
        ErrorKind::PermissionDenied => KvmProblem::Denied,
        _ => KvmProblem::Broken(error),
    })
}

/// The rate of a new guest's time stamp counter. Asking takes a VM, which fails if another hypervisor has the CPU.
pub(crate) fn tsc_khz(kvm: &Kvm) -> Result<u32, KvmProblem> {
    let ask = || {
        let vm = kvm.create_vm()?;
        // For a vCPU without an interrupt controller, the host's kernel would patch its own code on all CPUs.
        vm.create_irq_chip()?;
        let vcpu = vm.create_vcpu(0)?;
        let khz = vcpu.get_tsc_khz();
        // Ending a VM waits for the kernel's grace periods.
        std::thread::spawn(move || drop((vcpu, vm)));
        khz
    };
    ask().map_err(|error: kvm_ioctls::Error| KvmProblem::Broken(error.into()))
}

pub(crate) fn scales_tsc(kvm: &Kvm) -> bool {
    kvm.check_extension(Cap::TscControl)
}

/// The name of the host's CPU.
pub(super) fn brand() -> String {
    let parts = [0x8000_0002, 0x8000_0003, 0x8000_0004].map(__cpuid);
    let bytes = parts.map(|part| [part.eax, part.ebx, part.ecx, part.edx].map(u32::to_le_bytes));
    String::from_utf8_lossy(bytes.as_flattened().as_flattened()).trim_end_matches('\0').to_owned()
}
