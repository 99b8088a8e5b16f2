//! Which objects in the bucket are needed.
//!
//! A *chart* is an object that lists where all blocks of a snapshot or a disk are. A record *uses* charts, and a host
//! *pins* each object that its store counts on or is sending. An object is needed while it has a pin or is in a chart
//! that is used. A host gets a pin only from a chart or with a new object, and adds a chart only for objects that it has
//! pinned. So an object with neither stays unneeded, and a collection takes no lock.

use std::time::Duration;

use rewarm_blockstore::remote::{Charted, ObjectId, Parts};
use rewarm_types::HostId;

use crate::sql::{Json, joined, sql};
use crate::{Records, Result, Transaction};

/// How many objects are deleted at once.
const BATCH_OBJECTS: i64 = 1000;

/// What the chart of some manifests is found by.
pub fn chart_key(parts: &Parts) -> String {
    blake3::hash(&serde_json::to_vec(parts).expect("it is plain data")).to_string()
}

fn ids(objects: &[ObjectId]) -> String {
    joined(objects.iter().map(|id| id.0.cast_signed()))
}

fn object(id: i64) -> ObjectId {
    ObjectId(id.cast_unsigned())
}

impl Transaction {
    /// Adds a chart, or replaces one that is damaged. Returns false if `host` has lost its pins, by being forgotten.
    pub async fn add_chart(&mut self, host: HostId, parts: &Parts, charted: &Charted) -> Result<bool> {
        let objects = ids(&charted.objects);
        let pins = "SELECT object FROM pins WHERE host = $1 AND object = ANY (string_to_array($2, ',')::BIGINT[]) FOR KEY SHARE";
        if sql!(pins, host, objects).all::<i64>(self.connection()).await?.len() < charted.objects.len() {
            return Ok(false);
        }
        let add = "INSERT INTO charts (key, parts, chart, objects) VALUES ($1, $2, $3, string_to_array($4, ',')::BIGINT[])
                   ON CONFLICT (key) DO UPDATE SET chart = $3, objects = excluded.objects
                   WHERE (SELECT is_damaged FROM objects WHERE id = charts.chart)";
        sql!(add, chart_key(parts), Json(parts), charted.chart.0.cast_signed(), objects)
            .run(self.connection())
            .await?;
        Ok(true)
    }

    /// Makes the charts with these `keys` all that the record `user` uses.
    pub async fn use_charts(&mut self, user: &str, keys: &[String]) -> Result<()> {
        let text =
            "WITH gone AS (DELETE FROM uses WHERE owner = $1 AND key <> ALL (string_to_array($2, ',')))
                    INSERT INTO uses SELECT $1, unnest(string_to_array($2, ',')) ON CONFLICT DO NOTHING";
        sql!(text, user, joined(keys)).run(self.connection()).await.map(drop)
    }
}

impl Records {
    /// Which of `keys` have a chart.
    pub async fn charts_among(&self, keys: &[String]) -> Result<Vec<String>> {
        sql!("SELECT key FROM charts WHERE key = ANY (string_to_array($1, ','))", joined(keys))
            .all(self.pool()?)
            .await
    }

