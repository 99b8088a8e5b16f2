//! Asynchronous write protection, from Linux 6.7: a write to a protected page just lifts the protection.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use linux_raw_sys::general::{UFFD_API, UFFD_FEATURE_WP_ASYNC, UFFD_USER_MODE_ONLY, UFFDIO_REGISTER_MODE_WP};
use rustix::mm::UserfaultfdFlags;
use vmm_sys_util::ioctl_iowr_nr;

use super::Region;

ioctl_iowr_nr!(UFFDIO_API, 0xaa, 0x3f, [u64; 3]);
ioctl_iowr_nr!(UFFDIO_REGISTER, 0xaa, 0x00, [u64; 4]);

/// Needs no privilege, and sees the kernel's writes too. Dropping it lifts all protection.
pub(crate) struct Protection(OwnedFd);

impl Protection {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        // SAFETY: no fault is ever routed to this descriptor.
        let protection = Self(unsafe { rustix::mm::userfaultfd(flags) }?);
        protection.request(UFFDIO_API(), &mut [UFFD_API.into(), UFFD_FEATURE_WP_ASYNC.into(), 0])?;
        Ok(protection)
    }

    /// Lets a scan protect pages of `regions`. It also turns the kernel's fault-around off there.
    pub(crate) fn register(&self, regions: &[Region]) -> io::Result<()> {
        regions.iter().try_for_each(|Region { bytes, address }| {
            let mode = UFFDIO_REGISTER_MODE_WP.into();
            self.request(UFFDIO_REGISTER(), &mut [*address, bytes.end - bytes.start, mode, 0])
        })
    }

    fn request(&self, number: libc::c_ulong, argument: &mut [u64]) -> io::Result<()> {
        // SAFETY: each caller passes the array that the request's number describes.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), number, argument.as_mut_ptr()) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
