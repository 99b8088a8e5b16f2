//! The root file system as a whole.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{major, minor};
use nix::sys::statvfs::fstatvfs;

use crate::Context;

nix::ioctl_write_ptr!(resize_ext4, b'f', 16, u64);
// The argument is `struct fstrim_range`: start, length, and the shortest extent worth discarding.
nix::ioctl_readwrite!(trim_range, b'X', 121, [u64; 3]);

/// Mounts the disk or, if it has partitions, the largest that holds ext4.
pub(crate) fn mount_root(target: &str) -> io::Result<()> {
    let entries = fs::read_dir("/sys/block/vda")?.collect::<io::Result<Vec<_>>>()?;
    let mut partitions: Vec<_> = entries
        .iter()
        .filter_map(|entry| Some((sectors_of(&entry.path()).ok()?, entry.file_name())))
        .collect();
    partitions.sort();
    let mut failure = Errno::EINVAL;
    for name in partitions.into_iter().rev().map(|(_, name)| name).chain(["vda".into()]) {
        let device = Path::new("/dev").join(name);
        // A new disk reads as zeros, so nothing is gained by zeroing inode tables in the background.
        match mount(Some(&device), target, Some("ext4"), MsFlags::MS_NOATIME, Some("noinit_itable")) {
            Ok(()) => return Ok(()),
            Err(error) => failure = error,
        }
    }
    Err(failure).context("the disk holds no ext4 file system that can be mounted")
}

/// `device` is a folder of sysfs.
fn sectors_of(device: &Path) -> io::Result<u64> {
    fs::read_to_string(device.join("size"))?.trim().parse().map_err(io::Error::other)
}

/// Grows the file system to the size of its disk, or of its partition.
pub(crate) fn grow() -> io::Result<()> {
    let root = File::open("/")?;
    let device = root.metadata()?.dev();
    let bytes = sectors_of(Path::new(&format!("/sys/dev/block/{}:{}", major(device), minor(device))))? * 512;
    // Without the `64bit` feature, ext4 counts blocks in 32 bits.
    let blocks = (bytes / fstatvfs(&root)?.block_size()).min(u32::MAX.into());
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
