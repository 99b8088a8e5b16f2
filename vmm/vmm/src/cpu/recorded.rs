//! The feature words of real CPUs, for tests.
//!
//! Those with a kernel's version are what its KVM offered on Amazon's servers, as the Firecracker project measured
//! them. The others are the bare CPUID of a Core i9-7980XE, a Ryzen 3950X and a Ryzen 9950X, from libcpuid's
//! collection, and so have all that KVM would hide.

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2 as Leaf};

use super::Baseline::{self, *};
use super::features::{WORDS, Word};
use super::{Features, Vendor};

/// A name, the newest baseline that it meets, the width of its addresses, and its words in hexadecimal.
/// Each vendor's go from the oldest to the newest.
#[rustfmt::skip]
const HOSTS: &[(&str, Baseline, u8, &str)] = &[
    ("Skylake", Skylake, 46, "7ffefbbf bfebfbff d39ffffb 0 0 0 ff f \
        0 121 2c100800 ef7 0 0 100 0 0 0 0 0 0"),
    ("Cascade Lake, Linux 5.10", CascadeLake, 46, "f7fa3203 f8bfbff d19f67eb 80c ac000400 0 2ff f \
        1007efb 121 2c100800 4 0 0 100 100d000 0 0 0 c0aa0eb 0"),
    ("Cascade Lake, Linux 6.1", CascadeLake, 46, "f7fa3203 f8bfbff d19f67eb 80c ac000400 0 2ff f \
        1007efb 121 2c100800 4 0 0 100 100d000 0 0 0 c0aa0eb 0"),
    ("Cascade Lake, Linux 6.18", CascadeLake, 46, "f7fa3203 f8bfbff d19f67eb 80c bc000400 0 2ff f \
        1007efb 121 2c100800 4 0 0 100 100d000 0 0 0 c0aa0eb 0"),
    ("Ice Lake, Linux 5.10", IceLake, 46, "f7fa3203 f8bfbff f1bf27eb 415f4e ac000410 0 2e7 f \
        1007efb 121 2c100800 4 0 0 100 100d200 0 0 0 c02a0eb 0"),
    ("Ice Lake, Linux 6.1", IceLake, 46, "f7fa3207 fabfbff f1bf27eb 415f4e ac000410 0 2e7 f \
        1007efb 121 2c100800 4 0 1 100 100d200 0 0 0 c02a0eb 0"),
    ("Ice Lake, Linux 6.18", IceLake, 46, "f7fa3207 fabfbff f1bf27eb 415f4e bc000410 0 2e7 f \
        1007efb 121 2c100800 4 0 1 100 100d200 0 0 0 c02a0eb 0"),
    ("Sapphire Rapids, Linux 5.10", SapphireRapids, 46, "f7fa3203 f8bfbff f1bf27eb 1a415f4e ac014410 20 2e7 f \
        1007efb 121 2c100800 4 0 0 100 100d200 0 0 0 c08e0eb 40000000"),
    ("Sapphire Rapids, Linux 6.1", SapphireRapids, 46, "f7fa3203 f8bfbff f1bf27eb 1b415f4e afc14410 30 602e7 1f \
        1007efb 121 2c100800 4 0 17 100 100d200 0 0 0 c08e0eb 40000000"),
    ("Sapphire Rapids, Linux 6.18", SapphireRapids, 46, "f7fa3207 fabfbff f1bf27eb 1b415fce bfd14410 1c30 602e7 1f \
        1007efb 121 2c100800 4 0 17 100 100d200 0 0 0 c08e0eb 40000000"),
    ("Granite Rapids, Linux 5.10", SapphireRapids, 52, "f7fa3203 f8bfbff f1bf27eb 1a415f4e ac014410 20 2e7 f \
        1007efb 121 2c100800 4 0 0 100 100d200 0 0 0 d08e0eb 40000000"),
    ("Granite Rapids, Linux 6.1", SapphireRapids, 52, "f7fa3203 f8bfbff f1bf27eb 1b415f4e afc14410 30 602e7 1f \
        1007efb 121 2c100800 4 0 3f 100 100d200 0 0 0 d08e0eb 40000000"),
    ("Granite Rapids, Linux 6.18", SapphireRapids, 52, "f7fa3207 fabfbff f1bf27eb 1b415fce bfd14410 201c30 602e7 1f \
        1007efb 121 2c100800 4 84000 3f 100 4100d200 0 0 0 d08e0eb 40000000"),
    ("Zen 2", Zen2, 48, "7ed8320b 178bfbff 219c91a9 400004 0 0 207 f \
        0 75c237ff 2fd3fbff 4 0 0 6799 10eb757 13bcff 0 0 0 0"),
    ("Zen 3, Linux 5.10", Zen3, 48, "f7fa3203 78bfbff 219c05ab 40060c 8c000000 0 207 f \
        1007efb c003f3 2fd3fbff 4 0 0 100 302d205 0 65 6000 0 0"),
    ("Zen 3, Linux 6.1", Zen3, 48, "f7fa3203 78bfbff 219c05ab 40060c 8c000000 0 207 f \
        1007efb c003f3 2fd3fbff 4 0 0 100 1302d205 0 265 0 0 0"),
    ("Zen 3, Linux 6.18", Zen3, 48, "f7fa3203 78bfbff 219c05ab 40068c 88000000 0 207 f \
        1007efb c003f3 2fd3fbff 4 0 0 100 130ad205 0 18000265 6 0 0"),
    ("Zen 4, Linux 5.10", Zen4, 52, "f7fa3203 78bfbff f1bf07ab 415f4e 8c000010 20 2e7 f \
        1007efb c003f3 2fd3fbff 4 0 0 100 302d205 0 65 6000 0 0"),
    ("Zen 4, Linux 6.1", Zen4, 52, "f7fa3203 78bfbff f1bf07ab 415f4e 8c000010 20 2e7 f \
        1007efb c003f3 2fd3fbff 4 0 0 100 1302d205 0 265 0 0 0"),
    ("Zen 4, Linux 6.18", Zen4, 52, "f7fa3203 78bfbff f1bf07ab 415fce 9c000010 20 2e7 f \
        1007efb c003f3 2fd3fbff 4 0 0 100 530ad205 0 18000367 6 0 0"),
    ("Zen 5", Zen4, 48, "7ed8320b 178bfbff f1bf97ab 19405fce 10000110 30 2e7 f \
        0 75c237ff 2fd3fbff 4 0 0 6799 791ef257 febb9dff 593fffcf 0 0 0"),
];

