//! The other ways to keep a series of disks, each with the options that suit it best.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};
use tempfile::TempDir;

use super::host::{disk_usage, finish};

/// Keeps states of a disk, which it is given in order, from files named `STATE.raw`.
pub(super) trait Keeper {
    /// Where all its files are.
    fn dir(&self) -> &Path;
    fn import(&self, state: usize, source: &Path) -> Result<()>;
    /// After whatever tidying the tool offers, and without its caches.
    fn stored_bytes(&self) -> Result<u64>;
    /// Writes a raw file into the empty folder `output`, and returns its path.
    fn export(&self, state: usize, output: &Path) -> Result<PathBuf>;
}

/// A backing chain, in which each file holds the clusters that differ from the one before, compressed.
pub(super) struct Qcow2(pub(super) TempDir);

impl Qcow2 {
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("qemu-img");
        command.current_dir(self.dir()).args(arguments);
        command
    }
}

impl Keeper for Qcow2 {
    fn dir(&self) -> &Path {
        self.0.path()
    }

    fn import(&self, state: usize, source: &Path) -> Result<()> {
        // Without -W, it compresses on one CPU.
        let mut convert =
            self.command(&["convert", "-W", "-c", "-O", "qcow2", "-o", "compression_type=zstd"]);
        let target = format!("{state}.qcow2");
        if state == 0 {
            return finish(convert.args(["-f", "raw"]).arg(source).arg(target)).map(drop);
        }
        // Rebasing an empty overlay from the new state onto the old one fills it with what differs.
        let (base, changes) = (format!("{}.qcow2", state - 1), "changes.qcow2");
        finish(self.command(&["create", "-f", "qcow2", "-F", "raw", "-b"]).arg(source).arg(changes))?;
        finish(&mut self.command(&["rebase", "-F", "qcow2", "-b", &base, changes]))?;
        finish(convert.args(["-F", "qcow2", "-B", &base, changes, &target]))?;
        Ok(fs::remove_file(self.dir().join(changes))?)
    }

    fn stored_bytes(&self) -> Result<u64> {
        disk_usage(self.dir())
    }

    fn export(&self, state: usize, output: &Path) -> Result<PathBuf> {
        let file = output.join("disk.raw");
        finish(self.command(&["convert", "-W", "-O", "raw", &format!("{state}.qcow2")]).arg(&file))?;
        Ok(file)
    }
}

pub(super) struct Borg(TempDir);

impl Borg {
    pub(super) fn new(dir: TempDir) -> Result<Self> {
        let borg = Self(dir);
        finish(&mut borg.command(&["init", "--encryption=none"]))?;
        Ok(borg)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("borg");
        command.env("BORG_REPO", self.dir().join("repository")).env("BORG_BASE_DIR", self.dir());
        command.args(arguments);
        command
    }
}

impl Keeper for Borg {
    fn dir(&self) -> &Path {
        self.0.path()
    }

    fn import(&self, state: usize, source: &Path) -> Result<()> {
        let mut create = self.command(&["create", "--sparse", "--chunker-params=fixed,65536", "-Czstd"]);
        finish(add_by_name(create.arg(format!("::{state}")), source)?).map(drop)
    }

    fn stored_bytes(&self) -> Result<u64> {
        finish(&mut self.command(&["compact"]))?;
        disk_usage(&self.dir().join("repository"))
    }

    fn export(&self, state: usize, output: &Path) -> Result<PathBuf> {
        finish(self.command(&["extract", "--sparse", &format!("::{state}")]).current_dir(output))?;
        Ok(output.join(format!("{state}.raw")))
    }
}

pub(super) struct Restic {
    dir: TempDir,
    /// Since version 0.15.
    restores_holes: bool,
}

impl Restic {
    pub(super) fn new(dir: TempDir) -> Result<Self> {
        let restores_holes = finish(Command::new("restic").args(["restore", "--help"]))?.contains("--sparse");
        let restic = Self { dir, restores_holes };
        // The first version of its format has no compression.
        finish(&mut restic.command(&["init", "--repository-version=2"]))?;
        Ok(restic)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("restic");
        command.env("RESTIC_REPOSITORY", self.dir().join("repository")).env("RESTIC_PASSWORD", "bench");
        command.env("RESTIC_CACHE_DIR", self.dir().join("cache")).arg("--quiet").args(arguments);
        command
    }
}

impl Keeper for Restic {
    fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn import(&self, state: usize, source: &Path) -> Result<()> {
        finish(add_by_name(&mut self.command(&["backup", "--tag", &state.to_string()]), source)?).map(drop)
    }

    fn stored_bytes(&self) -> Result<u64> {
        disk_usage(&self.dir().join("repository"))
    }

    fn export(&self, state: usize, output: &Path) -> Result<PathBuf> {
        let mut restore = self.command(&["restore", "latest", "--tag", &state.to_string(), "--target"]);
        finish(restore.arg(output).args(self.restores_holes.then_some("--sparse")))?;
        Ok(output.join(format!("{state}.raw")))
    }
}

/// An archiver restores a file under the path that it was given.
fn add_by_name<'a>(command: &'a mut Command, file: &Path) -> Result<&'a mut Command> {
    let (dir, name) = file.parent().zip(file.file_name()).context("a disk's path has no file name")?;
    Ok(command.current_dir(dir).arg(name))
}
