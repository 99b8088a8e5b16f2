//! Giving a data directory a database again: from a backup, or from the copy that its daemon kept.
//!
//! Either is older than what is on disk. So it is first made to agree with the store and with the VMs' own files, and only
//! then put in place. A restore that is cut short can be run again.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_api::BackupInfo;
use rewarm_blockstore::{ManifestId, Meter, Overlay, Pin, Store};
use rewarm_guest::protocol::Call;
use rewarm_machine::{Error as HostError, Host, blocking};
use rewarm_network::Policy;
use rewarm_records::{DatabaseFiles, Disk, Listing, NameChange, Record, Records, Revised};
use rewarm_types::VmId;
use rewarm_vmm::Vm;

use crate::backup::{Backup, DATABASE_FILE, FILES, contents_of, copy_file, set_paused};
use crate::{Error, Result};

/// How long a guest may take to write out its disk before it is stopped.
const FLUSH_LIMIT: Duration = Duration::from_secs(60);

/// Restores from the backup in `folder`, or else from the daemon's copy. `note` is told of all that is lost or changed.
///
/// It refuses a data directory whose database is whole and has records.
pub async fn restore(
    data_dir: &Path,
    folder: Option<&Path>,
    open_host: impl FnOnce() -> rewarm_machine::Result<Arc<Host>>,
    note: impl Fn(String),
) -> Result<BackupInfo> {
    let backup = folder.map(Backup::open).transpose()?;
    let source =
        folder.map_or_else(|| DatabaseFiles::kept_copy(data_dir), |folder| folder.join(DATABASE_FILE));
    refuse_if_whole(data_dir).await?;
    let Ok(time) = source.metadata().and_then(|file| file.modified()) else {
        return Err(Error::Backup(match folder {
            Some(folder) => format!("the backup in {} was never finished", folder.display()),
            None => "the daemon has kept no copy here; name a backup's folder, or move the data directory away to start anew".to_owned(),
        }));
    };
    note(format!("restoring the records as they were at {}", humantime::format_rfc3339_seconds(time)));

    let next = data_dir.join("state/restoring.sqlite");
    for suffix in ["sqlite-wal", "sqlite-shm"] {
        _ = fs::remove_file(next.with_extension(suffix));
    }
    fs::copy(&source, &next).map_err(HostError::file(&next))?;
    let records = Records::of_copy(&next).await?;
    records.check_whole().await?;
    let host = open_host()?;
    let copied_bytes = match &backup {
        Some(backup) => bring_in(backup, &records, &host).await?,
        None => 0,
    };
    settle_vms(&records, &host, &note).await?;
    drop_what_is_gone(&records, host.store(), &note).await?;
    // The count is only for show, so a record that cannot be read does not fail the restore.
    let info = contents_of(&records).await.unwrap_or_default().info;
    records.close().await;
    let aside = data_dir.join(format!("backup/replaced-{}", rewarm_records::unix_ms(SystemTime::now())));
    DatabaseFiles::of(data_dir).replace(&next, &aside)?;
    Ok(BackupInfo { copied_bytes, ..info })
}

