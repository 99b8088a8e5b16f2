//! One ext4 disk in four states, as a VM would leave it. `series.sh` makes them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

use super::host;

/// What each state after the first adds.
pub(super) const CHANGES: [&str; 3] = ["a commit", "an install", "a reinstall"];
pub(super) const LAST: usize = CHANGES.len();

pub(super) struct Series {
    /// Sparse, raw files.
    pub(super) disks: [PathBuf; LAST + 1],
}

impl Series {
    /// Makes the series unless an earlier run did.
    pub(super) fn open(work: &Path) -> Result<Self> {
        let dir = work.join("series");
        if !dir.exists() {
            host::require_root("making the series of disks")?;
            eprintln!("Making the series of disks in {}, which takes some minutes.", dir.display());
            let unfinished = dir.with_extension("unfinished");
            host::make_empty(&unfinished)?;
            fs::write(unfinished.join("series.sh"), include_str!("series.sh"))?;
            let mut command = Command::new("unshare");
            command.args(["--mount", "--pid", "--kill-child", "--mount-proc", "bash", "series.sh"]);
            host::finish(command.current_dir(&unfinished)).context("cannot make the series of disks")?;
            fs::rename(unfinished, &dir)?;
        }
        Ok(Self { disks: std::array::from_fn(|state| dir.join(format!("{state}.raw"))) })
    }
}
