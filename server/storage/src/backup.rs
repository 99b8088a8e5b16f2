//! Copying all that a single host has into a folder, while it goes on serving.
//!
//! The folder has the database, a `file://` remote with the blocks that it names, and the host's keys and settings. The
//! database is replaced last, so an earlier backup there stays whole until this one is.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rewarm_api::BackupInfo;
use rewarm_blockstore::remote::{Credentials, Remote};
use rewarm_blockstore::{ManifestId, Meter, publish_file};
use rewarm_machine::{Error as HostError, lock};
use rewarm_records::{Listing, NameChange, Record, RecordId, Records, SavedVm, VmRecord, VmRow, versioned};
use rewarm_types::VmId;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Storage};

const VERSION: u32 = 1;
const NOTES_FILE: &str = "backup.json";
pub(crate) const DATABASE_FILE: &str = "rewarm.sqlite";
/// The files of a data directory that go along, by the same paths.
pub(crate) const FILES: [&str; 5] =
    ["config.toml", "authority.pem", "state/grants.key", "state/credentials.key", "state/settings.json"];

/// A backup's folder.
pub struct Backup {
    pub(crate) folder: PathBuf,
    pub(crate) notes: Notes,
    /// Locked, so that nobody else writes a backup there meanwhile.
    _lock: File,
}

/// What a backup holds beside its database.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// The disk of each VM that had stopped, which its record does not name.
    pub(crate) stopped_disks: BTreeMap<VmId, ManifestId>,
}

/// What the records in a database name.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) info: BackupInfo,
    pub(crate) manifests: Vec<ManifestId>,
}

impl Backup {
    /// Opens the backup that is in `folder`.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(NOTES_FILE);
        let bytes = fs::read(&path).map_err(|error| {
            Error::Backup(format!("{} is not a backup: {NOTES_FILE}: {error}", folder.display()))
        })?;
        let notes = versioned::decode(VERSION, &bytes)
            .map_err(|error| Error::Backup(format!("{}: {error}", path.display())))?;
        let lock = File::open(folder).map_err(HostError::file(folder))?;
        lock.try_lock().map_err(|_| {
            Error::Backup(format!("{} is in use by another backup or restore", folder.display()))
        })?;
        Ok(Self { folder: folder.to_owned(), notes, _lock: lock })
    }

    pub(crate) fn remote(&self) -> Result<Remote> {
        let url =
            url::Url::from_file_path(self.folder.join("blocks")).expect("the folder's path is absolute");
        Ok(Remote::open(url.as_str(), &Credentials::default())?)
    }
}

