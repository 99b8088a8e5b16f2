//! The root file system as a whole.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;

use nix::mount::{MsFlags, mount};

use crate::Context;

nix::ioctl_write_ptr!(resize_ext4, b'f', 16, u64);
// The argument is `struct fstrim_range`: start, length, and the shortest extent worth discarding.
nix::ioctl_readwrite!(trim_range, b'X', 121, [u64; 3]);

/// Grows the file system to the size of its disk.
pub(crate) fn grow() -> io::Result<()> {
    let bytes = File::open(crate::boot::ROOT_DEVICE)?.seek(SeekFrom::End(0))?;
    let root = File::open("/")?;
    // Without the `64bit` feature, ext4 counts blocks in 32 bits.
    let blocks = (bytes / 4096).min(u32::MAX.into());
    // SAFETY: the request reads one `u64`.
    unsafe { resize_ext4(root.as_raw_fd(), &blocks) }.context("growing the root file system").map(drop)
}

pub(crate) fn trim() -> io::Result<()> {
    // Blocks are free only once the transaction that freed them has committed.
    nix::unistd::sync();
    let root = File::open("/")?;
    // SAFETY: the request reads and writes three `u64`s.
    unsafe { trim_range(root.as_raw_fd(), &mut [0, u64::MAX, 0]) }.context("trimming the disk").map(drop)
}

pub(crate) fn seal() -> io::Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, None::<&str>)
        .context("making the root read-only")
}
