//! The `rewarm` under measurement, on a data directory of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};
use tempfile::TempDir;

use super::host::{self, finish};
use super::keepers::Keeper;
use super::{Bench, sparse};

/// Its first command starts the daemon, and dropping it stops the daemon and deletes the store.
pub(super) struct Rewarm {
    program: PathBuf,
    dir: TempDir,
}

impl Rewarm {
    pub(super) fn new(bench: &Bench) -> Result<Self> {
        Ok(Self { program: bench.rewarm.clone(), dir: bench.folder()? })
    }

    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--data-dir").arg(self.dir.path()).args(arguments);
        command
    }

    /// Fails unless the disk `state` exports as `source`.
    pub(super) fn check(&self, bench: &Bench, state: usize, source: &Path) -> Result<()> {
        let output = bench.folder()?;
        sparse::check_export("rewarm", source, &self.export(state, output.path())?)
    }

    /// The most that the daemon has had resident since it started.
    pub(super) fn peak_memory_bytes(&self) -> Result<u64> {
        let status: serde_json::Value =
            serde_json::from_str(&finish(&mut self.command(&["status", "--json"]))?)?;
        let process = fs::read_to_string(format!("/proc/{}/status", status["pid"]))?;
        let line = process.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(line.context("the daemon has no VmHWM")?.trim().parse::<u64>()? << 10)
    }
}

pub(super) fn disk_name(state: usize) -> String {
    format!("disk-{state}")
}

impl Keeper for Rewarm {
    fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn import(&self, state: usize, source: &Path) -> Result<()> {
        finish(self.command(&["disk", "import"]).arg(source).arg(disk_name(state))).map(drop)
    }

    fn stored_bytes(&self) -> Result<u64> {
        // This flushes and compacts the index.
        finish(&mut self.command(&["store", "gc"]))?;
        host::disk_usage(&self.dir().join("store"))
    }

    fn export(&self, state: usize, output: &Path) -> Result<PathBuf> {
        let file = output.join("disk.raw");
        finish(self.command(&["disk", "export", &disk_name(state)]).arg(&file))?;
        Ok(file)
    }
}

impl Drop for Rewarm {
    fn drop(&mut self) {
        let _ = finish(&mut self.command(&["shutdown"]));
    }
}