impl Storage {
    /// Makes `folder` a backup's, unless it is one already. It refuses one that has anything else.
    pub fn open_backup(&self, folder: &Path) -> Result<Backup> {
        if !folder.is_absolute() {
            return Err(Error::Backup("a backup's folder is given by its absolute path".to_owned()));
        }
        let is_inside = |path: &Path| {
            Some(path.canonicalize().ok()?.starts_with(self.host.data_dir().canonicalize().ok()?))
        };
        if folder.ancestors().find_map(is_inside) == Some(true) {
            return Err(Error::Backup("a backup inside the data directory would be lost with it".to_owned()));
        }
        let notes = folder.join(NOTES_FILE);
        if !notes.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(HostError::file(folder))?;
            let mut entries = fs::read_dir(folder).map_err(HostError::file(folder))?.flatten();
            if entries.any(|entry| entry.file_name() != "lost+found") {
                return Err(Error::Backup(format!(
                    "{} is neither empty nor an earlier backup",
                    folder.display()
                )));
            }
            // It will hold tokens, secrets and keys.
            fs::set_permissions(folder, Permissions::from_mode(0o700)).map_err(HostError::file(folder))?;
            publish_file(&notes, versioned::encode(VERSION, &Notes::default()).as_bytes())?;
        }
        Backup::open(folder)
    }

    /// Brings a backup up to date. Each running VM is in it as paused, as of when it was last stored. `stopped` are the
    /// VMs that have only their disks.
    pub fn back_up(&self, mut backup: Backup, stopped: &[VmId], meter: &Meter) -> Result<BackupInfo> {
        let next = backup.folder.join("next.sqlite");
        for suffix in ["sqlite-wal", "sqlite-shm"] {
            _ = fs::remove_file(next.with_extension(suffix));
        }
        // From the copy until its manifests are pinned, nothing that it names may be freed.
        let no_collection = lock(&self.collecting);
        let Contents { info, manifests } = self.fleet().wait(async {
            self.fleet().records().vouch_for_roots().await?;
            self.fleet().records().copy_to(&next).await?;
            let copy = Records::of_copy(&next).await?;
            let contents = async {
                pause_running(&copy, stopped).await?;
                contents_of(&copy).await
            };
            let contents = contents.await;
            copy.close().await;
            contents
        })?;
        let mut pins = self.pins(Ok(manifests))?;
        drop(no_collection);
        for &id in stopped {
            if let Some(disk) = self.fleet().wait(self.host.salvage(id))? {
                backup.notes.stopped_disks.insert(id, disk.manifest());
                pins.push(disk);
            }
        }
        let copied_bytes = self.store().push(&backup.remote()?, &pins, meter)?.bytes;
        for file in FILES {
            copy_file(&self.host.data_dir().join(file), &backup.folder.join(file))?;
        }
        publish_file(&backup.folder.join(NOTES_FILE), versioned::encode(VERSION, &backup.notes).as_bytes())?;
        let database = backup.folder.join(DATABASE_FILE);
        rewarm_records::rename_durably(&next, &database).map_err(HostError::file(&database))?;
        Ok(BackupInfo { copied_bytes, ..info })
    }
}

async fn pause_running(copy: &Records, stopped: &[VmId]) -> Result<()> {
    for row in copy.vms(&Listing::default()).await? {
        let is_running =
            row.record.as_ref().is_ok_and(|record| record.paused.is_none()) && !stopped.contains(&row.id);
        if is_running {
            set_paused(copy, row, Some(SystemTime::now())).await?;
        }
    }
    Ok(())
}

/// Makes a VM in a copy of the database paused since `time`, or else stopped.
pub(crate) async fn set_paused(copy: &Records, row: VmRow, time: Option<SystemTime>) -> Result<()> {
    let record = VmRecord { paused: time, ..row.record? };
    let vm = SavedVm {
        record: &record,
        lease: row.lease,
        unit: &row.unit,
        is_stopped: time.is_none(),
        time: SystemTime::now(),
    };
    let mut transaction = copy.begin(None).await?;
    transaction.save_vm(row.id, vm).await?;
    Ok(transaction.commit().await?)
}

/// What the records name, without images' stages, which a build makes again. It fails on a record that cannot be read.
pub(crate) async fn contents_of(records: &Records) -> Result<Contents> {
    let mut contents = Contents::default();
    for change in records.names_since(0).await? {
        if let NameChange::Record(revised) = change {
            let record = revised.record.transpose().map_err(RecordId::Name(revised.name).unreadable())?;
            contents.info.names += usize::from(record.is_some());
            contents.manifests.extend(record.iter().flat_map(Record::manifests));
        }
    }
    for row in records.snapshots(&Listing::default()).await? {
        contents.info.snapshots += 1;
        contents.manifests.extend(row.record?.snapshot.manifests());
    }
    for row in records.vms(&Listing::default()).await? {
        contents.info.vms += 1;
        contents.manifests.extend(row.record?.origin.manifests());
    }
    Ok(contents)
}

/// Copies a small file for its user alone, if it is there.
pub(crate) fn copy_file(from: &Path, to: &Path) -> Result<()> {
    if from.exists() {
        let bytes = fs::read(from).map_err(HostError::file(from))?;
        fs::create_dir_all(to.with_file_name("")).map_err(HostError::file(to))?;
        publish_file(to, &bytes)?;
        fs::set_permissions(to, Permissions::from_mode(0o600)).map_err(HostError::file(to))?;
    }
    Ok(())
}
