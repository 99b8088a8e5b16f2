//! The files under `names/`, each replaced atomically, and the lock on each name.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rewarm_fleet::{Claim, Fetch, Fleet, Turns};
use tokio::sync::OwnedMutexGuard;

use crate::shared::Shared;
use crate::{Disk, Error, Image, Name, Record, Reference, Result, versioned};

/// The records of one data directory. One process keeps one of these.
pub struct Catalog {
    directory: PathBuf,
    pub(crate) snapshot_directory: PathBuf,
    pub(crate) upkeep_directory: PathBuf,
    /// A collection goes by a listing, which must neither miss a file that is being replaced nor see a
    /// change that is not yet durable.
    listing: Mutex<()>,
    locks: Turns<Name>,
    pub(crate) shared: Option<Shared>,
}

/// The right to replace or remove one name. Reading needs none.
pub struct NameLock {
    claim: Option<Claim>,
    _guard: OwnedMutexGuard<()>,
}

impl Catalog {
    /// Opens or creates `names/`, `snapshots/` and `upkeep/` in `data_dir`.
    pub fn open(data_dir: &Path) -> Result<Arc<Self>> {
        Self::open_in(data_dir, None)
    }

    /// The same, for a member of `fleet` if there is one.
    pub fn open_in(data_dir: &Path, fleet: Option<Arc<Fleet>>) -> Result<Arc<Self>> {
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
            locks: Turns::default(),
            shared: fleet.map(|fleet| Shared {
                fleet,
                data_dir: data_dir.to_owned(),
                applied: Mutex::default(),
            }),
        }))
    }

    /// Takes a name's lock, in a fleet from every host. `waiting` is called first if someone else has it.
    pub async fn lock(self: &Arc<Self>, name: &Name, waiting: impl Fn()) -> Result<NameLock> {
        let lock = self.locks.of(name.clone());
        let _guard = match Arc::clone(&lock).try_lock_owned() {
            Ok(guard) => guard,
            Err(_) => {
                waiting();
                lock.lock_owned().await
            }
        };
        let Some(fleet) = self.fleet() else { return Ok(NameLock { claim: None, _guard }) };
        let claim = Some(fleet.wait_for(&name.unit(), waiting).await?);
        self.catch_up(name).await.map(|()| NameLock { claim, _guard })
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

    /// A disk, or the disk of an image's generation. A member's store can read it from then on.
    pub fn contents(&self, reference: &Reference) -> Result<Disk> {
        let (disk, parts) = match (self.find(&reference.name)?, reference.generation) {
            (Some(Record::Disk(disk)), None) => (disk.clone(), disk.parts()),
            (Some(Record::Image(image)), number) => {
                let generation = image.generation(number)?;
                let disk = Disk {
                    name: reference.name.clone(),
                    manifest: generation.snapshot.disk,
                    size_bytes: generation.snapshot.disk_bytes,
                    created: generation.created,
                    added_bytes: generation.added_bytes,
                };
                (disk, generation.snapshot.parts())
            }
            _ => return Err(Error::UnknownDisk(reference.clone())),
        };
        self.fleet().map(|fleet| fleet.wait(fleet.supply(parts, Fetch::Nothing))).transpose()?;
        Ok(disk)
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

    /// Every record that can be read, by name. [`Self::list`] has the others too.
    pub fn readable_records(&self) -> Result<Vec<Record>> {
        Ok(self.list()?.into_iter().filter_map(|(_, record)| record.ok()).collect())
    }

    /// Everything that `record` names must be durable already, and pinned until this returns.
    pub fn publish(&self, record: &Record, lock: &NameLock) -> Result<()> {
        if let Some(fleet) = self.fleet() {
            return self.share(fleet, record.name(), Some(record), lock.claim.as_ref());
        }
        let _listing = self.listing();
        Ok(rewarm_blockstore::publish_file(&self.path(record.name()), &record.encode())?)
    }

    /// Forgets a name, durably.
    pub fn remove(&self, name: &Name, lock: &NameLock) -> Result<()> {
        if let Some(fleet) = self.fleet() {
            return self.share(fleet, name, None, lock.claim.as_ref());
        }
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

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if there is no such file.
pub(crate) fn read_record<T>(
    path: PathBuf,
    decode: impl FnOnce(&[u8]) -> Result<T, versioned::Error>,
) -> Result<Option<T>> {
    match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => decode(&read.map_err(failed(&path))?).map(Some).map_err(unreadable(path)),
    }
}

pub(crate) fn unreadable(path: impl Into<PathBuf>) -> impl FnOnce(versioned::Error) -> Error {
    |cause| Error::Record { path: path.into(), cause }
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