/// Each component of the XSAVE area with its size and its offset, as on Intel's servers.
const XSAVE_COMPONENTS: [(u32, u32, u32); 11] = [
    (2, 0x100, 0x240),
    (3, 0x40, 0x3c0),
    (4, 0x40, 0x400),
    (5, 0x40, 0x440),
    (6, 0x200, 0x480),
    (7, 0x400, 0x680),
    (9, 8, 0xa80),
    (11, 0x10, 0),
    (12, 0x18, 0),
    (17, 0x40, 0xac0),
    (18, 0x2000, 0xb00),
];

#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) name: &'static str,
    pub(crate) generation: Baseline,
    pub(crate) address_bits: u8,
    pub(crate) words: Vec<u32>,
}

pub(crate) fn hosts() -> Vec<Host> {
    let host = |&(name, generation, address_bits, words): &(&'static str, Baseline, u8, &str)| {
        let words = words.split_whitespace().map(|word| u32::from_str_radix(word, 16).unwrap()).collect();
        Host { name, generation, address_bits, words }
    };
    HOSTS.iter().map(host).collect()
}

pub(crate) fn host(name: &str) -> Host {
    hosts().into_iter().find(|host| host.name == name).unwrap()
}

impl Host {
    pub(crate) fn vendor(&self) -> Vendor {
        self.generation.vendor()
    }

    pub(crate) fn supported(&self) -> Features {
        Features::read(&self.leaves(), u64::from(self.words[20]) << 32 | u64::from(self.words[19]))
    }

    /// The words in their leaves, among the other leaves that a recent KVM has.
    pub(crate) fn leaves(&self) -> Vec<Leaf> {
        let leaf = |function, index, eax, ebx| Leaf {
            function,
            index,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax,
            ebx,
            ..Leaf::default()
        };
        let mut leaves = vec![
            leaf(0, 0, 0x24, 0),
            leaf(1, 0, 0xa_06d1, 0x800),
            leaf(7, 0, 2, 0),
            Leaf { ecx: 0x1800, ..leaf(0xd, 1, 0, 0x240) },
            leaf(0x8000_0000, 0, 0x8000_0028, 0),
            leaf(0x8000_0008, 0, 57 << 8 | u32::from(self.address_bits), 0),
        ];
        // Performance counters, SGX, processor trace, AMX, the finer topology, AVX10, and AMD's counters.
        leaves.extend(
            [0xa, 0x12, 0x14, 0x1d, 0x1e, 0x1f, 0x24, 0x8000_0022].map(|function| leaf(function, 0, 2, 2)),
        );
        leaves.extend(XSAVE_COMPONENTS.map(|(index, bytes, offset)| leaf(0xd, index, bytes, offset)));
        for (word, value) in WORDS.into_iter().zip(&self.words) {
            if let Word::Cpuid(function, index, register) = word {
                let found = leaves.iter().position(|leaf| (leaf.function, leaf.index) == (function, index));
                let place = found.unwrap_or_else(|| {
                    leaves.push(leaf(function, index, 0, 0));
                    leaves.len() - 1
                });
                *register.of(&mut leaves[place]) = *value;
            }
        }
        leaves
    }
}
