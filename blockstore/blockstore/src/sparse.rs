//! Finding and making holes in files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{Whence, lseek};

use crate::format::narrow;

/// Calls `visit` with each part of `bytes` that is not a hole, in order. Moves the file's position.
pub(crate) fn for_each_extent(
    file: &File,
    bytes: Range<u64>,
    mut visit: impl FnMut(Range<u64>) -> io::Result<()>,
) -> io::Result<()> {
    let seek = |from: u64, whence| lseek(file, from.cast_signed(), whence).map(i64::cast_unsigned);
    let mut position = bytes.start;
    while position < bytes.end {
        let start = match seek(position, Whence::SeekData) {
            Ok(start) if start < bytes.end => start,
            Ok(_) | Err(Errno::ENXIO) => break,
            // Block devices and some file systems know nothing of holes.
            Err(Errno::EINVAL | Errno::EOPNOTSUPP) => return visit(position..bytes.end),
            Err(errno) => return Err(errno.into()),
        };
        position = seek(start, Whence::SeekHole)?.clamp(start + 1, bytes.end);
        visit(start..position)?;
    }
    Ok(())
}

/// Makes `bytes` read as zeros, and frees their space where the file system can.
pub(crate) fn punch(file: &File, bytes: Range<u64>) -> io::Result<()> {
    let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    loop {
        match fallocate(file, mode, bytes.start.cast_signed(), (bytes.end - bytes.start).cast_signed()) {
            Err(Errno::EINTR) => {}
            Err(Errno::EOPNOTSUPP) => break,
            result => return Ok(result?),
        }
    }
    let zeros = vec![0; 64 << 10];
    for_each_extent(file, bytes, |extent| {
        extent.clone().step_by(zeros.len()).try_for_each(|offset| {
            file.write_all_at(&zeros[..zeros.len().min(narrow(extent.end - offset))], offset)
        })
    })
}
