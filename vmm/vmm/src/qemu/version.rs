//! QEMU's releases, as far as the engine must tell them apart.

use std::fmt;

use crate::error::{Context, Result};

/// Debian 11's. Earlier ones have no `microvm` with ACPI.
const OLDEST: Version = Version::new(5, 2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    pub(super) const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Reads a release such as `QEMU 7.2`.
    pub(super) fn parse(release: &str) -> Result<Self> {
        let parse = || {
            let (major, minor) = release.strip_prefix("QEMU ")?.split_once('.')?;
            Some(Self::new(major.parse().ok()?, minor.parse().ok()?))
        };
        parse().ok_or_else(|| format!("{release:?} is not a release of QEMU")).context(crate::QEMU_PROGRAM)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "QEMU {}.{}", self.major, self.minor)
    }
}

/// Refuses a release, such as `QEMU 4.2`, on which no VM would start.
pub(crate) fn check_version(release: &str) -> Result<()> {
    if Version::parse(release)? < OLDEST {
        return Err(format!("it needs {OLDEST} or later, and this host has {release}"))
            .context("the qemu engine cannot run here");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_that_is_too_old_or_unreadable_is_refused_by_name() {
        for release in ["QEMU 5.2", "QEMU 6.2", "QEMU 10.0", "QEMU 11.1"] {
            check_version(release).unwrap();
        }
        for release in ["QEMU 2.11", "QEMU 4.2", "QEMU 5.1", "QEMU of.sorts"] {
            assert!(check_version(release).unwrap_err().to_string().contains(release));
        }
    }
}