    /// Adds the objects that `host` is about to send, each with its size, and pins them.
    pub async fn add_objects(&self, host: HostId, new: &[(ObjectId, u64)]) -> Result<()> {
        let mut new = new.to_vec();
        // Two sends of one pack must lock their rows in one order.
        new.sort_unstable();
        let (objects, sizes): (Vec<_>, Vec<_>) = new.into_iter().unzip();
        let text = "WITH new AS (
                        INSERT INTO objects (id, bytes)
                        SELECT * FROM unnest(string_to_array($2, ',')::BIGINT[], string_to_array($3, ',')::BIGINT[])
                        ON CONFLICT DO NOTHING
                    ) INSERT INTO pins SELECT $1, unnest(string_to_array($2, ',')::BIGINT[]) ON CONFLICT DO NOTHING";
        sql!(text, host, ids(&objects), joined(sizes)).run(self.pool()?).await.map(drop)
    }

    /// Pins all that the chart of `parts` lists, and returns the chart. `None` if there is none.
    pub async fn pin_chart(&self, host: HostId, parts: &Parts) -> Result<Option<ObjectId>> {
        let text = "WITH found AS (SELECT chart, objects FROM charts WHERE key = $2),
                        pinned AS (INSERT INTO pins SELECT $1, unnest(objects) AS id FROM found ORDER BY id ON CONFLICT DO NOTHING)
                    SELECT chart FROM found";
        match sql!(text, host, chart_key(parts)).find(self.pool()?).await {
            // It was collected just now.
            Err(error) if error.is_race() => Ok(None),
            found => Ok(found?.map(object)),
        }
    }

    /// Drops all of a host's pins but those on `needed`.
    pub async fn keep_pins(&self, host: HostId, needed: &[ObjectId]) -> Result<()> {
        let text = "DELETE FROM pins WHERE host = $1 AND object NOT IN (SELECT unnest(string_to_array($2, ',')::BIGINT[]))";
        sql!(text, host, ids(needed)).run(self.pool()?).await.map(drop)
    }

    /// Drops the charts that nothing uses, and marks for deletion the objects that nothing needs. A foreign key fails it,
    /// as a [race](crate::Error::is_race), if a pin was under way.
    pub async fn doom_unneeded_objects(&self) -> Result<()> {
        sql!("DELETE FROM charts WHERE NOT EXISTS (SELECT FROM uses WHERE uses.key = charts.key)")
            .run(self.pool()?)
            .await?;
        let text = "WITH dead AS (
                        DELETE FROM objects WHERE id IN (
                            SELECT id FROM objects EXCEPT SELECT object FROM pins EXCEPT SELECT unnest(objects) FROM charts
                        ) RETURNING id, bytes
                    ) INSERT INTO doomed SELECT id, bytes, now_ms() FROM dead";
        sql!(text).run(self.pool()?).await.map(drop)
    }

    /// Some of the objects that have been marked for at least `delay`, each with its size.
    pub async fn doomed_objects(&self, delay: Duration) -> Result<Vec<(ObjectId, u64)>> {
        let rows = sql!(
            "SELECT id, bytes FROM doomed WHERE since_ms <= now_ms() - $1 LIMIT $2",
            delay,
            BATCH_OBJECTS
        );
        Ok(rows.all(self.pool()?).await?.into_iter().map(|(id, bytes)| (object(id), bytes)).collect())
    }

    /// Forgets objects that have been deleted from the bucket.
    pub async fn forget_objects(&self, deleted: &[ObjectId]) -> Result<()> {
        let text = "DELETE FROM doomed WHERE id = ANY (string_to_array($1, ',')::BIGINT[])";
        sql!(text, ids(deleted)).run(self.pool()?).await.map(drop)
    }

    /// The size of the objects that are marked for deletion, and that of the others.
    pub async fn bucket_bytes(&self) -> Result<(u64, u64)> {
        let text = "SELECT (SELECT COALESCE(SUM(bytes), 0) FROM doomed)::BIGINT, (SELECT COALESCE(SUM(bytes), 0) FROM objects)::BIGINT";
        sql!(text).one(self.pool()?).await
    }

    /// Says whether these objects are damaged in the bucket.
    pub async fn mark_damaged(&self, objects: &[ObjectId], is_damaged: bool) -> Result<()> {
        let text =
            "UPDATE objects SET is_damaged = ($2 = 1) WHERE id = ANY (string_to_array($1, ',')::BIGINT[])";
        sql!(text, ids(objects), is_damaged).run(self.pool()?).await.map(drop)
    }

    /// The damaged objects that `host` may be able to replace. A chart comes with what it is of.
    pub async fn damaged_objects(&self, host: HostId) -> Result<Vec<(ObjectId, Option<Parts>)>> {
        let text = "SELECT id, parts FROM objects LEFT JOIN charts ON chart = id
                    WHERE is_damaged AND (parts IS NOT NULL OR EXISTS (SELECT FROM pins WHERE host = $1 AND object = id))";
        let rows: Vec<(i64, Option<Json<Parts>>)> = sql!(text, host).all(self.pool()?).await?;
        Ok(rows.into_iter().map(|(id, parts)| (object(id), parts.map(|Json(parts)| parts))).collect())
    }
}
