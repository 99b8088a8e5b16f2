//! The download cache.
//!
//! An entry has editions: first `NAME`, and after refreshes `NAME@1`, `NAME@2` and so on. The highest is current.
//! An edition appears by a rename, once its content is durable, and never changes afterwards. So readers take no
//! lock. A writer holds `NAME.lock` and works in `NAME.staging`, which the next writer clears if it was killed.
//! The time of `NAME.checked` is when the current edition was last found to be up to date.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, path};

use crate::error::{IoContext, Result};

/// How long superseded editions stay. A reader opens its files within moments of learning their paths.
const GRACE: Duration = Duration::from_hours(1);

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

/// How long ago a file was changed. There is no answer for a time in the future.
pub(crate) fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

/// A kernel or a base in the cache, which may not be there yet.
#[derive(Clone, Debug)]
pub(crate) struct Entry(PathBuf);

impl Entry {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// The current edition, if there is any.
    pub(crate) fn current(&self) -> Option<PathBuf> {
        self.editions().last().map(|&number| self.edition(number))
    }

    fn edition(&self, number: u64) -> PathBuf {
        let mut path = self.0.clone().into_os_string();
        if number > 0 {
            path.push(format!("@{number}"));
        }
        path.into()
    }

    /// The numbers of those that exist, in order.
    fn editions(&self) -> Vec<u64> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        let number = |file: fs::DirEntry| match file.file_name().to_str()?.strip_prefix(&*name)? {
            "" => Some(0),
            suffix => suffix.strip_prefix('@')?.parse().ok(),
        };
        let files = fs::read_dir(self.0.with_file_name(".")).into_iter().flatten().flatten();
        let mut numbers: Vec<_> = files.filter_map(number).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Takes the right to make the next edition, calling `waiting` first if another has it.
    pub(crate) fn stage(&self, waiting: impl FnOnce()) -> Result<Staging> {
        let lock = lock(&self.0, waiting)?;
        let dir = path::absolute(self.0.with_added_extension("staging")).cannot("resolve", &self.0)?;
        match fs::remove_dir_all(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.cannot("remove", &dir)?,
        }
        DirBuilder::new().mode(0o700).create(&dir).cannot("create", &dir)?;
        self.remove_superseded();
        Ok(Staging { entry: self.clone(), dir, _lock: lock })
    }

    /// Returns the current edition and the right to replace it, unless there is none or it was up to date within
    /// `max_age`.
    pub(crate) fn stage_refresh(
        &self,
        max_age: Duration,
        waiting: impl FnOnce(),
    ) -> Result<Option<(PathBuf, Staging)>> {
        let is_recent = |path: &Path| age(path).is_some_and(|age| age < max_age);
        let due = || self.current().filter(|current| !is_recent(current) && !is_recent(&self.checked_file()));
        if due().is_none() {
            return Ok(None);
        }
        let staging = self.stage(waiting)?;
        Ok(due().map(|current| (current, staging)))
    }

    fn checked_file(&self) -> PathBuf {
        self.0.with_added_extension("checked")
    }

    /// What this fails to remove, the next writer tries again.
    fn remove_superseded(&self) {
        for pair in self.editions().windows(2) {
            if age(&self.edition(pair[1])).is_some_and(|age| age > GRACE) {
                let path = self.edition(pair[0]);
                _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
            }
        }
    }
}

/// The exclusive right to make an entry's next edition, with a private folder to make it in.
#[derive(Debug)]
pub(crate) struct Staging {
    entry: Entry,
    dir: PathBuf,
    _lock: File,
}

impl Staging {
    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Makes `finished`, a file or folder inside [`Self::dir`], the current edition.
    pub(crate) fn publish(self, finished: &Path) -> Result<PathBuf> {
        let edition = self.entry.edition(self.entry.editions().last().map_or(0, |number| number + 1));
        publish(finished, &edition)?;
        Ok(edition)
    }

    /// Records that the current edition is up to date.
    pub(crate) fn confirm(self) -> Result<()> {
        let path = self.entry.checked_file();
        fs::write(&path, "\n").cannot("write", &path)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The next writer clears whatever this leaves.
        let _ = fs::remove_dir_all(&self.dir);
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    fn add_edition(entry: &Entry, content: &str) -> PathBuf {
        let staging = entry.stage(|| {}).unwrap();
        let file = staging.dir().join("file");
        fs::write(&file, content).unwrap();
        staging.publish(&file).unwrap()
    }

    fn make_older(path: &Path, by: Duration) {
        File::open(path).unwrap().set_modified(SystemTime::now() - by).unwrap();
    }

    #[test]
    fn the_newest_edition_is_current_and_an_older_one_outlasts_its_readers() {
        let cache = tempfile::tempdir().unwrap();
        let entry = Entry::new(cache.path().join("a"));
        let neighbour = add_edition(&Entry::new(cache.path().join("ab")), "");
        assert_eq!(entry.current(), None);
        let editions: Vec<_> = (0..11).map(|number| add_edition(&entry, &number.to_string())).collect();
        assert_eq!(editions[0], cache.path().join("a"));
        assert_eq!(fs::read_to_string(entry.current().unwrap()).unwrap(), "10");

        editions[..10].iter().for_each(|path| make_older(path, 2 * GRACE));
        entry.stage(|| {}).unwrap();
        let left: Vec<_> = editions.iter().filter(|path| path.exists()).collect();
        assert_eq!(left, [&editions[9], &editions[10]]);
        assert!(neighbour.exists());
    }

    #[test]
    fn a_refresh_is_due_only_for_what_is_cached_and_was_not_checked_lately() {
        let cache = tempfile::tempdir().unwrap();
        let entry = Entry::new(cache.path().join("a"));
        let refresh = |max_age| entry.stage_refresh(max_age, || {}).unwrap();
        assert!(refresh(Duration::ZERO).is_none());
        let edition = add_edition(&entry, "");
        assert!(refresh(GRACE).is_none());
        make_older(&edition, 2 * GRACE);
        drop(refresh(GRACE).unwrap());
        refresh(GRACE).expect("the last check did not finish").1.confirm().unwrap();
        assert!(refresh(GRACE).is_none() && refresh(Duration::ZERO).is_some());
    }
}
