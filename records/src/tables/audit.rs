//! The audit log.

use std::time::SystemTime;

use rewarm_types::access::Audited;

use crate::sql::{Json, sql};
use crate::{Records, Result};

/// An entry's id starts with its time, so ids are in the order of time.
fn id_at(time: SystemTime) -> String {
    format!("{:020}", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros())
}

impl Records {
    /// Adds an entry.
    pub async fn audit(&self, entry: &Audited) -> Result<()> {
        let id = format!("{}{:08x}", id_at(entry.time), rand::random::<u32>());
        sql!("INSERT INTO audit (id, body) VALUES ($1, $2)", id, Json(entry))
            .run(self.pool()?)
            .await
            .map(drop)
    }

    /// Up to `limit` entries with their ids, newest first, from before the one with the id `before`.
    pub async fn audited(&self, before: Option<String>, limit: u16) -> Result<Vec<(String, Audited)>> {
        let rows = sql!(
            "SELECT id, body FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2",
            before.as_deref().unwrap_or("9"),
            limit
        );
        Ok(rows.all(self.pool()?).await?.into_iter().map(|(id, Json(entry))| (id, entry)).collect())
    }

    /// Deletes the entries from before `time`.
    pub async fn trim_audit(&self, time: SystemTime) -> Result<()> {
        sql!("DELETE FROM audit WHERE id < $1", id_at(time)).run(self.pool()?).await.map(drop)
    }
}
