//! Asynchronous write protection, from Linux 6.7: a write to a protected page just lifts the protection.

use std::io;

use linux_raw_sys::general::{UFFD_FEATURE_WP_ASYNC, UFFDIO_REGISTER_MODE_WP};

use super::{Region, Userfault};

/// Needs no privilege, and sees the kernel's writes too. Dropping it lifts all protection.
pub(crate) struct Protection(Userfault);

impl Protection {
    pub(crate) fn new() -> io::Result<Self> {
        Userfault::unprivileged(UFFD_FEATURE_WP_ASYNC).map(Self)
    }

    /// Lets a scan protect pages of `regions`. It also turns the kernel's fault-around off there. It fails while
    /// their memory is [lazy](super::Lazy).
    pub(crate) fn register(&self, regions: &[Region]) -> io::Result<()> {
        self.0.register(regions, UFFDIO_REGISTER_MODE_WP)
    }
}
