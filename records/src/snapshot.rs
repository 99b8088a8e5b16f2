//! The files under `snapshots/`. A member has none: they are rows of the fleet's database.

use std::path::PathBuf;
use std::time::SystemTime;

use rewarm_machine::{Snapshot, SnapshotId, VmId};
use rewarm_project::Source;
use serde::{Deserialize, Serialize};

use crate::catalog::{ids_in, read_record, remove_durably, unreadable};
use crate::{Catalog, Error, Plan, Reference, Result, versioned};

const VERSION: u32 = 1;

/// The image that a VM or a snapshot descends from. The image itself may be gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    /// The generation.
    pub image: Reference,
    /// Its repository.
    pub source: Source,
    /// How its machine was set up.
    pub plan: Plan,
}

/// A snapshot that someone took of a VM.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// Its id.
    pub id: SnapshotId,
    /// The VM that it was taken of.
    pub vm: VmId,
    /// When it was taken.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// Where that VM came from.
    pub lineage: Lineage,
    /// The machine.
    pub snapshot: Snapshot,
    /// How much memory was copied for it.
    pub changed_bytes: u64,
    /// What it added to the store.
    pub added_bytes: u64,
    /// How long the guest's processes stood still for it.
    pub pause_ms: f64,
    /// From the request until its data was durable.
    pub durable_ms: f64,
}

impl Catalog {
    /// One snapshot.
    pub fn snapshot(&self, id: SnapshotId) -> Result<SnapshotRecord> {
        self.find_snapshot(id)?.ok_or(Error::UnknownSnapshot(id))
    }

    /// Every snapshot, with its record or the reason why that cannot be read.
    pub fn snapshots(&self) -> Result<Vec<(SnapshotId, Result<SnapshotRecord>)>> {
        if let Some(fleet) = self.fleet() {
            let rows = fleet.wait(fleet.list("snapshots/"))?.into_iter().filter_map(|(path, body)| {
                let id = path.strip_prefix("snapshots/")?.strip_suffix(".json")?.parse().ok()?;
                Some((id, versioned::decode(VERSION, &body).map_err(unreadable(path))))
            });
            return Ok(rows.collect());
        }
        let _listing = self.listing();
        let ids = ids_in(&self.snapshot_directory)?.into_iter();
        Ok(ids.filter_map(|id| Some((id, self.find_snapshot(id).transpose()?))).collect())
    }

    /// Everything that `record` names must be durable already, and kept until this returns.
    pub fn publish_snapshot(&self, record: &SnapshotRecord) -> Result<()> {
        let body = versioned::encode(VERSION, record);
        if let Some(fleet) = self.fleet() {
            return Ok(fleet.wait(fleet.write(&row(record.id), &body, &[record.snapshot.parts().into()]))?);
        }
        let _listing = self.listing();
        Ok(rewarm_blockstore::publish_file(&self.snapshot_path(record.id), &body)?)
    }

    /// Forgets a snapshot, durably, even one whose record is damaged.
    pub fn remove_snapshot(&self, id: SnapshotId) -> Result<()> {
        if let Some(fleet) = self.fleet() {
            return fleet.wait(fleet.remove(&row(id)))?.then_some(()).ok_or(Error::UnknownSnapshot(id));
        }
        let (_listing, path) = (self.listing(), self.snapshot_path(id));
        if path.exists() { remove_durably(&path) } else { Err(Error::UnknownSnapshot(id)) }
    }

    fn find_snapshot(&self, id: SnapshotId) -> Result<Option<SnapshotRecord>> {
        let decode = |bytes: &[u8]| versioned::decode(VERSION, bytes);
        let Some(fleet) = self.fleet() else { return read_record(self.snapshot_path(id), decode) };
        fleet.wait(fleet.read(&row(id)))?.map(|body| decode(&body).map_err(unreadable(row(id)))).transpose()
    }

    fn snapshot_path(&self, id: SnapshotId) -> PathBuf {
        self.snapshot_directory.join(format!("{id}.json"))
    }
}

fn row(id: SnapshotId) -> String {
    format!("snapshots/{id}.json")
}
