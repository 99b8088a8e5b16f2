//! Whether the host's disk is full, which holds up a guest's writes.

use std::path::Path;

/// With less than this free, writes fail as often as not.
const FULL_BYTES: u64 = 4 << 20;

/// Whether the file system of `path` has next to no room left for this process's user.
pub fn is_disk_full(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| {
        let free_blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        // A file system that has no fixed size reports none.
        disk.f_blocks > 0 && free_blocks.saturating_mul(disk.f_frsize) < FULL_BYTES
    })
}
