//! Freeing and mending objects in the bucket, and keeping this host's store within its budget.

use std::sync::Arc;
use std::time::Duration;

use rewarm_blockstore::remote::{ObjectId, Parts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::charts::{ATTEMPTS, ids};
use crate::member::milliseconds;
use crate::{Error, Fleet, Result, blocking, to_the_end};

/// What a collection of the bucket did.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BucketSweep {
    /// The objects that were deleted.
    pub deleted_objects: u64,
    /// Their size.
    pub freed_bytes: u64,
    /// What nothing needs, and is kept a while for the database's backups.
    pub waiting_bytes: u64,
    /// What is needed.
    pub live_bytes: u64,
}

impl Fleet {
    /// Lets go of the objects that this host's store no longer counts on. Returns false, having done nothing, during
    /// a transfer.
    pub async fn release_objects(self: &Arc<Self>) -> Result<bool> {
        let Ok(alone) = Arc::clone(&self.holding).try_write_owned() else { return Ok(false) };
        let fleet = Arc::clone(self);
        to_the_end(async move {
            let (_alone, lister) = (alone, Arc::clone(&fleet));
            let needed = blocking(move || lister.bucket.needed_by(&lister.store)).await?;
            let query = sqlx::query(
                "DELETE FROM holds WHERE host = $1 AND object NOT IN (SELECT unnest(string_to_array($2, ',')::BIGINT[]))",
            );
            query.bind(&fleet.host).bind(ids(&needed)).execute(fleet.pool()?).await?;
            Ok(true)
        })
        .await
    }

    /// Deletes this host's copies of packs that are in the bucket, until its packs fit `budget_bytes`.
    pub async fn trim(self: &Arc<Self>, budget_bytes: u64) -> Result<u64> {
        let fleet = Arc::clone(self);
        Ok(blocking(move || fleet.bucket.trim(&fleet.store, budget_bytes)).await?)
    }

    /// Deletes the objects that nothing has needed for `delay`. Any number of hosts may do so, beside any other work.
    ///
    /// One statement finds those with neither a hold nor a chart. A new hold comes only from a chart or with a new
    /// object, and a new chart only from holds, so they stay that way. A foreign key stops a hold that was under way.
    pub async fn collect(self: &Arc<Self>, delay: Duration) -> Result<BucketSweep> {
        for statement in [
            "DELETE FROM charts WHERE NOT EXISTS (SELECT FROM uses WHERE uses.key = charts.key)",
            "WITH dead AS (
                 DELETE FROM objects WHERE id IN (
                     SELECT id FROM objects EXCEPT SELECT object FROM holds EXCEPT SELECT unnest(objects) FROM charts
                 ) RETURNING id, bytes
             ) INSERT INTO doomed SELECT id, bytes, now_ms() FROM dead",
        ] {
            let mut attempts = 1..;
            while let Err(error) = sqlx::query(statement).execute(self.pool()?).await.map_err(Error::from) {
                if !error.is_race() || attempts.next() >= Some(ATTEMPTS) {
                    return Err(error);
                }
            }
        }
        let mut sweep = BucketSweep::default();
        loop {
            let query =
                sqlx::query_as("SELECT id, bytes FROM doomed WHERE since_ms <= now_ms() - $1 LIMIT 1000");
            let rows: Vec<(i64, i64)> = query.bind(milliseconds(delay)).fetch_all(self.pool()?).await?;
            if rows.is_empty() {
                break;
            }
            let (fleet, objects) =
                (Arc::clone(self), Vec::from_iter(rows.iter().map(|(id, _)| ObjectId(id.cast_unsigned()))));
            let deleted = blocking(move || fleet.bucket.delete(&objects).map(|()| ids(&objects))).await?;
            let query = sqlx::query("DELETE FROM doomed WHERE id = ANY (string_to_array($1, ',')::BIGINT[])");
            query.bind(deleted).execute(self.pool()?).await?;
            sweep.deleted_objects += rows.len() as u64;
            sweep.freed_bytes += rows.iter().map(|(_, bytes)| bytes.unsigned_abs()).sum::<u64>();
        }
        let query = sqlx::query_as(
            "SELECT (SELECT COALESCE(SUM(bytes), 0) FROM doomed)::BIGINT, (SELECT COALESCE(SUM(bytes), 0) FROM objects)::BIGINT",
        );
        let (waiting, live): (i64, i64) = query.fetch_one(self.pool()?).await?;
        Ok(BucketSweep { waiting_bytes: waiting.unsigned_abs(), live_bytes: live.unsigned_abs(), ..sweep })
    }

    /// Tells the fleet of the objects that were found damaged here, and sends anew those that this host has whole.
    pub async fn mend(self: &Arc<Self>) -> Result<()> {
        let (pool, fleet) = (self.pool()?, Arc::clone(self));
        let suspects = blocking(move || fleet.bucket.take_suspects(&fleet.store)).await?;
        if !suspects.is_empty() {
            let query = sqlx::query(
                "UPDATE objects SET is_damaged = TRUE WHERE id = ANY (string_to_array($1, ',')::BIGINT[])",
            );
            query.bind(ids(&suspects)).execute(pool).await?;
        }
        let query = sqlx::query_as(
            "SELECT id, parts FROM objects LEFT JOIN charts ON chart = id
             WHERE is_damaged AND (parts IS NOT NULL OR EXISTS (SELECT FROM holds WHERE host = $1 AND object = id))",
        );
        let damaged: Vec<(i64, Option<String>)> = query.bind(&self.host).fetch_all(pool).await?;
        for (id, parts) in damaged {
            let (_holding, fleet, object) =
                (self.holding.read().await, Arc::clone(self), ObjectId(id.cast_unsigned()));
            if let Some(parts) = parts.and_then(|parts| serde_json::from_str::<Parts>(&parts).ok()) {
                let charted = match self.send(&parts.clone().into()).await {
                    Err(Error::Uncharted) => continue,
                    charted => charted?,
                };
                let mut transaction = pool.begin().await?;
                self.add_chart(&mut transaction, &parts, &charted).await?;
                transaction.commit().await?;
            } else if blocking(move || fleet.bucket.send_again(&fleet.store, object)).await? {
                sqlx::query("UPDATE objects SET is_damaged = FALSE WHERE id = $1")
                    .bind(id)
                    .execute(pool)
                    .await?;
            } else {
                continue;
            }
            tracing::warn!("{object} was damaged in the bucket, and is replaced from this host");
        }
        Ok(())
    }
}
