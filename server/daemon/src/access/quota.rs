//! How much each member may have, and making things within that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use rewarm_api::{Code, SessionId, User};
use rewarm_machine::{lock, to_the_end};
use rewarm_records::{Owned, OwnedKind};
use serde::Deserialize;

use super::Call;
use crate::settings::config::Config;
use crate::{Error, Result};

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
    uploads: Option<ByteSize>,
}

/// One user's quota, with nothing left out.
pub struct Limits {
    vms: usize,
    /// How many snapshots they may have.
    pub snapshots: usize,
    sessions: usize,
    /// The most vCPUs of a guest that their builds make.
    pub cpus: u8,
    /// The most memory of such a guest.
    pub memory: ByteSize,
    /// Its largest disk.
    pub(super) disk: ByteSize,
    /// What is kept of the files that they upload for E2B's templates.
    pub uploads: ByteSize,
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
            uploads: own.uploads.or(anyones.uploads).unwrap_or(ByteSize::gib(4)),
        }
    }
}

type Counts = Arc<Mutex<HashMap<(String, OwnedKind), usize>>>;

/// What is being made, and has no owner yet.
#[derive(Default)]
pub(super) struct Reservations {
    counts: Counts,
    counting: tokio::sync::Mutex<()>,
}

/// Counts against a quota until it is dropped.
pub(crate) struct Reservation {
    counts: Counts,
    key: (String, OwnedKind),
    count: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.counts).entry(self.key.clone()).and_modify(|count| *count -= self.count);
    }
}

impl Call {
    /// The caller's quota. An admin has none.
    pub fn quota(&self) -> Result<Option<Limits>> {
        let config = self.config()?;
        Ok(self.who.member().map(|user| Quota::of(&config, Some(user))))
    }

    /// Makes `count` things of one kind within the caller's quota, and gives the caller those that `made` finds in the
    /// result. With a user it goes on even if they leave, or what it made would count for nobody.
    pub async fn create<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        kind: OwnedKind,
        count: usize,
        make: impl FnOnce(Call) -> Work,
        made: fn(&T) -> Vec<Owned>,
    ) -> Result<T> {
        let reservation = self.reserve(kind, count).await?;
        let work = make(self.clone());
        let call = self.clone();
        let owned = async move {
            let _reservation = reservation;
            let result = work.await?;
            for object in made(&result) {
                if let Some(user) = &call.who.user {
                    call.records.set_owner(object, user).await?;
                }
                call.objects.add(object.to_string());
            }
            Ok(result)
        };
        if self.who.user.is_some() { to_the_end(owned).await } else { owned.await }
    }

    pub(crate) async fn reserve(&self, kind: OwnedKind, count: usize) -> Result<Option<Reservation>> {
        let Some(user) = self.who.member() else { return Ok(None) };
        let limits = Quota::of(&*self.config()?, Some(user));
        let (limit, what) = match kind {
            OwnedKind::Vm => (limits.vms, "VMs, running or paused"),
            OwnedKind::Snapshot => (limits.snapshots, "snapshots"),
            OwnedKind::Session => (limits.sessions, "open sessions"),
        };
        let key = (user.to_string(), kind);
        let Reservations { counts, counting } = &self.access.reservations;
        let _counting = counting.lock().await;
        // In this order, what is finished meanwhile is counted twice and never missed.
        let reserved = lock(counts).get(&key).copied().unwrap_or(0);
        let held = reserved + self.records.count_owned(kind, user).await?;
        if held.saturating_add(count) > limit {
            let message = format!("{user} may have {limit} {what}, and has {held}");
            return Err(Error::new(Code::QuotaExceeded, message));
        }
        *lock(counts).entry(key.clone()).or_default() += count;
        Ok(Some(Reservation { counts: Arc::clone(counts), key, count }))
    }

    /// Counts a session that was closed for being idle against the quota, before a prompt or a rewind reopens it.
    pub(crate) async fn reserve_to_reopen(&self, id: SessionId) -> Result<Option<Reservation>> {
        if self.who.is_admin || !self.sessions.show(id).await?.reopens {
            Ok(None)
        } else {
            self.reserve(OwnedKind::Session, 1).await
        }
    }
}
