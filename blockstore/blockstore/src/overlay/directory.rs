//! An overlay's directory: the names of its files, and the locks of its writer.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::log::FORMAT;
use crate::error::{Context, Result};
use crate::files::{Locked, sync_dir};
use crate::format::narrow;

/// The log of layer 0 is also the file that names the base, and outlives that layer.
pub(super) fn log_path(dir: &Path, layer: u32) -> PathBuf {
    if layer == 0 { dir.join("log") } else { dir.join(format!("log.{layer}")) }
}

pub(super) fn data_path(dir: &Path, layer: u32, segment: u64) -> PathBuf {
    dir.join(if layer == 0 { format!("data.{segment}") } else { format!("data.{layer}.{segment}") })
}

/// Each file that belongs to a layer, with that layer's number. `log` is not among them.
pub(super) fn layer_files(dir: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).context("list", dir)? {
        let name = entry.context("list", dir)?.file_name();
        let text = name.to_string_lossy();
        let (kind, numbers) = text.split_once('.').unwrap_or_default();
        let numbers: Option<Vec<u32>> = numbers.split('.').map(|number| number.parse().ok()).collect();
        match (kind, numbers.as_deref()) {
            ("data", Some([_])) => files.push((0, dir.join(name))),
            ("log", Some(&[layer])) | ("data", Some(&[layer, _])) => files.push((layer, dir.join(name))),
            _ => {}
        }
    }
    Ok(files)
}

/// The highest layer that has a log.
pub(super) fn last_log(dir: &Path) -> Result<u32> {
    let logs = layer_files(dir)?.into_iter().filter(|(layer, path)| *path == log_path(dir, *layer));
    Ok(logs.map(|(layer, _)| layer).max().unwrap_or(0))
}

/// Removes the files of the layers that are `unwanted`.
pub(super) fn remove_layers(dir: &Path, unwanted: impl Fn(u32) -> bool) -> Result<()> {
    let mut files = layer_files(dir)?;
    files.retain(|&(layer, _)| unwanted(layer));
    if files.is_empty() {
        return Ok(());
    }
    // The writer that made them unwanted may have ended before it synced the directory.
    sync_dir(dir)?;
    for (_, path) in &files {
        match fs::remove_file(path) {
            // Another thread's rebase got there first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.context("remove", path)?,
        }
    }
    sync_dir(dir)
}

/// The writer's hold on a directory. An `flock` keeps other writers out. It cannot be tested without being
/// taken, so a shared record lock, which can, shows that the overlay is in use.
pub(super) struct Owner(Locked);

impl Owner {
    pub(super) fn new(dir: &Path) -> Result<Self> {
        let locked = Locked::new(File::open(dir).context("open overlay", dir)?, FORMAT.name, dir)?;
        fcntl(&locked.0, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_RDLCK))).context("lock", dir)?;
        Ok(Self(locked))
    }

    pub(super) fn exists(dir: &Path) -> Result<bool> {
        let file = match File::open(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            result => result.context("open overlay", dir)?,
        };
        let mut conflict = whole_file(libc::F_WRLCK);
        fcntl(&file, FcntlArg::F_OFD_GETLK(&mut conflict)).context("test the lock of", dir)?;
        Ok(libc::c_int::from(conflict.l_type) != libc::F_UNLCK)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // As with the `flock`, a child between fork and exec would keep it.
        let _ = fcntl(&self.0.0, FcntlArg::F_OFD_SETLK(&whole_file(libc::F_UNLCK)));
    }
}

fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock { l_type: narrow(kind), l_whence: narrow(libc::SEEK_SET), l_start: 0, l_len: 0, l_pid: 0 }
}
