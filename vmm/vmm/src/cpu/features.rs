//! A set of CPU features, as the words of CPUID that hold them.

use kvm_bindings::kvm_cpuid_entry2;
use serde::{Deserialize, Serialize};

use super::allowed;

/// One of CPUID's four results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Register {
    Eax,
    Ebx,
    Ecx,
    Edx,
}

impl Register {
    pub(super) fn of(self, leaf: &mut kvm_cpuid_entry2) -> &mut u32 {
        match self {
            Self::Eax => &mut leaf.eax,
            Self::Ebx => &mut leaf.ebx,
            Self::Ecx => &mut leaf.ecx,
            Self::Edx => &mut leaf.edx,
        }
    }
}

/// Where 32 feature bits come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Word {
    /// A leaf, a subleaf and a register.
    Cpuid(u32, u32, Register),
    /// The halves of `IA32_ARCH_CAPABILITIES`, which says what flaws an Intel CPU does not have.
    CapabilitiesLow,
    CapabilitiesHigh,
}

/// Records hold the words in this order, so a new one goes at the end. Older records have the first 11.
pub(super) const WORDS: [Word; 21] = {
    use {Register::*, Word::*};
    [
        Cpuid(1, 0, Ecx),
        Cpuid(1, 0, Edx),
        Cpuid(7, 0, Ebx),
        Cpuid(7, 0, Ecx),
        Cpuid(7, 0, Edx),
        Cpuid(7, 1, Eax),
        Cpuid(0xd, 0, Eax),
        Cpuid(0xd, 1, Eax),
        Cpuid(0x4000_0001, 0, Eax),
        Cpuid(0x8000_0001, 0, Ecx),
        Cpuid(0x8000_0001, 0, Edx),
        Cpuid(6, 0, Eax),
        Cpuid(7, 1, Edx),
        Cpuid(7, 2, Edx),
        Cpuid(0x8000_0007, 0, Edx),
        Cpuid(0x8000_0008, 0, Ebx),
        Cpuid(0x8000_000a, 0, Edx),
        Cpuid(0x8000_0021, 0, Eax),
        Cpuid(0x8000_0021, 0, Ecx),
        CapabilitiesLow,
        CapabilitiesHigh,
    ]
};

/// One value for each of [`WORDS`]. A word that is missing has no features.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Features(Vec<u32>);

impl Features {
    pub(crate) fn read(leaves: &[kvm_cpuid_entry2], arch_capabilities: u64) -> Self {
        let value = |word| match word {
            Word::Cpuid(function, index, register) => {
                let found = leaves.iter().find(|leaf| (leaf.function, leaf.index) == (function, index));
                *register.of(&mut found.copied().unwrap_or_default())
            }
            Word::CapabilitiesLow => (arch_capabilities & 0xffff_ffff) as u32,
            Word::CapabilitiesHigh => (arch_capabilities >> 32) as u32,
        };
        Self(WORDS.map(value).into())
    }

    /// Each list has names from the allow-list, with spaces between them.
    pub(super) fn named(lists: &[&str]) -> Self {
        let names = lists.iter().flat_map(|list| list.split_whitespace());
        Self::of_bits(names.map(allowed::place_of))
    }

    pub(super) fn of_bits(bits: impl Iterator<Item = (Word, u8)>) -> Self {
        let mut words = vec![0; WORDS.len()];
        for (word, bit) in bits {
            words[position(word)] |= 1 << bit;
        }
        Self(words)
    }

    pub(super) fn word(&self, word: Word) -> u32 {
        self.0.get(position(word)).copied().unwrap_or(0)
    }

    /// `name` is on the allow-list.
    pub(crate) fn has(&self, name: &str) -> bool {
        let (word, bit) = allowed::place_of(name);
        self.word(word) & 1 << bit != 0
    }

    pub(crate) fn has_nesting(&self) -> bool {
        self.has("vmx") || self.has("svm")
    }

    pub(crate) fn arch_capabilities(&self) -> u64 {
        u64::from(self.word(Word::CapabilitiesHigh)) << 32 | u64::from(self.word(Word::CapabilitiesLow))
    }

    /// The parts of the XSAVE area that a guest with these features can use, as in `XCR0`.
    pub(crate) fn xsave_components(&self) -> u32 {
        self.word(Word::Cpuid(0xd, 0, Register::Eax))
    }

    pub(super) fn common_with(&self, other: &Self) -> Self {
        Self(WORDS.map(|word| self.word(word) & other.word(word)).into())
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        Self(WORDS.map(|word| self.word(word) & !other.word(word)).into())
    }

    /// The names of those that `other` does not have.
    pub(crate) fn missing_from(&self, other: &Self) -> Vec<String> {
        let missing = self.without(other);
        let bits = WORDS.into_iter().flat_map(|word| (0..32).map(move |bit| (word, bit)));
        bits.filter(|&(word, bit)| missing.word(word) & 1 << bit != 0).map(describe).collect()
    }
}

fn position(word: Word) -> usize {
    WORDS.iter().position(|&each| each == word).expect("the lists name only words that are recorded")
}

/// An older record may have features that are not on the allow-list, and so have no name here.
fn describe((word, bit): (Word, u8)) -> String {
    match (allowed::name_of(word, bit), word) {
        (Some(name), _) => name.to_owned(),
        (None, Word::Cpuid(function, index, register)) => {
            format!("bit {bit} of CPUID {function:#x}.{index} {register:?}")
        }
        (None, _) => format!("bit {bit} of {word:?}"),
    }
}
