//! Heartbeats, and what they tell of each host.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::link::PATIENCE;
use crate::member::milliseconds;
use crate::{Error, Fleet, Result};

const INTERVAL: Duration = Duration::from_secs(1);
const CANDIDATES: i64 = 32;

/// Whether a host takes work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Duty {
    /// It does.
    Ready,
    /// It hands over what it has.
    Draining,
    /// Its daemon has exited.
    Stopped,
    /// It has been silent for too long. No host says this of itself.
    Lost,
}

/// What a host says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Its host name.
    pub name: String,
    /// Where its peers reach it.
    pub address: String,
    /// What it shows them, in hexadecimal DER.
    pub certificate: String,
    /// Its version.
    pub version: String,
    /// What snapshots must match to resume on it. Null if no engine runs there.
    pub platform: serde_json::Value,
    /// Whether it takes work.
    pub duty: Duty,
    /// How many VMs it runs, warm ones apart.
    pub vms: usize,
    /// How many it may.
    pub max_vms: usize,
    /// The memories that it has ready to map.
    pub cached: Vec<String>,
    /// It has applied every mirrored record up to this.
    pub revision: i64,
}

/// A host.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its id.
    pub id: String,
    /// Its last heartbeat.
    pub seen: SystemTime,
    /// What that said.
    pub report: Report,
}

pub(crate) type Row = (String, i64, bool, String);

/// Selects a [`Row`].
macro_rules! peers {
    ($($rest:literal),*) => {
        concat!(
            "SELECT hosts.id, seen_ms, seen_ms + timeout_ms < now_ms(), report::TEXT FROM hosts WHERE report IS NOT NULL ",
            $($rest),*
        )
    };
}

/// One that a later version describes in another way is left out.
fn peer((id, seen_ms, is_silent, report): Row) -> Option<Peer> {
    let mut report: Report = serde_json::from_str(&report).ok()?;
    if is_silent && report.duty != Duty::Stopped {
        report.duty = Duty::Lost;
    }
    Some(Peer { id, seen: SystemTime::UNIX_EPOCH + Duration::from_millis(seen_ms.unsigned_abs()), report })
}

impl Fleet {
    /// Has the next heartbeat say this. A change of duty or revision goes out at once.
    pub fn set_report(&self, report: Report) {
        self.report.send_if_modified(|last| {
            let is_news =
                last.as_ref().is_none_or(|last| (last.duty, last.revision) != (report.duty, report.revision));
            *last = Some(report);
            is_news
        });
    }

    /// Sends heartbeats and sees to this host's claims. It returns only if the fleet has forgotten this host.
    pub async fn keep_alive(self: Arc<Self>) {
        let beats = async {
            // It has a connection of its own, so that no load delays it.
            let (mut connection, mut reports) = (None, self.report.subscribe());
            loop {
                let mut beat = self.beat_on(&mut connection).await;
                if beat.as_ref().is_err_and(|error| !matches!(error, Error::Outage { .. })) {
                    // Only the connection may be bad.
                    beat = self.beat_on(&mut connection).await;
                }
                let outage = beat.err().map(|error| match error {
                    Error::Outage { cause, .. } => cause,
                    other => other.to_string(),
                });
                match (self.link.outage.send_replace(outage.clone()), outage) {
                    (None, Some(cause)) => tracing::warn!("{}", self.link.silent(cause)),
                    (Some(_), None) => tracing::info!("PostgreSQL answers again"),
                    _ => {}
                }
                _ = tokio::time::timeout(INTERVAL.min(self.timeout / 5), reports.changed()).await;
            }
        };
        self.forgotten
            .run_until_cancelled(async { tokio::join!(beats, self.keep_claims_true(INTERVAL)) })
            .await;
    }

    async fn beat_on(&self, slot: &mut Option<AnyConnection>) -> Result<()> {
        let mut connection = match slot.take() {
            Some(connection) => connection,
            None => {
                let mut connection = self.link.connect().await?;
                // One that a crash loses does no harm.
                sqlx::raw_sql("SET synchronous_commit = off").execute(&mut connection).await?;
                connection
            }
        };
        tokio::time::timeout(PATIENCE, self.beat(&mut connection))
            .await
            .map_err(|elapsed| self.link.silent(elapsed))??;
        *slot = Some(connection);
        Ok(())
    }

