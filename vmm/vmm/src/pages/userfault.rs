//! The requests of userfaultfd that this crate makes.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use linux_raw_sys::general::{UFFD_API, UFFD_USER_MODE_ONLY};
use rustix::mm::UserfaultfdFlags;
use vmm_sys_util::{ioctl_io_nr, ioctl_ior_nr, ioctl_iowr_nr};

use super::Region;

ioctl_io_nr!(USERFAULTFD_IOC_NEW, 0xaa, 0x00);
ioctl_iowr_nr!(UFFDIO_API, 0xaa, 0x3f, [u64; 3]);
ioctl_iowr_nr!(UFFDIO_REGISTER, 0xaa, 0x00, [u64; 4]);
ioctl_ior_nr!(UFFDIO_WAKE, 0xaa, 0x02, [u64; 2]);
ioctl_iowr_nr!(UFFDIO_COPY, 0xaa, 0x03, [u64; 5]);

const FLAGS: UserfaultfdFlags = UserfaultfdFlags::CLOEXEC.union(UserfaultfdFlags::NONBLOCK);

/// Dropping it ends every registration, and wakes all that wait.
pub(crate) struct Userfault(OwnedFd);

impl Userfault {
    /// One that needs no privilege, and is not told of the kernel's faults.
    pub(super) fn unprivileged(features: u32) -> io::Result<Self> {
        // SAFETY: nothing is registered yet.
        let descriptor = unsafe {
            rustix::mm::userfaultfd(FLAGS | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY))
        }?;
        Self::enable(descriptor, features)
    }

    /// One that is told of KVM's faults too. That takes `CAP_SYS_PTRACE`, `vm.unprivileged_userfaultfd`, or access
    /// to `/dev/userfaultfd`.
    pub(crate) fn privileged() -> io::Result<Self> {
        // SAFETY: nothing is registered yet.
        let descriptor = unsafe { rustix::mm::userfaultfd(FLAGS) }.or_else(|_| from_device())?;
        Self::enable(descriptor, 0)
    }

    fn enable(descriptor: OwnedFd, features: u32) -> io::Result<Self> {
        let userfault = Self(descriptor);
        userfault.request(UFFDIO_API(), &mut [UFFD_API.into(), features.into(), 0])?;
        Ok(userfault)
    }

    pub(super) fn register(&self, regions: &[Region], mode: u32) -> io::Result<()> {
        regions.iter().try_for_each(|Region { bytes, address }| {
            self.request(UFFDIO_REGISTER(), &mut [*address, bytes.end - bytes.start, mode.into(), 0])
        })
    }

    /// Gives missing pages their content, and wakes those that wait for them.
    pub(super) fn fill(&self, address: u64, content: &[u8]) -> io::Result<()> {
        let mut done = 0;
        loop {
            let rest = &content[done..];
            let mut copy = [address + done as u64, rest.as_ptr() as u64, rest.len() as u64, 0, 0];
            match self.request(UFFDIO_COPY(), &mut copy) {
                // The last word is then the count of bytes that were copied, or an error.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    done += usize::try_from(copy[4].cast_signed()).unwrap_or(0);
                }
                result => return result,
            }
        }
    }

    /// Lets those that wait for a range try again.
    pub(super) fn wake(&self, address: u64, bytes: u64) -> io::Result<()> {
        self.request(UFFDIO_WAKE(), &mut [address, bytes])
    }

    /// The address of a fault that waits, if there is one.
    pub(super) fn next_fault(&self) -> Option<u64> {
        // A `uffd_msg` has the event, the fault's flags, its address and its thread. Only faults are asked for.
        let mut message = [[0; 8]; 4];
        rustix::io::read(&self.0, message.as_flattened_mut()).ok()?;
        Some(u64::from_ne_bytes(message[2]))
    }

    fn request(&self, number: libc::c_ulong, argument: &mut [u64]) -> io::Result<()> {
        // SAFETY: each caller passes the array that the request's number describes.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), number, argument.as_mut_ptr()) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl AsFd for Userfault {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn from_device() -> io::Result<OwnedFd> {
    let device = File::options().read(true).write(true).open("/dev/userfaultfd")?;
    // SAFETY: the request takes flags, and reads no memory.
    match unsafe { libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW(), FLAGS.bits()) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}
