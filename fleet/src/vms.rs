//! The rows of leased VMs, each as of its last upload.

use std::sync::Arc;

use rewarm_blockstore::remote::Parts;

use crate::charts::key;

use crate::{Claim, Fleet, Holder, Result};

/// What a VM's host writes.
pub struct SavedVm {
    /// Its record.
    pub record: String,
    /// Its origin.
    pub parts: Parts,
    /// When it was paused, if it is.
    pub paused_ms: Option<i64>,
    /// Whether only its disk is left, on its host.
    pub is_stopped: bool,
}

/// A VM as every host sees it.
pub struct VmRow {
    /// Its id.
    pub id: String,
    /// What must be claimed for it: its session, or else itself.
    pub unit: String,
    /// Who has that.
    pub holder: Holder,
    /// Its record.
    pub record: String,
    /// When its contents were last uploaded, unless it has only those that it started with.
    pub uploaded_ms: Option<i64>,
    /// Whether only its disk is left, on its host.
    pub is_stopped: bool,
    /// Its lease's deadline, length and idle limit.
    pub lease: Option<(i64, i64, Option<i64>)>,
}

type Row = (
    String,
    String,
    String,
    Option<i64>,
    bool,
    Option<String>,
    bool,
    bool,
    Option<i64>,
    Option<i64>,
    Option<i64>,
);

/// Selects a [`Row`], given this host's id.
macro_rules! vms {
    ($($rest:literal)?) => {
        concat!(
            "SELECT id, unit, record, uploaded_ms, is_stopped, host, token IS NULL, is_lost(host, $1), deadline_ms, ttl_ms, idle_ms
             FROM vms LEFT JOIN claims USING (unit) LEFT JOIN leases ON vm = id ",
            $($rest)?
        )
    };
}

fn vm(
    (id, unit, record, uploaded_ms, is_stopped, host, is_free, is_lost, deadline, ttl, idle): Row,
) -> VmRow {
    let holder = Holder::of(host, is_free, is_lost);
    VmRow {
        id,
        unit,
        holder,
        record,
        uploaded_ms,
        is_stopped,
        lease: deadline.zip(ttl).map(|(deadline, ttl)| (deadline, ttl, idle)),
    }
}

impl Fleet {
    /// Writes a VM's row, once the bucket has its origin. The VM goes with `claim` from then on.
    pub async fn save_vm(self: &Arc<Self>, id: &str, claim: &Claim, saved: SavedVm) -> Result<()> {
        let chart = key(&saved.parts);
        let mut writing = self.begin(id, &[saved.parts.into()], Some(claim)).await?;
        let query = sqlx::query(
            "INSERT INTO vms (id, unit, record, chart, paused_ms, is_stopped) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (id) DO UPDATE SET unit = $2, record = $3, chart = $4, paused_ms = $5, is_stopped = $6,
                 uploaded_ms = CASE WHEN vms.chart = $4 THEN vms.uploaded_ms ELSE now_ms() END",
        );
        let query = query.bind(id).bind(claim.unit()).bind(saved.record).bind(chart).bind(saved.paused_ms);
        query.bind(saved.is_stopped).execute(&mut *writing.transaction).await?;
        Ok(writing.transaction.commit().await?)
    }

    /// Deletes a VM's row, and its lease's.
    pub async fn remove_vm(self: &Arc<Self>, id: &str, claim: &Claim) -> Result<()> {
        let mut writing = self.begin(id, &[], Some(claim)).await?;
        let query =
            sqlx::query("WITH lease AS (DELETE FROM leases WHERE vm = $1) DELETE FROM vms WHERE id = $1");
        query.bind(id).execute(&mut *writing.transaction).await?;
        Ok(writing.transaction.commit().await?)
    }

    /// One VM.
    pub async fn vm(&self, id: &str) -> Result<Option<VmRow>> {
        Ok(sqlx::query_as(vms!("WHERE id = $2"))
            .bind(&self.host)
            .bind(id)
            .fetch_optional(self.pool()?)
            .await?
            .map(vm))
    }

    /// Every VM.
    pub async fn vms(&self) -> Result<Vec<VmRow>> {
        Ok(sqlx::query_as(vms!())
            .bind(&self.host)
            .fetch_all(self.pool()?)
            .await?
            .into_iter()
            .map(vm)
            .collect())
    }

    /// The VMs that have been paused since before a time.
    pub async fn vms_paused_before(&self, time_ms: i64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar("SELECT id FROM vms WHERE paused_ms < $1");
        Ok(query.bind(time_ms).fetch_all(self.pool()?).await?)
    }
}
