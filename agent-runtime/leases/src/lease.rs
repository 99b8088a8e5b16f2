//! How long a VM runs before it is paused, and the table that remembers that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_machine::VmId;

use crate::database::{from_unix_ms, milliseconds, unix_ms};
use crate::{Database, Error, MAX_TTL, Result, Runtime, VmInfo};

/// When a leased VM that nobody is using is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// This long after it was started, resumed or renewed.
    pub ttl: Duration,
    /// Or sooner, this long after its last use.
    pub idle: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lease {
    pub(crate) terms: Terms,
    pub(crate) deadline: SystemTime,
}

impl Default for Terms {
    fn default() -> Self {
        Self { ttl: Duration::from_hours(1), idle: None }
    }
}

impl Terms {
    pub(crate) fn checked(self) -> Result<Self> {
        if self.ttl > MAX_TTL { Err(Error::TtlTooLong) } else { Ok(self) }
    }

    pub(crate) fn starting_now(self) -> Lease {
        Lease { terms: self, deadline: SystemTime::now() + self.ttl }
    }
}

impl Lease {
    pub(crate) fn from_row((deadline_ms, ttl_ms, idle_ms): (i64, i64, Option<i64>)) -> Self {
        let duration = |milliseconds: i64| Duration::from_millis(milliseconds.unsigned_abs());
        Self {
            terms: Terms { ttl: duration(ttl_ms), idle: idle_ms.map(duration) },
            deadline: from_unix_ms(deadline_ms),
        }
    }
}

impl Runtime {
    /// Moves a lease's deadline to `ttl` from now, or to as long from now as it was first leased for. A paused
    /// VM stays paused, and gets `ttl` when it resumes.
    pub async fn renew(self: &Arc<Self>, id: &str, ttl: Option<Duration>) -> Result<VmInfo> {
        self.in_turn(id, move |runtime, turn| async move {
            let terms = turn.vm.status().lease.terms;
            let lease = Terms { ttl: ttl.unwrap_or(terms.ttl), ..terms }.checked()?.starting_now();
            runtime.database().save_lease(turn.vm.id, lease, false).await?;
            turn.vm.status().lease = lease;
            Ok(turn.vm.info())
        })
        .await
    }
}

impl Database {
    pub(crate) async fn save_lease(&self, vm: VmId, lease: Lease, is_warm: bool) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO leases (vm, is_warm, deadline_ms, ttl_ms, idle_ms) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (vm) DO UPDATE SET is_warm = $2, deadline_ms = $3, ttl_ms = $4, idle_ms = $5",
        );
        let query = query.bind(vm.to_string()).bind(i64::from(is_warm)).bind(unix_ms(lease.deadline));
        let query = query.bind(milliseconds(lease.terms.ttl)).bind(lease.terms.idle.map(milliseconds));
        query.execute(self.pool().await?).await?;
        Ok(())
    }

    pub(crate) async fn forget_lease(&self, vm: VmId) -> Result<()> {
        sqlx::query("DELETE FROM leases WHERE vm = $1")
            .bind(vm.to_string())
            .execute(self.pool().await?)
            .await?;
        Ok(())
    }

    /// Each lease, and whether its VM is warm. A fleet has too many to read, so there it is `only` those.
    pub(crate) async fn leases(&self, only: Option<&[VmId]>) -> Result<HashMap<VmId, (Lease, bool)>> {
        if !self.exists() {
            return Ok(HashMap::new());
        }
        let query = match only {
            None => sqlx::query_as("SELECT vm, is_warm, deadline_ms, ttl_ms, idle_ms FROM leases"),
            Some(vms) => sqlx::query_as("SELECT vm, is_warm, deadline_ms, ttl_ms, idle_ms FROM leases WHERE vm = ANY (string_to_array($1, ' '))")
                .bind(vms.iter().map(|vm| format!("{vm} ")).collect::<String>()),
        };
        let rows: Vec<(String, i64, i64, i64, Option<i64>)> = query.fetch_all(self.pool().await?).await?;
        let leases = rows.into_iter().filter_map(|(vm, is_warm, deadline, ttl, idle)| {
            Some((vm.parse().ok()?, (Lease::from_row((deadline, ttl, idle)), is_warm != 0)))
        });
        Ok(leases.collect())
    }
}
