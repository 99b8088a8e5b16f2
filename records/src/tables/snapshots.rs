//! Snapshots of VMs.

use std::time::SystemTime;

use rewarm_types::SnapshotId;

use crate::formats::VERSION;
use crate::sql::sql;
use crate::{Error, Listing, Position, RecordId, Records, Result, SnapshotRecord, Transaction, versioned};

/// A snapshot in a list.
pub struct SnapshotRow {
    /// Its id.
    pub id: SnapshotId,
    /// Its place in the list.
    pub position: Position,
    /// Its record, or why that cannot be read.
    pub record: Result<SnapshotRecord>,
}

fn decode(id: SnapshotId, text: &str) -> Result<SnapshotRecord> {
    versioned::decode(VERSION, text.as_bytes()).map_err(RecordId::Snapshot(id).unreadable())
}

impl Records {
    /// One snapshot.
    pub async fn snapshot(&self, id: SnapshotId) -> Result<SnapshotRecord> {
        let text: Option<String> =
            sql!("SELECT record FROM snapshots WHERE id = $1", id).find(self.pool()?).await?;
        decode(id, &text.ok_or(Error::UnknownSnapshot(id))?)
    }

    /// A page of snapshots.
    pub async fn snapshots(&self, listing: &Listing) -> Result<Vec<SnapshotRow>> {
        let select = format!("SELECT id, created_ms, record FROM snapshots WHERE {}", listing.owned());
        let rows = listing.statement(&select, "created_ms", "id").all(self.pool()?).await?;
        let row = |(id, created, text): (SnapshotId, SystemTime, String)| SnapshotRow {
            id,
            position: Position::new(created, id),
            record: decode(id, &text),
        };
        Ok(rows.into_iter().map(row).collect())
    }
}

impl Transaction {
    /// Adds a snapshot, unless it is there already.
    pub async fn add_snapshot(&mut self, record: &SnapshotRecord) -> Result<()> {
        let text = "INSERT INTO snapshots (id, record, created_ms, vm) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let encoded = versioned::encode(VERSION, record);
        sql!(text, record.id, encoded, record.created, record.vm).run(self.connection()).await.map(drop)
    }

    /// Removes a snapshot, even one whose record is damaged, and all that is kept about it.
    pub async fn remove_snapshot(&mut self, id: SnapshotId) -> Result<()> {
        let removed = sql!("DELETE FROM snapshots WHERE id = $1", id).run(self.connection()).await?;
        if removed == 0 { Err(Error::UnknownSnapshot(id)) } else { Ok(()) }
    }
}
