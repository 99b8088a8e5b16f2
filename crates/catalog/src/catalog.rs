//! The files under `names/`, each replaced atomically, and the lock on each name.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::{Disk, Error, Image, Name, Record, Reference, Result, versioned};

/// The records of one data directory. One process keeps one of these.
pub struct Catalog {
    directory: PathBuf,
    pub(crate) snapshot_directory: PathBuf,
    pub(crate) upkeep_directory: PathBuf,
    /// A collection goes by a listing, which must neither miss a file that is being replaced nor see a
    /// change that is not yet durable.
    listing: Mutex<()>,
    locks: Mutex<HashMap<Name, Weak<AsyncMutex<()>>>>,
}

/// The right to replace or remove one name. Reading needs none.
pub struct NameLock {
    _guard: OwnedMutexGuard<()>,
}

impl Catalog {
    /// Opens or creates `names/`, `snapshots/` and `upkeep/` in `data_dir`.
    pub fn open(data_dir: &Path) -> Result<Arc<Self>> {
        let [directory, snapshot_directory, upkeep_directory] =
            ["names", "snapshots", "upkeep"].map(|name| data_dir.join(name));
        [&directory, &snapshot_directory, &upkeep_directory]
            .into_iter()
            .try_for_each(|path| fs::create_dir_all(path).map_err(failed(path)))?;
        Ok(Arc::new(Self {
            directory,
            snapshot_directory,
            upkeep_directory,
            listing: Mutex::default(),
            locks: Mutex::default(),
        }))
    }

    /// Takes a name's lock. `waiting` is called first if someone else has it.
    pub async fn lock(&self, name: &Name, waiting: impl FnOnce()) -> NameLock {
        let lock = {
            let mut locks = lock(&self.locks);
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(name.clone(), Arc::downgrade(&lock));
            lock
        };
        if let Ok(guard) = Arc::clone(&lock).try_lock_owned() {
            return NameLock { _guard: guard };
        }
        waiting();
        NameLock { _guard: lock.lock_owned().await }
    }

    /// What a name stands for, if anything.
    pub fn find(&self, name: &Name) -> Result<Option<Record>> {
        read_record(self.path(name), Record::decode)
    }

    /// The image of this name, if the name is in use. A disk is an error.
    pub fn find_image(&self, name: &Name) -> Result<Option<Image>> {
        match self.find(name)? {
            Some(Record::Disk(_)) => Err(Error::NotAnImage(name.clone())),
            Some(Record::Image(image)) => Ok(Some(image)),
            None => Ok(None),
        }
    }

    /// The image of this name.
    pub fn image(&self, name: &Name) -> Result<Image> {
        self.find_image(name)?.ok_or_else(|| Error::UnknownImage(name.clone().into()))
    }

    /// The disk of this name, if the name is in use. An image is an error.
    pub fn find_disk(&self, name: &Name) -> Result<Option<Disk>> {
        match self.find(name)? {
            Some(Record::Image(_)) => Err(Error::NotADisk(name.clone())),
            Some(Record::Disk(disk)) => Ok(Some(disk)),
            None => Ok(None),
        }
    }

    /// A disk, or the disk of an image's generation.
    pub fn contents(&self, reference: &Reference) -> Result<Disk> {
        match (self.find(&reference.name)?, reference.generation) {
            (Some(Record::Disk(disk)), None) => Ok(disk),
            (Some(Record::Image(image)), number) => {
                let generation = image.generation(number)?;
                Ok(Disk {
                    name: reference.name.clone(),
                    manifest: generation.snapshot.disk,
                    size_bytes: generation.snapshot.disk_bytes,
                    created: generation.created,
                    added_bytes: generation.added_bytes,
                })
            }
            _ => Err(Error::UnknownDisk(reference.clone())),
        }
    }

    /// Every name, in order, with its record or the reason why that cannot be read.
    pub fn list(&self) -> Result<Vec<(Name, Result<Record>)>> {
        let _listing = self.listing();
        let names: Vec<Name> = ids_in(&self.directory)?;
        Ok(names.into_iter().filter_map(|name| Some((name.clone(), self.find(&name).transpose()?))).collect())
    }

    /// Every record, by name.
    pub fn records(&self) -> Result<Vec<Record>> {
        self.list()?.into_iter().map(|(_, record)| record).collect()
    }

    /// Everything that `record` names must be durable already, and pinned until this returns.
    pub fn publish(&self, record: &Record, _lock: &NameLock) -> Result<()> {
        let _listing = self.listing();
        Ok(rewarm_blockstore::publish_file(&self.path(record.name()), &record.encode())?)
    }

    /// Forgets a name, durably.
    pub fn remove(&self, name: &Name, _lock: &NameLock) -> Result<()> {
        let _listing = self.listing();
        remove_durably(&self.path(name))
    }

    pub(crate) fn listing(&self) -> MutexGuard<'_, ()> {
        lock(&self.listing)
    }

    fn path(&self, name: &Name) -> PathBuf {
        self.directory.join(format!("{name}.json"))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if there is no such file.
pub(crate) fn read_record<T>(
    path: PathBuf,
    decode: impl FnOnce(&[u8]) -> Result<T, versioned::Error>,
) -> Result<Option<T>> {
    match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => {
            decode(&read.map_err(failed(&path))?).map(Some).map_err(|cause| Error::Record { path, cause })
        }
    }
}

/// The names of the records in `directory`, in order.
pub(crate) fn ids_in<Id: FromStr + Ord>(directory: &Path) -> Result<Vec<Id>> {
    let files = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let id = |file: fs::DirEntry| file.file_name().to_str()?.strip_suffix(".json")?.parse().ok();
    let mut ids: Vec<Id> = files.map_err(failed(directory))?.into_iter().filter_map(id).collect();
    ids.sort();
    Ok(ids)
}

pub(crate) fn remove_durably(path: &Path) -> Result<()> {
    fs::remove_file(path)
        .and_then(|()| fs::File::open(path.with_file_name("."))?.sync_all())
        .map_err(failed(path))
}

pub(crate) fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::File { path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure_to_list(record: &str) -> String {
        let data_dir = tempfile::tempdir().unwrap();
        let catalog = Catalog::open(data_dir.path()).unwrap();
        fs::write(data_dir.path().join("names/app.json"), record).unwrap();
        catalog.records().unwrap_err().to_string()
    }

    #[test]
    fn a_record_from_a_newer_version_is_refused_by_its_version_alone() {
        assert!(failure_to_list(r#"{"version": 2, "generations": "reshaped"}"#).contains("newer rewarm"));
    }

    #[test]
    fn a_damaged_record_is_named() {
        assert!(failure_to_list(r#"{"version": 1, "name": "#).contains("names/app.json"));
    }
}
