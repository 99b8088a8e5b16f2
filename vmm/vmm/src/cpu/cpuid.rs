//! The CPUID leaves that a guest sees: the chosen features, on one socket of single-threaded cores.

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2 as Leaf};

use super::features::{WORDS, Word};
use super::{Baseline, Features};

const TOPOLOGY: u32 = 0xb;
const XSAVE: u32 = 0xd;
const ADDRESS_SIZES: u32 = 0x8000_0008;
const BRAND: u32 = 0x8000_0002;
const LAST_EXTENDED: u32 = 0x8000_0021;

/// The XSAVE area up to the end of its header.
const LEGACY_XSAVE_BYTES: u32 = 576;
/// The bits of leaf 1's `edx` that AMD repeats in leaf 0x80000001.
const REPEATED_BY_AMD: u32 = 0x0183_f3ff;
const VIRTUAL_ADDRESS_BITS: u32 = 48;

/// What a guest's CPU is, beside what KVM says of the host's caches.
pub(crate) struct Model<'a> {
    pub(crate) features: &'a Features,
    pub(crate) baseline: Option<Baseline>,
    /// The name in `/proc/cpuinfo`. KVM supplies none.
    pub(crate) brand: &'a str,
}

/// The leaves that all of a guest's vCPUs share. Of those that KVM has as `supported`, all others read as zero.
pub(crate) fn for_guest(supported: &[Leaf], model: &Model<'_>) -> Vec<Leaf> {
    let mut leaves: Vec<_> = supported.iter().filter_map(|leaf| without_features(leaf, model)).collect();
    for word in WORDS {
        if let Word::Cpuid(function, index, register) = word
            && let Some(leaf) =
                leaves.iter_mut().find(|leaf| (leaf.function, leaf.index) == (function, index))
        {
            *register.of(leaf) |= model.features.word(word);
        }
    }
    let components = leaves.iter().filter(|leaf| leaf.function == XSAVE && leaf.index >= 2);
    let xsave_bytes = components.map(|leaf| leaf.ebx + leaf.eax).max().unwrap_or(LEGACY_XSAVE_BYTES);
    if let Some(leaf) = leaves.iter_mut().find(|leaf| (leaf.function, leaf.index) == (XSAVE, 0)) {
        leaf.ecx = xsave_bytes;
    }
    leaves.extend(brand_leaves(model.brand));
    leaves
}

/// What the guest may see of one of KVM's leaves, with every feature bit clear. `None` hides the leaf.
fn without_features(host: &Leaf, model: &Model<'_>) -> Option<Leaf> {
    let blank = Leaf { function: host.function, index: host.index, flags: host.flags, ..Leaf::default() };
    let signature = model.baseline.map_or(host.eax, Baseline::signature);
    Some(match (host.function, host.index) {
        // The vendor, and the last leaf of each range.
        (0, _) => Leaf { eax: host.eax.min(XSAVE), ..*host },
        (0x8000_0000, _) => Leaf { eax: host.eax.min(LAST_EXTENDED), ..*host },
        // Caches, TLBs, and KVM's own signature.
        (2 | 4 | 0x4000_0000 | 0x8000_0005 | 0x8000_0006 | 0x8000_0019 | 0x8000_001d, _) => *host,
        (1, _) => Leaf { eax: signature, ebx: host.ebx, ..blank },
        (7, 0) => Leaf { eax: host.eax.min(2), ..blank },
        // KVM keeps the size that is in use up to date.
        (XSAVE, 0 | 1) => Leaf { ebx: LEGACY_XSAVE_BYTES, ..blank },
        (XSAVE, component @ ..32) if model.features.xsave_components() & 1 << component != 0 => *host,
        // Intel has no signature here.
        (0x8000_0001, _) if host.eax == 0 => blank,
        (0x8000_0001, _) => Leaf { eax: signature, edx: host.edx & REPEATED_BY_AMD, ..blank },
        (ADDRESS_SIZES, _) => {
            let physical_bits = limit_address_bits(address_bits(&[*host]), model.baseline);
            Leaf { eax: VIRTUAL_ADDRESS_BITS << 8 | u32::from(physical_bits), ..blank }
        }
        // AMD-V's revision, and the number of its address space ids.
        (0x8000_000a, _) if model.features.has("svm") => Leaf { eax: host.eax, ebx: host.ebx, ..blank },
        (6 | 0x4000_0001 | 0x8000_0007 | 0x8000_001e | LAST_EXTENDED, _) | (7, 1 | 2) => blank,
        _ => return None,
    })
}

/// The width of a physical address.
pub(crate) fn address_bits(leaves: &[Leaf]) -> u8 {
    let sizes = leaves.iter().find(|leaf| leaf.function == ADDRESS_SIZES);
    sizes.map_or(36, |leaf| leaf.eax.to_le_bytes()[0])
}

/// The width that a guest is told, on a host that has `host_bits`.
pub(crate) fn limit_address_bits(host_bits: u8, baseline: Option<Baseline>) -> u8 {
    baseline.map_or(host_bits, |baseline| baseline.address_bits().min(host_bits))
}

/// The name in CPUID's first leaf, such as `GenuineIntel`.
pub(crate) fn vendor_name(leaves: &[Leaf]) -> String {
    let first = leaves.iter().find(|leaf| leaf.function == 0).copied().unwrap_or_default();
    String::from_utf8_lossy([first.ebx, first.edx, first.ecx].map(u32::to_le_bytes).as_flattened())
        .into_owned()
}

fn brand_leaves(brand: &str) -> impl Iterator<Item = Leaf> {
    let mut bytes = [0; 48];
    bytes.iter_mut().zip(brand.bytes().take(47)).for_each(|(place, byte)| *place = byte);
    let word = move |index: u32| u32::from_le_bytes(bytes.as_chunks().0[index as usize]);
    (0..3).map(move |part| {
        let [eax, ebx, ecx, edx] = [0, 1, 2, 3].map(|register| word(4 * part + register));
        Leaf { function: BRAND + part, eax, ebx, ecx, edx, ..Leaf::default() }
    })
}

/// The guest's leaves as vCPU `index` of `count` sees them.
pub(crate) fn for_vcpu(shared: &[Leaf], index: u8, count: u8) -> Vec<Leaf> {
    let id = u32::from(index);
    let count = u32::from(count);
    let id_bits = count.next_power_of_two().ilog2();
    let mut leaves = shared.to_vec();
    for leaf in &mut leaves {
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
            ADDRESS_SIZES => leaf.ecx = (count - 1) | id_bits << 12,
            0x8000_001e => (leaf.eax, leaf.ebx) = (id, id),
            _ => {}
        }
    }
    // The thread level, the core level, and the end of the list.
    for (level, shift, width, kind) in [(0, 0, 1, 1), (1, id_bits, count, 2), (2, 0, 0, 0)] {
        leaves.push(Leaf {
            function: TOPOLOGY,
            index: level,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax: shift,
            ebx: width,
            ecx: kind << 8 | level,
            edx: id,
            ..Leaf::default()
        });
    }
    leaves
}
