//! The model-specific registers that a guest starts with, and those that its snapshots hold.
//!
//! KVM's own list will not do. It has registers of features that the guest was not offered, and KVM refuses to
//! restore some of those with the very value that it gave, such as `IA32_PERF_CAPABILITIES`.

use super::{Baseline, Features, Vendor};

pub(crate) const TSC: u32 = 0x10;
pub(crate) const ARCH_CAPABILITIES: u32 = 0x10a;
pub(crate) const TSC_DEADLINE: u32 = 0x6e0;
const FEATURE_CONTROL: u32 = 0x3a;
const MISC_ENABLE: u32 = 0x1a0;
const MTRR_DEFAULT_TYPE: u32 = 0x2ff;

/// Unlike the other bits of `IA32_ARCH_CAPABILITIES`, RSBA and RRSBA admit to a flaw. A guest that is told of it is
/// safe on any host.
const ADMITTED_FLAWS: u64 = 1 << 2 | 1 << 19;

/// What VT-x can do. A guest's own KVM reads these once, so a later host must honour them or refuse. KVM works out
/// the others of their range.
const VMX_CAPABILITIES: [u32; 12] =
    [0x480, 0x485, 0x486, 0x488, 0x48a, 0x48b, 0x48c, 0x48d, 0x48e, 0x48f, 0x490, 0x491];

const OF_EVERY_GUEST: [u32; 17] = [
    TSC,
    0x8b,  // microcode revision
    0xce,  // PLATFORM_INFO
    0x140, // MISC_FEATURES_ENABLES
    0x174, // SYSENTER_CS
    0x175, // SYSENTER_ESP
    0x176, // SYSENTER_EIP
    0x17a, // MCG_STATUS
    MISC_ENABLE,
    0x1d9,       // DEBUGCTL
    0x277,       // PAT
    0xc000_0081, // STAR
    0xc000_0082, // LSTAR
    0xc000_0083, // CSTAR
    0xc000_0084, // SYSCALL_MASK
    0xc000_0102, // KERNEL_GS_BASE
    0xc001_0015, // HWCR
];

/// Each register with the features that give it, any one of which is enough.
const OF_FEATURES: [(u32, &[&str]); 12] = [
    (0x3b, &["tsc_adjust"]),
    (0x48, &["spec_ctrl", "intel_stibp", "spec_ctrl_ssbd", "amd_ibrs", "amd_stibp", "amd_ssbd"]),
    (ARCH_CAPABILITIES, &["arch_capabilities"]),
    (0xda0, &["xsaves"]),                 // XSS
    (0x4b56_4d00, &["kvm_clocksource2"]), // wall clock
    (0x4b56_4d01, &["kvm_clocksource2"]), // system time
    (0x4b56_4d03, &["kvm_steal_time"]),
    (0x4b56_4d04, &["kvm_pv_eoi"]),
    (0x4b56_4d05, &["kvm_poll_control"]),
    (0xc000_0103, &["rdtscp", "rdpid"]), // TSC_AUX
    (0xc001_0117, &["svm"]),             // VM_HSAVE_PA
    (0xc001_011f, &["virt_ssbd"]),
];

/// The registers to save for a guest with `features`, in the order to restore them.
pub(crate) fn to_save(vendor: Vendor, features: &Features) -> Vec<u32> {
    let mut indices = Vec::new();
    if features.has("vmx") {
        indices.extend(VMX_CAPABILITIES);
    }
    if vendor == Vendor::Intel {
        indices.push(FEATURE_CONTROL);
    }
    indices.extend(OF_EVERY_GUEST);
    let given = OF_FEATURES.iter().filter(|(_, names)| names.iter().any(|name| features.has(name)));
    indices.extend(given.map(|(index, _)| index));
    // The variable MTRRs, then the fixed ones.
    indices.extend((0x200..0x210).chain([0x250, 0x258, 0x259]).chain(0x268..0x270));
    // A deadline means nothing until the TSC is set.
    indices.extend([MTRR_DEFAULT_TYPE, TSC_DEADLINE]);
    indices
}

/// What firmware would set: memory is write-back, and fast string operations are on. The guest also learns which flaws
/// it need not guard against.
pub(crate) fn at_boot(
    chosen: &Features,
    supported: &Features,
    baseline: Option<Baseline>,
) -> Vec<(u32, u64)> {
    let mut values = vec![(MTRR_DEFAULT_TYPE, 1 << 11 | 6), (MISC_ENABLE, 1)];
    if chosen.has("arch_capabilities") {
        let flaws =
            if baseline.is_some() { ADMITTED_FLAWS } else { supported.arch_capabilities() & ADMITTED_FLAWS };
        values.push((ARCH_CAPABILITIES, chosen.arch_capabilities() | flaws));
    }
    values
}
