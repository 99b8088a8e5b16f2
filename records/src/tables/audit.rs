//! The audit log.

use std::time::SystemTime;

use rewarm_types::User;
use rewarm_types::access::Audited;

use crate::sql::{Json, sql};
use crate::{Records, Result, Topic};

/// Which entries to read. By default that is all of them.
#[derive(Debug, Default)]
pub struct AuditFilter {
    /// Only this user's.
    pub user: Option<User>,
    /// Only those with this text, in either case, in their method and path, their objects, token or address.
    pub search: Option<String>,
    /// Only those that were refused or failed.
    pub is_failed: bool,
    /// Only those from before this time.
    pub before: Option<SystemTime>,
}

/// An entry's id starts with its time, so ids are in the order of time.
fn id_at(time: SystemTime) -> String {
    format!("{:020}", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros())
}

impl Records {
    /// Adds an entry.
    pub async fn audit(&self, entry: &Audited) -> Result<()> {
        let id = format!("{}{:08x}", id_at(entry.time), rand::random::<u32>());
        sql!("INSERT INTO audit (id, body) VALUES ($1, $2)", id, Json(entry)).run(self.pool()?).await?;
        self.publish(Topic::Audit);
        Ok(())
    }

    /// Up to `limit` entries with their ids, newest first, that are older than the one with the id `after`.
    pub async fn audited(
        &self,
        filter: &AuditFilter,
        after: Option<String>,
        limit: u16,
    ) -> Result<Vec<(String, Audited)>> {
        // SQLite reads JSON from text, and PostgreSQL needs a cast.
        let entry = if self.postgres().is_some() { "CAST(body AS JSON)" } else { "body" };
        let searched = ["method", "path", "objects", "token", "address"]
            .map(|field| format!("COALESCE({entry} ->> '{field}', '')"))
            .join(" || ' ' || ");
        // `REPLACE` finds text on both databases, and unlike `LIKE` gives no character a meaning.
        let text = format!(
            "SELECT id, body FROM audit WHERE id < $1
                 AND (CAST($3 AS TEXT) IS NULL OR {entry} ->> 'user' = $3)
                 AND ($4 = '' OR REPLACE(LOWER({searched}), LOWER($4), '') <> LOWER({searched}))
                 AND ($5 = 0 OR CAST({entry} ->> 'status' AS BIGINT) >= 400)
             ORDER BY id DESC LIMIT $2"
        );
        let end = after.into_iter().chain(filter.before.map(id_at)).min();
        let search = filter.search.as_deref().unwrap_or_default().trim();
        let rows = sql!(text, end.as_deref().unwrap_or("9"), limit, filter.user, search, filter.is_failed);
        Ok(rows.all(self.pool()?).await?.into_iter().map(|(id, Json(entry))| (id, entry)).collect())
    }

    /// Deletes the entries from before `time`.
    pub async fn trim_audit(&self, time: SystemTime) -> Result<()> {
        sql!("DELETE FROM audit WHERE id < $1", id_at(time)).run(self.pool()?).await.map(drop)
    }
}