    /// Sends one heartbeat now.
    pub async fn announce(&self) -> Result<()> {
        self.beat(&mut *self.pool()?.acquire().await?).await
    }

    async fn beat(&self, connection: &mut AnyConnection) -> Result<()> {
        let report = self
            .report
            .borrow()
            .as_ref()
            .map(|report| serde_json::to_string(report).expect("it is plain data"));
        let query = sqlx::query(
            "UPDATE hosts SET steady_ms = CASE WHEN now_ms() - seen_ms > $2 / 2 THEN now_ms() ELSE steady_ms END,
                 seen_ms = now_ms(), timeout_ms = $2, report = COALESCE($3::JSONB, report) WHERE id = $1",
        );
        let query = query.bind(&self.host).bind(milliseconds(self.timeout)).bind(report);
        if query.execute(connection).await?.rows_affected() == 0 {
            self.forgotten.cancel();
        }
        Ok(())
    }

    /// Every host, by id.
    pub async fn peers(&self) -> Result<Vec<Peer>> {
        let rows = sqlx::query_as(peers!("ORDER BY id")).fetch_all(self.pool()?).await?;
        Ok(rows.into_iter().filter_map(peer).collect())
    }

    /// One host.
    pub async fn peer(&self, id: &str) -> Result<Option<Peer>> {
        Ok(sqlx::query_as(peers!("AND id = $1")).bind(id).fetch_optional(self.pool()?).await?.and_then(peer))
    }

    /// Whether a host shows this certificate.
    pub async fn knows(&self, certificate: &str) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM hosts WHERE report->>'certificate' = $1").bind(certificate);
        Ok(query.fetch_optional(self.pool()?).await?.is_some())
    }

    /// Some hosts that take work and have just been heard from, the best first: those with room, then those that have
    /// `memory` ready, and then the least loaded. Among equals `preferred` wins, or else chance.
    pub async fn candidates(&self, memory: Option<&str>, preferred: &str) -> Result<Vec<Peer>> {
        let query = sqlx::query_as(peers!(
            "AND report->>'duty' = 'ready' AND report->'platform' <> 'null' AND seen_ms + timeout_ms / 3 > now_ms()
             ORDER BY (report->>'vms')::NUMERIC >= (report->>'max_vms')::NUMERIC, NOT (report->'cached' ? $1),
                 floor(4 * (report->>'vms')::NUMERIC / GREATEST((report->>'max_vms')::NUMERIC, 1)), id <> $2, random()
             LIMIT $3"
        ));
        let query = query.bind(memory.unwrap_or_default()).bind(preferred).bind(CANDIDATES);
        Ok(query.fetch_all(self.pool()?).await?.into_iter().filter_map(peer).collect())
    }

    /// Whether a host that takes work has yet to apply `revision`.
    pub async fn lags_behind(&self, revision: i64) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 FROM hosts WHERE report->>'duty' = 'ready' AND seen_ms + timeout_ms / 3 > now_ms()
                 AND (report->>'revision')::BIGINT < $1 AND id <> $2 LIMIT 1",
        );
        Ok(query.bind(revision).bind(&self.host).fetch_optional(self.pool()?).await?.is_some())
    }

    /// Forgets a host, with its claims and holds. Returns false unless it has been silent past its timeout or has exited.
    pub async fn forget_host(&self, id: &str) -> Result<bool> {
        let query = sqlx::query(
            "DELETE FROM hosts WHERE id = $1 AND (is_lost(id, $2) OR report->>'duty' = 'stopped')",
        );
        Ok(query.bind(id).bind(&self.host).execute(self.pool()?).await?.rows_affected() > 0)
    }

    /// Forgets the hosts that have been silent for `age`, and who last had what has been free for as long.
    pub async fn forget_old(&self, age: Duration) -> Result<()> {
        for statement in [
            "DELETE FROM hosts WHERE report IS NOT NULL AND seen_ms < now_ms() - $1 AND is_lost(id, $2)",
            "DELETE FROM claims WHERE token IS NULL AND changed_ms < now_ms() - $1 AND $2 <> ''",
            "DELETE FROM leases WHERE deadline_ms < now_ms() - $1 AND $2 <> '' AND NOT EXISTS (SELECT FROM vms WHERE id = vm)",
        ] {
            sqlx::query(statement).bind(milliseconds(age)).bind(&self.host).execute(self.pool()?).await?;
        }
        Ok(())
    }
}
