//! The download cache.
//!
//! An entry appears by a rename, once its content is durable, and never changes afterwards. So readers take no
//! lock. A writer holds `NAME.lock` and works in `NAME.staging`, which the next writer clears if it was killed.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{env, path};

use crate::error::{IoContext, Result};

/// `REWARM_DOWNLOAD_DIR`, else `$XDG_CACHE_HOME/rewarm`, else `~/.cache/rewarm`.
pub fn default_cache_dir() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("REWARM_DOWNLOAD_DIR").unwrap_or_else(|| {
        variable("XDG_CACHE_HOME")
            .filter(|dir| dir.is_absolute())
            .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"))
            .join("rewarm")
    })
}

/// Makes a file or a folder durable, then renames it to `entry`.
pub(crate) fn publish(finished: &Path, entry: &Path) -> Result<()> {
    let publish = || -> io::Result<()> {
        let content = File::open(finished)?;
        if finished.is_dir() {
            nix::unistd::syncfs(&content)?;
        } else {
            content.sync_all()?;
        }
        fs::rename(finished, entry)?;
        File::open(entry.with_file_name("."))?.sync_all()
    };
    publish().cannot("publish", entry)
}

/// Takes the writer's lock on `entry`, calling `waiting` first if another holds it.
fn lock(entry: &Path, waiting: impl FnOnce()) -> Result<File> {
    let path = entry.with_added_extension("lock");
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).cannot("create", parent)?;
    }
    let file = File::create(&path).cannot("create", &path)?;
    if file.try_lock().is_err() {
        waiting();
        file.lock().cannot("lock", &path)?;
    }
    Ok(file)
}

/// The exclusive right to make one entry, with a private folder to make it in.
#[derive(Debug)]
pub(crate) struct Staging {
    entry: PathBuf,
    dir: PathBuf,
    _lock: File,
}

impl Staging {
    /// Returns `None` if the entry exists, or does once the writer ahead of this one is done.
    pub(crate) fn unless_cached(entry: &Path, waiting: impl FnOnce()) -> Result<Option<Self>> {
        if entry.exists() {
            return Ok(None);
        }
        let lock = lock(entry, waiting)?;
        if entry.exists() {
            return Ok(None);
        }
        let dir = path::absolute(entry.with_added_extension("staging")).cannot("resolve", entry)?;
        match fs::remove_dir_all(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.cannot("remove", &dir)?,
        }
        DirBuilder::new().mode(0o700).create(&dir).cannot("create", &dir)?;
        Ok(Some(Self { entry: entry.to_owned(), dir, _lock: lock }))
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Makes `finished`, a file or folder inside [`Self::dir`], the entry.
    pub(crate) fn publish(self, finished: &Path) -> Result<PathBuf> {
        publish(finished, &self.entry)?;
        Ok(self.entry.clone())
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The next writer clears whatever this leaves.
        let _ = fs::remove_dir_all(&self.dir);
    }
}
