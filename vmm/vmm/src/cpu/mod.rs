//! The CPU that a guest on `kvm` gets. It is chosen from lists, and never simply the host's.
//!
//! A feature is offered only if a snapshot can carry its state, so a new CPU or kernel adds nothing by itself. All of
//! this is pure: `kvm::host` asks KVM what it supports.

mod allowed;
mod baseline;
pub(crate) mod cpuid;
mod features;
pub(crate) mod msrs;
#[cfg(test)]
pub(crate) mod recorded;
#[cfg(test)]
mod tests;

pub use self::baseline::Baseline;
pub(crate) use self::features::Features;
use crate::error::{Error, Result};

/// Whose conventions a CPU follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Vendor {
    Intel,
    Amd,
}

impl Vendor {
    /// `name` is the one in CPUID's first leaf.
    pub(crate) fn named(name: &str) -> Self {
        if matches!(name, "AuthenticAMD" | "HygonGenuine") { Self::Amd } else { Self::Intel }
    }
}

/// What an operator asks of a guest's CPU.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wanted {
    pub(crate) baseline: Option<Baseline>,
    /// VT-x or AMD-V, if the host's KVM has it to give.
    pub(crate) nested: bool,
}

/// The features of a guest that boots on a host whose KVM has those that are `supported`.
pub(crate) fn choose(vendor: Vendor, supported: &Features, wanted: Wanted) -> Result<Features> {
    let mut chosen = supported.common_with(&allowed::for_vendor(vendor));
    if let Some(baseline) = wanted.baseline {
        let unmet = |problem: String| Error::Baseline { baseline, problem };
        if baseline.vendor() != vendor {
            return Err(unmet("its CPU is another vendor's".to_owned()));
        }
        let missing = baseline.required().missing_from(supported);
        if !missing.is_empty() {
            return Err(unmet(format!("its KVM lacks {}", missing.join(", "))));
        }
        chosen = chosen.common_with(&baseline.permitted());
    }
    if !wanted.nested {
        chosen = chosen.without(&Features::named(&[allowed::NESTING]));
    }
    Ok(chosen)
}
