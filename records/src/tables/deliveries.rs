//! Webhooks. Those of one *lane* are handled in order. One that has been handled keeps its row, so a repeat is known.

use std::time::{Duration, SystemTime};

use rewarm_types::automation::DeliveryInfo;
use serde::Serialize;

use crate::sql::{Json, clamped, sql};
use crate::{Change, Records, Result};

fn microseconds(time: SystemTime) -> i64 {
    clamped(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros())
}

impl Records {
    /// Stores a webhook durably, unless one with this id has come before.
    pub async fn add_delivery(
        &self,
        id: &str,
        source: &str,
        lane: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<()> {
        let text = "INSERT INTO deliveries (id, source, lane, received_us, body) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        self.write(sql!(text, id, source, lane, microseconds(SystemTime::now()), Json(body))).await?;
        self.announce(Change::Deliveries);
        Ok(())
    }

    /// The lanes that have webhooks to handle.
    pub async fn delivery_lanes(&self) -> Result<Vec<String>> {
        sql!("SELECT DISTINCT lane FROM deliveries WHERE lane > ''").all(self.pool()?).await
    }

    /// The id and the JSON of the oldest webhook in a lane.
    pub async fn next_delivery(&self, lane: &str) -> Result<Option<(String, String)>> {
        sql!("SELECT id, body FROM deliveries WHERE lane = $1 ORDER BY received_us LIMIT 1", lane)
            .find(self.pool()?)
            .await
    }

    /// Takes a webhook out of its lane, and drops its body.
    pub async fn finish_delivery(&self, id: &str, outcome: &str) -> Result<()> {
        let text = "UPDATE deliveries SET lane = NULL, body = '', outcome = $2 WHERE id = $1";
        sql!(text, id, outcome).run(self.pool()?).await.map(drop)
    }

    /// Up to `limit` webhooks from before `time`, newest first.
    pub async fn deliveries(&self, time: Option<SystemTime>, limit: u16) -> Result<Vec<DeliveryInfo>> {
        let text = "SELECT source, received_us, outcome FROM deliveries WHERE received_us < $1 ORDER BY received_us DESC LIMIT $2";
        let rows = sql!(text, time.map_or(i64::MAX, microseconds), limit).all(self.pool()?).await?;
        let describe = |(source, received_us, outcome)| DeliveryInfo {
            source,
            received: SystemTime::UNIX_EPOCH + Duration::from_micros(received_us),
            outcome,
        };
        Ok(rows.into_iter().map(describe).collect())
    }

    /// Deletes those that arrived before `time` and have been handled.
    pub async fn forget_deliveries(&self, time: SystemTime) -> Result<()> {
        let text = "DELETE FROM deliveries WHERE lane IS NULL AND received_us < $1";
        sql!(text, microseconds(time)).run(self.pool()?).await.map(drop)
    }
}
