//! The files under `cache/`, which anyone may delete at any time.
//!
//! A file is built under a temporary name, and renamed when complete into a directory that is named after
//! this boot. There it is trusted without having been synced, since only a reboot loses the page cache.
//! Once it is synced, in the background, it is also linked into `cache/` itself, where later boots look.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use tempfile::NamedTempFile;

use super::{create_private_dir, list_dir};
use crate::error::{Context, Error, Result};
use crate::sync::lock;
use crate::{ManifestId, delta, map};

const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";
const BOOT_DIR_PREFIX: &str = "boot-";
/// How often a file is built before giving up on a cache that keeps being deleted.
const BUILD_ATTEMPTS: usize = 8;
/// Bounds the descriptors that one removal keeps open.
const MAX_HELD_FILES: usize = 64;
/// Keeps writeback out of the way of the restore that asked for the file.
const SYNC_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Map,
    Flat,
    Delta,
}

impl Kind {
    /// A map's version is in its name, so that a hit need not read it.
    fn suffix(self) -> String {
        match self {
            Self::Map => format!(".map{}", map::FORMAT.version),
            Self::Flat => ".flat".to_owned(),
            Self::Delta => format!(".delta{}", delta::FORMAT.version),
        }
    }
}

pub(super) struct Cache {
    dir: PathBuf,
    boot_dir: PathBuf,
    /// Holds files that are incomplete.
    temp_dir: PathBuf,
    /// Held while names change. Counts the times that all maps were dropped.
    names: Arc<Mutex<u64>>,
    building: Mutex<HashSet<(ManifestId, Kind)>>,
    built: Condvar,
}

impl Cache {
    pub(super) fn open(dir: PathBuf) -> Result<Self> {
        let boot_id = fs::read_to_string(BOOT_ID_PATH).context("read", Path::new(BOOT_ID_PATH))?;
        let boot_dir = dir.join(format!("{BOOT_DIR_PREFIX}{}", boot_id.trim()));
        let temp_dir = dir.join("tmp");
        let is_of_earlier_boot = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with(BOOT_DIR_PREFIX) && *path != boot_dir
        };
        // Leftovers only waste space, so failing to remove them is no reason to refuse the store.
        for stale in list_dir(&dir)?.into_iter().filter(|path| *path == temp_dir || is_of_earlier_boot(path))
        {
            let removed = list_dir(&stale)
                .and_then(|files| remove(&files))
                .and_then(|()| fs::remove_dir(&stale).context("remove", &stale));
            if let Err(error) = removed {
                tracing::warn!(%error, "stale cache files remain");
            }
        }
        Ok(Self {
            dir,
            boot_dir,
            temp_dir,
            names: Arc::default(),
            building: Mutex::default(),
            built: Condvar::new(),
        })
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn boot_dir(&self) -> &Path {
        &self.boot_dir
    }

    pub(super) fn map_path(&self, id: ManifestId) -> PathBuf {
        let [synced, _] = self.paths(id, Kind::Map);
        synced
    }

    pub(super) fn find(&self, id: ManifestId, kind: Kind) -> Option<File> {
        self.paths(id, kind).iter().filter(|path| note_use(path)).find_map(|path| File::open(path).ok())
    }

    pub(super) fn has(&self, id: ManifestId, kind: Kind) -> bool {
        self.paths(id, kind).iter().any(|path| path.exists())
    }

