//! Files that live in memory.

use std::fs::File;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

use crate::error::{Context, Result};

/// An empty file that lives in memory.
pub fn memory_file(name: &str) -> Result<File> {
    create(name, MemfdFlags::NOEXEC_SEAL).context("creating a file in memory")
}

/// An empty file in memory that may be run. `None` if the host forbids those, with `vm.memfd_noexec=2`.
pub fn program_file(name: &str) -> Result<Option<File>> {
    match create(name, MemfdFlags::EXEC) {
        Err(Errno::ACCESS) => Ok(None),
        created => created.map(Some).context("creating a program in memory"),
    }
}

/// From Linux 6.3, `vm.memfd_noexec` decides for whoever does not say whether the file may be run.
fn create(name: &str, execution: MemfdFlags) -> Result<File, Errno> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    match memfd_create(name, flags | execution) {
        // An older kernel knows neither flag, and runs any such file.
        Err(Errno::INVAL) => memfd_create(name, flags),
        created => created,
    }
    .map(File::from)
}
