//! The packages in the download cache, kept so that another base need not fetch them again.
//!
//! Whoever uses them holds a shared lock, and sets the time of each file that it uses.

use std::fs::{self, File};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::cache;
use crate::error::{IoContext, Result};

/// How long a package stays after its last use. Superseded versions are never used again.
const KEEP: Duration = Duration::from_hours(14 * 24);

/// The folder of packages, from which nothing is removed while this lives.
pub(crate) struct Debs {
    dir: PathBuf,
    _lock: File,
}

impl Debs {
    pub(crate) fn open(cache_dir: &Path) -> Result<Self> {
        let dir = path::absolute(cache_dir.join("debs")).cannot("resolve", cache_dir)?;
        fs::create_dir_all(&dir).cannot("create", &dir)?;
        let lock = open_lock(&dir).and_then(|lock| lock.lock_shared().map(|()| lock)).cannot("lock", &dir)?;
        Ok(Self { dir, _lock: lock })
    }

    pub(crate) fn path(&self, file_name: &str) -> PathBuf {
        self.dir.join(file_name)
    }

    /// Returns the path of a package that is there, and counts it as used.
    pub(crate) fn take(&self, file_name: &str) -> PathBuf {
        let path = self.path(file_name);
        // At worst it is removed early, and fetched again.
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        path
    }
}

/// Reading is enough to take the lock, if another user has made its file.
fn open_lock(dir: &Path) -> std::io::Result<File> {
    let path = dir.with_extension("lock");
    let opened = File::options().read(true).write(true).create(true).truncate(false).open(&path);
    opened.or_else(|error| File::open(&path).map_err(|_| error))
}

/// Does nothing while anyone uses the folder. What it leaves, a later call removes.
pub(crate) fn remove_unused(cache_dir: &Path) {
    let dir = cache_dir.join("debs");
    let Some(_lock) = open_lock(&dir).ok().filter(|lock| lock.try_lock().is_ok()) else { return };
    for file in fs::read_dir(&dir).into_iter().flatten().flatten() {
        if cache::age(&file.path()).is_some_and(|age| age > KEEP) {
            _ = fs::remove_file(file.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_goes_once_it_is_long_unused_and_nobody_has_the_folder_open() {
        let cache = tempfile::tempdir().unwrap();
        let debs = Debs::open(cache.path()).unwrap();
        let [old, used] = ["old.deb", "used.deb"].map(|name| debs.path(name));
        for path in [&old, &used] {
            File::create(path).unwrap().set_modified(SystemTime::now() - 2 * KEEP).unwrap();
        }
        debs.take("used.deb");
        remove_unused(cache.path());
        assert!(old.exists());
        // Closing is not enough while another test's fork has a copy of the descriptor.
        debs._lock.unlock().unwrap();
        remove_unused(cache.path());
        assert!(!old.exists() && used.exists());
    }
}
