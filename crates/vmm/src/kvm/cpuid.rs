//! The CPU that the guest sees: the host's, as one socket of single-threaded cores.

use kvm_bindings::{CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2};
use kvm_ioctls::Kvm;

use crate::error::{Context, Result};

const TOPOLOGY: u32 = 0xb;
const KVM_FEATURES: u32 = 0x4000_0001;
const SVM_FEATURES: u32 = 0x8000_000a;
/// The leaves and the bits of `ecx` that offer VT-x and AMD-V.
const NESTING: [(u32, u32); 2] = [(1, 1 << 5), (0x8000_0001, 1 << 2)];

/// Leaves for performance counters, whose state is not saved, and for topologies finer than ours.
const HIDDEN_LEAVES: [u32; 5] = [0xa, TOPOLOGY, 0x1f, 0x8000_0022, 0x8000_0026];

/// What KVM can offer, less what a snapshot could not carry.
pub(super) fn supported(kvm: &Kvm, nested: bool) -> Result<CpuId> {
    let mut cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).context("asking KVM for CPU features")?;
    cpuid.retain(|leaf| !HIDDEN_LEAVES.contains(&leaf.function) && (nested || leaf.function != SVM_FEATURES));
    for leaf in cpuid.as_mut_slice() {
        if !nested {
            leaf.ecx &= !nesting_bit(leaf);
        }
        match leaf.function {
            // No performance capabilities. A hypervisor, and the TSC deadline timer, which needs no
            // calibration against a PIT.
            1 => leaf.ecx = leaf.ecx & !(1 << 15) | 1 << 31 | 1 << 24,
            // No asynchronous page faults: one in flight at a snapshot would never complete.
            KVM_FEATURES => leaf.eax &= !(1 << 4 | 1 << 10 | 1 << 14),
            // No core performance counters.
            0x8000_0001 => leaf.ecx &= !(1 << 23),
            _ => {}
        }
    }
    Ok(cpuid)
}

pub(super) fn offers_nesting(cpuid: &CpuId) -> bool {
    cpuid.as_slice().iter().any(|leaf| leaf.ecx & nesting_bit(leaf) != 0)
}

fn nesting_bit(leaf: &kvm_cpuid_entry2) -> u32 {
    NESTING.iter().find(|(function, _)| *function == leaf.function).map_or(0, |(_, bit)| *bit)
}

/// The words that say which instructions a guest may be using.
pub(crate) fn feature_words(kvm: &Kvm) -> Result<Vec<u32>> {
    let cpuid = supported(kvm, false)?;
    let leaf = |function, index| {
        let found = cpuid.as_slice().iter().find(|leaf| (leaf.function, leaf.index) == (function, index));
        found.copied().unwrap_or_default()
    };
    let (basic, structured, extended) = (leaf(1, 0), leaf(7, 0), leaf(0x8000_0001, 0));
    Ok(vec![
        basic.ecx,
        basic.edx,
        structured.ebx,
        structured.ecx,
        structured.edx,
        leaf(7, 1).eax,
        leaf(0xd, 0).eax,
        leaf(0xd, 1).eax,
        leaf(KVM_FEATURES, 0).eax,
        extended.ecx,
        extended.edx,
    ])
}

/// `supported` as vCPU `index` of `count` sees it.
pub(super) fn for_vcpu(supported: &CpuId, index: u8, count: u8) -> Result<CpuId> {
    let (id, count) = (u32::from(index), u32::from(count));
    let id_bits = count.next_power_of_two().ilog2();
    let mut cpuid = supported.clone();
    for leaf in cpuid.as_mut_slice() {
        match leaf.function {
            1 => {
                leaf.ebx = leaf.ebx & 0xffff | count.next_power_of_two() << 16 | id << 24;
                leaf.edx |= 1 << 28;
            }
            // Caches: the third level is shared, and Intel's leaf also counts the cores.
            4 | 0x8000_001d if leaf.eax != 0 => {
                let sharers = if (leaf.eax >> 5) & 7 == 3 { count - 1 } else { 0 };
                let cores = if leaf.function == 4 { count - 1 } else { 0 };
                leaf.eax = leaf.eax & 0x3fff | sharers << 14 | cores << 26;
            }
            0x8000_0008 => leaf.ecx = (count - 1) | id_bits << 12,
            0x8000_001e => (leaf.eax, leaf.ebx, leaf.ecx) = (id, id, 0),
            _ => {}
        }
    }
    // The thread level, the core level, and the end of the list.
    for (level, shift, width, kind) in [(0, 0, 1, 1), (1, id_bits, count, 2), (2, 0, 0, 0)] {
        let leaf = kvm_cpuid_entry2 {
            function: TOPOLOGY,
            index: level,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax: shift,
            ebx: width,
            ecx: kind << 8 | level,
            edx: id,
            ..Default::default()
        };
        cpuid.push(leaf).context("describing the CPU topology")?;
    }
    Ok(cpuid)
}
