//! How much each member may have, and making things within that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rewarm_agent_runtime::to_the_end;
use serde::Deserialize;

use super::{Call, Kind, lock};
use crate::api::User;
use crate::{Code, Failure};

/// `[quotas.USER]`, or `[quotas."*"]` for what a user's own leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Quota {
    vms: Option<usize>,
    snapshots: Option<usize>,
    sessions: Option<usize>,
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
        let quotas = self.config(None)?.quotas;
        let (field, default, what): (fn(&Quota) -> Option<usize>, _, _) = match kind {
            Kind::Vm => (|quota| quota.vms, 50, "VMs, running or paused"),
            Kind::Snapshot => (|quota| quota.snapshots, 500, "snapshots"),
            Kind::Session => (|quota| quota.sessions, 100, "open sessions"),
        };
        let key = (user.to_string(), kind);
        let limit = [&*key.0, "*"].iter().find_map(|name| field(quotas.get(*name)?)).unwrap_or(default);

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
