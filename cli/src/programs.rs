//! The two programs that `rewarm` carries inside it.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rewarm_machine::Programs;

use crate::context::nearest_existing;

static GUEST_INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rewarm-guest"));
static VM_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rewarm-vm"));

/// The VM program as a file with no name, which nobody can delete or replace.
pub(crate) struct Embedded(File);

impl Embedded {
    /// The file is in memory, so no mount's `noexec` matters. A host that runs nothing from memory gets it on the disk of
    /// `data_dir`.
    pub(crate) fn load(data_dir: &Path) -> Result<Self> {
        let load = || {
            let mut writable = match rewarm_vmm::program_file("rewarm-vm")? {
                Some(in_memory) => in_memory,
                None => tempfile::tempfile_in(nearest_existing(data_dir))?,
            };
            writable.write_all(VM_PROGRAM)?;
            writable.set_permissions(Permissions::from_mode(0o500))?;
            // A file that is open for writing cannot be run.
            anyhow::Ok(Self(File::open(path_of(&writable))?))
        };
        load().context("preparing the VM program")
    }

    /// They can be run for as long as this lives.
    pub(crate) fn programs(&self) -> Programs {
        Programs { vm: path_of(&self.0), guest_init: GUEST_INIT }
    }
}

fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
