//! Webhooks. Those of one *lane* are handled in order. One that has been handled keeps its row, so a repeat is known.
//!
//! A webhook that is refused, repeated or of no interest is *dropped*. It is noted in another table, which nothing but the
//! list reads.

use std::time::{Duration, SystemTime};

use rewarm_types::automation::{DeliveryInfo, DeliveryState};
use serde::Serialize;

use crate::sql::{Json, clamped, sql, unreadable};
use crate::{Change, Listing, Position, Records, Result, Topic};

/// How many dropped webhooks are kept for each source in each state, so that a flood pushes out only its own kind.
const KEPT_DROPPED: u32 = 200;
const MAX_REASON_CHARS: usize = 300;

/// A webhook that does not become a delivery. It has no text of its sender's.
pub struct DroppedWebhook<'a> {
    /// Where it was sent. It must be one of the few that the settings name, or a fixed text.
    pub source: &'a str,
    /// Refused, repeated or ignored.
    pub state: DeliveryState,
    /// Why.
    pub reason: &'a str,
    /// Where it came from.
    pub address: Option<std::net::IpAddr>,
}

/// Which webhooks to list.
pub struct DeliveryFilter {
    /// Only those sent here, whatever their event.
    pub source: Option<String>,
    /// Only those in this state.
    pub state: Option<DeliveryState>,
}

fn microseconds(time: SystemTime) -> i64 {
    clamped(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros())
}

impl Records {
    /// Stores a webhook durably. Returns false, and changes nothing, if one with this id has come before.
    pub async fn add_delivery(
        &self,
        id: &str,
        source: &str,
        lane: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<bool> {
        let text = "INSERT INTO deliveries (id, source, lane, received_us, body) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
        let added =
            self.write(sql!(text, id, source, lane, microseconds(SystemTime::now()), Json(body))).await?;
        self.announce(Change::Deliveries);
        Ok(added > 0)
    }

    /// Notes a webhook that was dropped, and forgets the oldest of its kind.
    pub async fn add_dropped_webhook(&self, webhook: DroppedWebhook<'_>) -> Result<()> {
        let DroppedWebhook { source, state, reason, address } = webhook;
        let insertion = sql!(
            "INSERT INTO dropped_webhooks (id, source, state, received_us, reason, address) VALUES ($1, $2, $3, $4, $5, $6)",
            format!("{:016x}", rand::random::<u64>()),
            source,
            state.name(),
            microseconds(SystemTime::now()),
            format!("{reason:.MAX_REASON_CHARS$}"),
            address.map(|address| address.to_string()),
        );
        insertion.run(self.pool()?).await?;
        let text = "DELETE FROM dropped_webhooks WHERE source = $1 AND state = $2 AND (received_us, id) <= (
                        SELECT received_us, id FROM dropped_webhooks WHERE source = $1 AND state = $2
                        ORDER BY received_us DESC, id DESC LIMIT 1 OFFSET $3
                    )";
        sql!(text, source, state.name(), KEPT_DROPPED).run(self.pool()?).await?;
        self.publish(Topic::Automations);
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
    pub async fn finish_delivery(&self, id: &str, state: DeliveryState, outcome: &str) -> Result<()> {
        let text = "UPDATE deliveries SET lane = NULL, body = '', state = $2, outcome = $3 WHERE id = $1";
        sql!(text, id, state.name(), outcome).run(self.pool()?).await?;
        self.publish(Topic::Automations);
        Ok(())
    }

    /// A page of webhooks, accepted or dropped. The times of their positions are in microseconds.
    pub async fn deliveries(
        &self,
        listing: &Listing,
        filter: DeliveryFilter,
    ) -> Result<Vec<(Position, DeliveryInfo)>> {
        // A forge's event follows its source, after a space.
        let select = "SELECT * FROM (
                SELECT received_us, id, source, state, reason, address FROM dropped_webhooks
                UNION ALL SELECT received_us, id, source, state, outcome, NULL FROM deliveries
            ) AS webhooks
            WHERE CAST($4 AS TEXT) IS NULL AND (CAST($5 AS TEXT) IS NULL OR state = $5)
                AND (CAST($6 AS TEXT) IS NULL OR substr(source || ' ', 1, length($6) + 1) = $6 || ' ')";
        let statement = listing.statement(select, "received_us", "id");
        let statement = statement.with(&filter.state.map(DeliveryState::name)).with(&filter.source);
        let rows: Vec<(i64, String, _, String, _, _)> = statement.all(self.pool()?).await?;
        let mut page = Vec::new();
        for (received_us, id, source, state, outcome, address) in rows {
            let position = Position { time_ms: received_us, id: id.clone() };
            let state = serde_json::from_value(state.into()).map_err(unreadable)?;
            let received = SystemTime::UNIX_EPOCH + Duration::from_micros(received_us.unsigned_abs());
            page.push((position, DeliveryInfo { id, source, state, address, received, outcome }));
        }
        Ok(page)
    }

    /// Deletes those that arrived before `time`, and have been handled or were dropped.
    pub async fn forget_deliveries(&self, time: SystemTime) -> Result<()> {
        for text in [
            "DELETE FROM deliveries WHERE lane IS NULL AND received_us < $1",
            "DELETE FROM dropped_webhooks WHERE received_us < $1",
        ] {
            sql!(text, microseconds(time)).run(self.pool()?).await?;
        }
        Ok(())
    }
}
