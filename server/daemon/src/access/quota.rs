//! How much each member may have, and making things within that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use rewarm_leases::to_the_end;
use serde::Deserialize;

use super::{Call, Kind, lock};
use crate::api::{SessionId, User};
use crate::config::Config;
use crate::{Code, Failure};

/// `[quotas.USER]`, or `[quotas."*"]` for what a user's own leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Quota {
    vms: Option<usize>,
    snapshots: Option<usize>,
    sessions: Option<usize>,
    cpus: Option<u8>,
    memory: Option<ByteSize>,
    disk: Option<ByteSize>,
}

/// One user's quota, with nothing left out.
pub(super) struct Limits {
    vms: usize,
    snapshots: usize,
    sessions: usize,
    /// This and the next two are of the largest guest that their builds can make.
    pub(super) cpus: u8,
    pub(super) memory: ByteSize,
    pub(super) disk: ByteSize,
}

impl Quota {
    pub(super) fn of(config: &Config, user: Option<&User>) -> Limits {
        let own = user.and_then(|user| config.quotas.get(&user.to_string())).copied().unwrap_or_default();
        let anyones = config.quotas.get("*").copied().unwrap_or_default();
        Limits {
            vms: own.vms.or(anyones.vms).unwrap_or(50),
            snapshots: own.snapshots.or(anyones.snapshots).unwrap_or(500),
            sessions: own.sessions.or(anyones.sessions).unwrap_or(100),
            cpus: own.cpus.or(anyones.cpus).unwrap_or(8),
            memory: own.memory.or(anyones.memory).unwrap_or(ByteSize::gib(16)),
            disk: own.disk.or(anyones.disk).unwrap_or(ByteSize::gib(128)),
        }
    }
}

type Counts = Arc<Mutex<HashMap<(String, Kind), usize>>>;

/// What is being made, and has no owner yet.
#[derive(Default)]
pub(super) struct Reservations {
    counts: Counts,
    counting: tokio::sync::Mutex<()>,
}

/// Counts against a quota until it is dropped.
pub(crate) struct Reservation {
    counts: Counts,
    key: (String, Kind),
    count: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.counts).entry(self.key.clone()).and_modify(|count| *count -= self.count);
    }
}

impl Call {
    /// Runs `make`, and gives the caller what `ids` finds in its result. With a user it goes on even if they leave,
    /// or what it made would count for nobody.
    pub(crate) async fn create<
        T: Send + 'static,
        Work: Future<Output = Result<T, Failure>> + Send + 'static,
    >(
        &self,
        (kind, count): (Kind, usize),
        make: impl FnOnce(Call) -> Work,
        ids: fn(&T) -> Vec<String>,
    ) -> Result<T, Failure> {
        let (reservation, work, call) = (self.reserve(kind, count).await?, make(self.clone()), self.clone());
        let owned = async move {
            let (_reservation, made) = (reservation, work.await?);
            for id in ids(&made) {
                if let Some(user) = &call.who.user {
                    call.record_owner(kind, &id, user).await?;
                }
                call.objects.add(id);
            }
            Ok(made)
        };
        if self.who.user.is_some() { to_the_end(owned).await } else { owned.await }
    }

    pub(crate) async fn reserve(&self, kind: Kind, count: usize) -> Result<Option<Reservation>, Failure> {
        let Some(user) = self.who.member() else { return Ok(None) };
        let limits = Quota::of(&self.config(None)?, Some(user));
        let (limit, what) = match kind {
            Kind::Vm => (limits.vms, "VMs, running or paused"),
            Kind::Snapshot => (limits.snapshots, "snapshots"),
            Kind::Session => (limits.sessions, "open sessions"),
        };
        let key = (user.to_string(), kind);
        let Reservations { counts, counting } = &self.access.reservations;
        let _counting = counting.lock().await;
        // In this order, what is finished meanwhile is counted twice and never missed.
        let reserved = lock(counts).get(&key).copied().unwrap_or(0);
        let held = reserved + self.count_owned(kind, user).await?;
        if held.saturating_add(count) > limit {
            let message = format!("{user} may have {limit} {what}, and has {held}");
            return Err(Failure::new(Code::QuotaExceeded, message));
        }
        *lock(counts).entry(key.clone()).or_default() += count;
        Ok(Some(Reservation { counts: Arc::clone(counts), key, count }))
    }

    /// For a prompt or a rewind, which reopens a session that was closed for being idle.
    pub(crate) async fn reserve_to_reopen(&self, id: SessionId) -> Result<Option<Reservation>, Failure> {
        if self.who.is_admin || !self.sessions.show(id).await?.reopens {
            Ok(None)
        } else {
            self.reserve(Kind::Session, 1).await
        }
    }

    async fn count_owned(&self, kind: Kind, user: &User) -> Result<usize, Failure> {
        let query = sqlx::query_scalar(
            "SELECT object FROM owners LEFT JOIN sessions ON id = object
             WHERE person = $1 AND kind = $2 AND ($2 <> 'session' OR state <> 'closed')",
        );
        let objects: Vec<String> =
            query.bind(user.to_string()).bind(kind.name()).fetch_all(self.pool().await?).await?;
        Ok(objects.iter().filter(|object| kind != Kind::Vm || self.runtime.info(object).is_ok()).count())
    }
}