async fn refuse_if_whole(data_dir: &Path) -> Result<()> {
    let files = DatabaseFiles::of(data_dir);
    if !files.is_in_use() {
        return Ok(());
    }
    let has_records = async {
        files.check().await?;
        let records = Records::of_host(data_dir).await?;
        let is_empty = records.is_empty().await;
        records.close().await;
        is_empty.map(|is_empty| !is_empty)
    };
    match has_records.await {
        Ok(true) => Err(Error::Backup(format!(
            "the database in {} is whole, and a restore would replace its records; restore into a new data directory",
            data_dir.display()
        ))),
        Ok(false) | Err(rewarm_records::Error::DamagedDatabase(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Copies a backup's blocks into the store, and those of its files that the data directory lacks. Returns the bytes read.
async fn bring_in(backup: &Backup, records: &Records, host: &Arc<Host>) -> Result<u64> {
    let rows = records.vms(&Listing::default()).await?.into_iter();
    let stopped: Vec<_> = rows
        .filter_map(|row| {
            let record = row.record.ok().filter(|record| record.paused.is_none())?;
            Some((row.id, *backup.notes.stopped_disks.get(&row.id)?, record.origin.disk_bytes))
        })
        .collect();
    let mut manifests = contents_of(records).await?.manifests;
    manifests.extend(stopped.iter().map(|(_, disk, _)| disk));
    let remote = backup.remote()?;
    let folder = backup.folder.clone();
    let host = Arc::clone(host);
    blocking(move || {
        let store = host.store();
        let copied_bytes = if manifests.is_empty() {
            0
        } else {
            store.pull(&remote, &manifests, false, &Meter::default())?.1.bytes
        };
        for (id, disk, disk_bytes) in stopped {
            let overlay = Vm::overlay_in(&host.directory(id));
            if Overlay::inspect(&overlay)?.is_none() {
                fs::create_dir_all(host.directory(id)).map_err(HostError::file(&overlay))?;
                Overlay::create(&overlay, store.reader(&store.pin(disk)?)?, disk_bytes)?.flush()?;
            }
        }
        for file in FILES.into_iter().filter(|file| !host.data_dir().join(file).exists()) {
            copy_file(&folder.join(file), &host.data_dir().join(file))?;
        }
        Ok(copied_bytes)
    })
    .await
}

/// A VM's next snapshot builds on the one in its record, which may no longer be the right one. So none may run on.
async fn settle_vms(records: &Records, host: &Arc<Host>, note: &impl Fn(String)) -> Result<()> {
    let mut with_disks = Vec::new();
    for (id, overlay) in host.overlays()? {
        if let Ok(machine) = host.attach(id, Policy::offline()).await {
            _ = tokio::time::timeout(FLUSH_LIMIT, machine.call(Call::Prepare)).await;
            machine.stop().await;
            note(format!("{id} was running, and is stopped"));
        }
        with_disks.extend(Overlay::inspect(&overlay)?.map(|_| id));
    }
    for row in records.vms(&Listing::default()).await? {
        let id = row.id;
        let Ok(record) = &row.record else {
            with_disks.retain(|other| *other != id);
            continue;
        };
        if !has_all(host.store(), record.origin.manifests()) {
            note(format!("{id} is lost: the snapshot in its record is no longer in the store"));
            let mut transaction = records.begin(None).await?;
            transaction.remove_vm(id).await?;
            transaction.commit().await?;
            continue;
        }
        host.make_directory(id).await?;
        if with_disks.contains(&id) {
            with_disks.retain(|other| *other != id);
            note(format!("`rewarm vm resume {id}` boots it from its disk"));
            set_paused(records, row, None).await?;
        } else if record.paused.is_none() {
            note(format!("{id} goes on from when it was last stored before that time"));
            set_paused(records, row, Some(SystemTime::now())).await?;
        }
    }
    for id in with_disks {
        if let Some(disk) = host.salvage(id).await? {
            keep_as_disk(records, host.store(), id, &disk).await?;
            note(format!("{id} has no record, so its files are kept as the disk `{id}`"));
        }
    }
    Ok(())
}

async fn keep_as_disk(records: &Records, store: &Store, id: VmId, disk: &Pin) -> Result<()> {
    let name = id.to_string().parse().map_err(rewarm_records::Error::from)?;
    let size_bytes = store.reader(disk)?.len();
    let disk =
        Disk { name, manifest: disk.manifest(), size_bytes, created: SystemTime::now(), added_bytes: 0 };
    let mut transaction = records.begin(None).await?;
    transaction.put_name(&disk.name.clone(), Some(Record::Disk(disk))).await?;
    Ok(transaction.commit().await?)
}

/// What was removed and collected since the copy was made would otherwise stop every collection.
async fn drop_what_is_gone(records: &Records, store: &Store, note: &impl Fn(String)) -> Result<()> {
    let changes = records.names_since(0).await?;
    let snapshots = records.snapshots(&Listing::default()).await?;
    let mut transaction = records.begin(None).await?;
    for change in changes {
        match change {
            NameChange::Record(Revised { name, record: Some(Ok(record)), .. })
                if !has_all(store, record.manifests()) =>
            {
                let rest = what_is_left(record, store);
                let lost = if rest.is_some() { "has lost generations that are" } else { "is lost: it is" };
                note(format!("`{name}` {lost} no longer in the store"));
                transaction.put_name(&name, rest).await?;
            }
            NameChange::Upkeep(revised) if matches!(revised.record, Some(Ok(_))) => {
                let drop_stages = |upkeep: &mut rewarm_records::Upkeep| {
                    for stage in [&mut upkeep.base, &mut upkeep.setup] {
                        stage.take_if(|stage| !store.has_manifest(stage.disk));
                    }
                };
                transaction.change_upkeep(&revised.name, drop_stages).await?;
            }
            _ => {}
        }
    }
    for row in snapshots {
        if row.record.is_ok_and(|record| !has_all(store, record.snapshot.manifests())) {
            note(format!("{} is lost: it is no longer in the store", row.id));
            transaction.remove_snapshot(row.id).await?;
        }
    }
    Ok(transaction.commit().await?)
}

/// An image with those of its generations that are whole, if it has any.
fn what_is_left(record: Record, store: &Store) -> Option<Record> {
    let Record::Image(mut image) = record else { return None };
    image.generations.retain(|generation| has_all(store, generation.snapshot.manifests()));
    image.held =
        image.held.filter(|held| image.generations.iter().any(|generation| generation.number == *held));
    (!image.generations.is_empty()).then_some(Record::Image(image))
}

fn has_all(store: &Store, manifests: impl IntoIterator<Item = ManifestId>) -> bool {
    manifests.into_iter().all(|id| store.has_manifest(id))
}
