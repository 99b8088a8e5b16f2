//! The hosts of a fleet, each as of its last heartbeat.

use std::time::{Duration, SystemTime};

use rewarm_blockstore::ManifestId;
use rewarm_types::HostId;
use rewarm_types::fleet::HostState;
use rewarm_types::vm::WarmVm;
use serde::{Deserialize, Serialize};

use crate::sql::{Statement, sql};
use crate::{Records, Result};

/// How many hosts are considered for one piece of work.
const CANDIDATES: i64 = 32;

const SELECT: &str = "SELECT id, seen_ms, (seen_ms + timeout_ms < now_ms())::INT, report::TEXT FROM hosts WHERE report IS NOT NULL";
/// The condition for a host that takes work and has just been heard from.
const IS_READY: &str = "report->>'state' = 'ready' AND seen_ms + timeout_ms / 3 > now_ms()";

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
    pub state: HostState,
    /// How many VMs it runs, warm ones apart.
    pub vms: usize,
    /// How many it may.
    pub max_vms: usize,
    /// The VMs that wait unused.
    #[serde(default)]
    pub warm: Vec<WarmVm>,
    /// How many CPUs it has.
    #[serde(default)]
    pub cpus: usize,
    /// How much memory it has.
    #[serde(default)]
    pub memory_bytes: u64,
    /// The memories that it has ready to map.
    pub cached: Vec<String>,
    /// It has taken up every write to the names up to this.
    pub revision: i64,
}

/// A host.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its id.
    pub id: HostId,
    /// Its last heartbeat.
    pub seen: SystemTime,
    /// What that said.
    pub report: Report,
}

impl Records {
    /// The id that ties the database to one bucket. An empty database takes `proposal`.
    pub async fn settle_fleet_id(&self, proposal: Option<&str>) -> Result<Option<String>> {
        sql!("UPDATE fleet SET id = COALESCE(id, $1) RETURNING id", proposal).one(self.pool()?).await
    }

    /// Adds a host, which has no report yet.
    pub async fn add_host(&self, host: HostId, timeout: Duration) -> Result<()> {
        let text = "INSERT INTO hosts (id, seen_ms, steady_since_ms, timeout_ms) VALUES ($1, now_ms(), now_ms(), $2)";
        sql!(text, host, timeout).run(self.pool()?).await.map(drop)
    }

    /// Keeps a host from being forgotten while it starts. Returns false if it has been already.
    pub async fn greet_host(&self, host: HostId) -> Result<bool> {
        let text = "UPDATE hosts SET seen_ms = now_ms(), steady_since_ms = now_ms() WHERE id = $1";
        Ok(sql!(text, host).run(self.pool()?).await? > 0)
    }

    /// Every host, by id.
    pub async fn peers(&self) -> Result<Vec<Peer>> {
        self.peer_rows(sql!(format!("{SELECT} ORDER BY id"))).await
    }

    /// One host.
    pub async fn peer(&self, host: HostId) -> Result<Option<Peer>> {
        Ok(self.peer_rows(sql!(format!("{SELECT} AND id = $1"), host)).await?.pop())
    }

    /// Some hosts that take work, the best first: those with room, then those that have `memory` ready, and then the
    /// least loaded. Among equals `preferred` wins, or else chance.
    pub async fn candidates(
        &self,
        memory: Option<ManifestId>,
        preferred: Option<HostId>,
    ) -> Result<Vec<Peer>> {
        let text = format!(
            "{SELECT} AND {IS_READY} AND report->'platform' <> 'null'
             ORDER BY (report->>'vms')::NUMERIC >= (report->>'max_vms')::NUMERIC, NOT (report->'cached' ? $1),
                 floor(4 * (report->>'vms')::NUMERIC / GREATEST((report->>'max_vms')::NUMERIC, 1)), id <> $2, random()
             LIMIT $3"
        );
        self.peer_rows(sql!(text, memory.map(|id| id.to_string()), preferred, CANDIDATES)).await
    }

    /// A host that a later version describes in another way is left out.
    async fn peer_rows(&self, statement: Statement) -> Result<Vec<Peer>> {
        let peer = |(id, seen, is_silent, report): (HostId, SystemTime, bool, String)| {
            let mut report: Report = serde_json::from_str(&report).ok()?;
            if is_silent && report.state != HostState::Stopped {
                report.state = HostState::Lost;
            }
            Some(Peer { id, seen, report })
        };
        Ok(statement.all(self.pool()?).await?.into_iter().filter_map(peer).collect())
    }

    /// Whether a host shows this certificate.
    pub async fn knows_certificate(&self, certificate: &str) -> Result<bool> {
        sql!("SELECT COUNT(*) FROM hosts WHERE report->>'certificate' = $1", certificate)
            .one(self.pool()?)
            .await
    }

    /// Whether a host that takes work, other than `own`, has yet to take up the names of `revision`.
    pub async fn lags_behind(&self, revision: i64, own: HostId) -> Result<bool> {
        let text = format!(
            "SELECT COUNT(*) FROM hosts WHERE {IS_READY} AND (report->>'revision')::BIGINT < $1 AND id <> $2"
        );
        sql!(text, revision, own).one(self.pool()?).await
    }

    /// Forgets a host, with its claims and pins. Returns false unless it has exited, or `judge` finds it lost.
    pub async fn forget_host(&self, host: HostId, judge: HostId) -> Result<bool> {
        let text = "DELETE FROM hosts WHERE id = $1 AND (is_lost(id, $2) OR report->>'state' = 'stopped')";
        Ok(sql!(text, host, judge).run(self.pool()?).await? > 0)
    }

    /// Forgets the hosts that have been silent for `age`, and who last had what has been free for as long.
    pub async fn forget_old_hosts(&self, age: Duration, judge: HostId) -> Result<()> {
        let hosts =
            "DELETE FROM hosts WHERE report IS NOT NULL AND seen_ms < now_ms() - $1 AND is_lost(id, $2)";
        sql!(hosts, age, judge).run(self.pool()?).await?;
        sql!("DELETE FROM claims WHERE token IS NULL AND changed_ms < now_ms() - $1", age)
            .run(self.pool()?)
            .await
            .map(drop)
    }
}