    /// Finds a file, or has `build` write it. Concurrent callers wait for the one that builds.
    pub(super) fn get(
        &self,
        id: ManifestId,
        kind: Kind,
        build: impl Fn(&File, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let paths = self.paths(id, kind);
        let find = || paths.iter().find(|path| note_use(path)).cloned();
        if let Some(path) = find() {
            return Ok(path);
        }
        let _turn = self.wait_for_turn(id, kind);
        if let Some(path) = find() {
            return Ok(path);
        }
        for _ in 0..BUILD_ATTEMPTS {
            if self.try_build(&paths, kind, &build)? {
                let [_, unsynced] = paths;
                return Ok(unsynced);
            }
        }
        Err(Error::Evicted { id })
    }

    pub(super) fn evict(&self, id: ManifestId, kind: Kind) -> Result<()> {
        let _names = lock(&self.names);
        remove(&self.paths(id, kind))
    }

    /// Drops every map, for when blocks have moved.
    pub(super) fn drop_maps(&self) -> Result<()> {
        let mut generation = lock(&self.names);
        *generation += 1;
        let mut paths = [list_dir(&self.dir)?, list_dir(&self.boot_dir)?].concat();
        paths.retain(|path| path.to_string_lossy().ends_with(&Kind::Map.suffix()));
        remove(&paths)
    }

    /// The name of a file once it is synced, and before.
    fn paths(&self, id: ManifestId, kind: Kind) -> [PathBuf; 2] {
        let name = format!("{id}{}", kind.suffix());
        [self.dir.join(&name), self.boot_dir.join(name)]
    }

    /// Returns false if the cache was deleted, or the file went out of date, while it was built.
    fn try_build(
        &self,
        paths: &[PathBuf; 2],
        kind: Kind,
        build: impl Fn(&File, &Path) -> Result<()>,
    ) -> Result<bool> {
        let [_, unsynced] = paths;
        let generation = *lock(&self.names);
        let created = create_private_dir(&self.boot_dir)
            .and_then(|()| create_private_dir(&self.temp_dir))
            .and_then(|()| NamedTempFile::new_in(&self.temp_dir).context("create a file in", &self.temp_dir));
        let temp = match created {
            // Creating a directory reports that it exists if it is deleted at the wrong moment.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists) => {
                return Ok(false);
            }
            result => result?,
        };
        build(temp.as_file(), unsynced)?;

        let names = lock(&self.names);
        if kind == Kind::Map && *names != generation {
            return Ok(false);
        }
        match temp.persist(unsynced) {
            Ok(file) => self.sync_later(file, paths.clone()),
            Err(failure) if failure.error.kind() == ErrorKind::NotFound => return Ok(false),
            Err(failure) => return Err(failure).context("publish", unsynced),
        }
        Ok(true)
    }

    /// If this fails, or the process ends first, the file is only built again after the next reboot.
    fn sync_later(&self, file: File, [synced, unsynced]: [PathBuf; 2]) {
        let names = Arc::clone(&self.names);
        let promote = move || -> std::io::Result<()> {
            thread::sleep(SYNC_DELAY);
            let metadata = file.metadata()?;
            if metadata.nlink() > 0 {
                file.sync_all()?;
                let _names = lock(&names);
                // By now the name may belong to a newer file, which is not synced.
                if fs::metadata(&unsynced)?.ino() == metadata.ino() {
                    fs::hard_link(&unsynced, &synced)?;
                }
            }
            Ok(())
        };
        let report = |error| tracing::debug!(%error, "a cache file will not outlast this boot");
        let spawned =
            thread::Builder::new().name("cache-sync".into()).spawn(move || promote().map_err(report));
        spawned.map_or_else(report, drop);
    }

    fn wait_for_turn(&self, id: ManifestId, kind: Kind) -> Turn<'_> {
        let key = (id, kind);
        let building = self.built.wait_while(lock(&self.building), |building| building.contains(&key));
        building.unwrap_or_else(PoisonError::into_inner).insert(key);
        Turn { cache: self, key }
    }
}

/// Whether a file is there. Its access time decides what a full cache drops first.
fn note_use(path: &Path) -> bool {
    utimensat(AT_FDCWD, path, &TimeSpec::UTIME_NOW, &TimeSpec::UTIME_OMIT, UtimensatFlags::FollowSymlink)
        .is_ok()
}

/// The right to build one file.
struct Turn<'a> {
    cache: &'a Cache,
    key: (ManifestId, Kind),
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.cache.building).remove(&self.key);
        self.cache.built.notify_all();
    }
}

/// Unlinks files now and frees their space in the background, since freeing a file with many extents can
/// take seconds.
fn remove(paths: &[PathBuf]) -> Result<()> {
    let held: Vec<_> = paths.iter().filter_map(|path| File::open(path).ok()).take(MAX_HELD_FILES).collect();
    for path in paths {
        match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.context("remove", path)?,
        }
    }
    if !held.is_empty() {
        // If no thread can be started, the files are closed here instead.
        let _ = thread::Builder::new().name("cache-free".into()).spawn(move || drop(held));
    }
    Ok(())
}
