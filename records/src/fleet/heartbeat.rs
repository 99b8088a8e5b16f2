//! A host's heartbeat. It has a connection of its own, so that no load delays it, and PostgreSQL's changes come on that.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use rewarm_types::HostId;
use sqlx::postgres::PgListener;

use crate::database::{PATIENCE, Postgres};
use crate::sql::{clamped, sql};
use crate::{Change, Error, Records, Report, Result};

/// `steady_since_ms` starts again after a gap, and [`Heartbeat::lost_hosts`] goes by it as `is_lost` does.
const BEAT: &str = "
    UPDATE hosts SET steady_since_ms = CASE WHEN now_ms() - seen_ms > $2 / 2 THEN now_ms() ELSE steady_since_ms END,
        seen_ms = now_ms(), timeout_ms = $2, report = COALESCE($3::JSONB, report) WHERE id = $1
    RETURNING
        ARRAY(SELECT token FROM claims WHERE host = $1 AND token IS NOT NULL)::TEXT,
        ARRAY(SELECT other.id FROM hosts AS other WHERE other.id <> $1
            AND GREATEST(other.seen_ms, hosts.steady_since_ms) + other.timeout_ms < hosts.seen_ms)::TEXT";

/// What a host sends.
pub struct Beat {
    /// The host.
    pub host: HostId,
    /// How long it may be silent before others take its work.
    pub timeout: Duration,
    /// What it says of itself. With `None`, the last report stands.
    pub report: Option<Report>,
}

/// What a host learns in return.
pub struct Heartbeat {
    /// The tokens of the claims that it has.
    pub tokens: HashSet<i64>,
    /// The hosts that it may judge lost.
    pub lost_hosts: BTreeSet<HostId>,
}

/// The heartbeat's connection. It is made when it is needed, and again after any failure.
#[derive(Default)]
pub struct Listener(Option<PgListener>);

impl Beat {
    fn report(&self) -> Option<String> {
        self.report.as_ref().map(|report| serde_json::to_string(report).expect("it is plain data"))
    }
}

impl Listener {
    /// Sends a heartbeat, in one round trip. `None` if the fleet has forgotten the host. While heartbeats fail, all
    /// queries fail at once.
    pub async fn beat(&mut self, records: &Records, beat: &Beat) -> Result<Option<Heartbeat>> {
        let postgres = records.postgres().ok_or(Error::BadUrl)?;
        let mut is_new = self.0.is_none();
        let mut result = self.beat_once(postgres, beat).await;
        if !is_new && result.as_ref().is_err_and(|error| !matches!(error, Error::Outage { .. })) {
            // Only the connection may be bad.
            is_new = true;
            result = self.beat_once(postgres, beat).await;
        }
        let outage = result.as_ref().err().map(|error| match error {
            Error::Outage { cause, .. } => cause.clone(),
            other => other.to_string(),
        });
        match (postgres.outage.send_replace(outage.clone()), outage) {
            (None, Some(cause)) => tracing::warn!("{}", postgres.silent(cause)),
            (Some(_), None) => tracing::info!("PostgreSQL answers again"),
            _ => {}
        }
        if is_new && result.is_ok() {
            records.announce(Change::Missed);
        }
        result
    }

    async fn beat_once(&mut self, postgres: &Postgres, beat: &Beat) -> Result<Option<Heartbeat>> {
        let work = async {
            let mut connection = match self.0.take() {
                Some(connection) => connection,
                None => listen(postgres).await?,
            };
            let query =
                sqlx::query_as(BEAT).bind(beat.host.to_string()).bind(clamped(beat.timeout.as_millis()));
            let row: Option<(String, String)> =
                query.bind(beat.report()).fetch_all(&mut connection).await?.pop();
            self.0 = Some(connection);
            Ok(row.map(|(tokens, lost_hosts)| Heartbeat {
                tokens: items(&tokens),
                lost_hosts: items(&lost_hosts),
            }))
        };
        tokio::time::timeout(PATIENCE, work).await.map_err(|elapsed| postgres.silent(elapsed))?
    }

    /// Passes PostgreSQL's changes on to the feed. It returns only if the connection is lost. Safe to cancel.
    pub async fn relay_changes(&mut self, records: &Records) {
        let Some(connection) = &mut self.0 else { return std::future::pending().await };
        while let Ok(Some(notification)) = connection.try_recv().await {
            if let Some(change) = Change::parse(notification.payload()) {
                records.announce(change);
            }
        }
        self.0 = None;
    }
}

async fn listen(postgres: &Postgres) -> Result<PgListener> {
    postgres.try_connecting().await?;
    let mut connection = PgListener::connect(postgres.url.as_str()).await?;
    connection.eager_reconnect(false);
    connection.listen("rewarm").await?;
    // A heartbeat that a crash of PostgreSQL loses does no harm.
    sqlx::raw_sql("SET synchronous_commit = off").execute(&mut connection).await?;
    Ok(connection)
}

/// Reads an array of numbers or ids, as PostgreSQL prints it.
fn items<T: std::str::FromStr, All: FromIterator<T>>(array: &str) -> All {
    array.trim_matches(['{', '}']).split(',').flat_map(str::parse).collect()
}

impl Records {
    /// Sends one heartbeat now, beside the regular ones.
    pub async fn beat(&self, beat: &Beat) -> Result<()> {
        sql!(BEAT, beat.host, beat.timeout, beat.report()).run(self.pool()?).await.map(drop)
    }
}
