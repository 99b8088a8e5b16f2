//! Durable publication and exclusive ownership of files.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit};
use tempfile::NamedTempFile;

use crate::error::{Context, Error, Result};
use crate::format::narrow;

/// Replaces `path` with `bytes`, durably: after a crash it holds either its old contents or all of the new.
/// The file gets mode 0600, and its directory must exist.
pub fn publish_file(path: &Path, bytes: &[u8]) -> Result<()> {
    publish_through(parent(path), path, bytes)
}

/// [`publish_file`], with the unfinished file in `temp_dir`, which is all that a crash can litter.
pub(crate) fn publish_through(temp_dir: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = NamedTempFile::new_in(temp_dir).context("create", path)?;
    file.as_file_mut().write_all(bytes).context("write", path)?;
    sync_and_rename(file, path)?;
    sync_dir(parent(path))
}

/// The first half of publishing. The name is durable once the caller has synced the directory.
pub(crate) fn sync_and_rename(file: NamedTempFile, path: &Path) -> Result<()> {
    file.as_file().sync_all().context("sync", path)?;
    file.persist(path).map(drop).context("publish", path)
}

pub(crate) fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).context("sync", dir)
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(feature = "index")]
pub(crate) fn random_id() -> Result<u64> {
    use std::io::Read;
    let (source, mut id) = (Path::new("/dev/urandom"), [0; 8]);
    File::open(source).and_then(|mut file| file.read_exact(&mut id)).context("read", source)?;
    Ok(u64::from_le_bytes(id))
}

/// How many files of one kind a reader may keep open. After many commits a disk lies in as many packs, and
/// opening one costs more than a read.
pub(crate) fn open_file_budget() -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
    narrow((limit / 8).clamp(64, 4096))
}

/// A file under an exclusive `flock`.
pub(crate) struct Locked(pub File);

impl Locked {
    /// Locks `file` on behalf of the `format` at `path`, or fails at once.
    pub(crate) fn new(file: File, format: &'static str, path: &Path) -> Result<Self> {
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(Error::InUse { format, path: path.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(cause).context("lock", path),
        }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the descriptor, and so the lock.
        let _ = self.0.unlock();
    }
}
