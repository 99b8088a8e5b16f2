//! Whose each VM, snapshot and session is.

use std::collections::HashMap;
use std::sync::Arc;

use rewarm_images::{Reporter, Settings};
use rewarm_leases::{Resumed, to_the_end};

use crate::Failure;
use crate::api::{User, VmInfo};
use crate::state::State;

/// What can be owned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Vm,
    Snapshot,
    Session,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Vm => "vm",
            Self::Snapshot => "snapshot",
            Self::Session => "session",
        }
    }
}

pub(crate) struct Ownership {
    pub(crate) person: String,
    /// Whether others who may use its repository can join it.
    pub(crate) is_shared: bool,
}

impl State {
    pub(crate) async fn record_owner(&self, kind: Kind, object: &str, owner: &User) -> Result<(), Failure> {
        let query =
            sqlx::query("INSERT INTO owners (object, kind, person, is_shared) VALUES ($1, $2, $3, 0)");
        query.bind(object).bind(kind.name()).bind(owner.to_string()).execute(self.pool().await?).await?;
        Ok(())
    }

    /// Gets a VM to run. The snapshot that keeps a memory which could not go on belongs to the VM's owner.
    pub(crate) async fn resume_vm(
        self: &Arc<Self>,
        id: &str,
        reboots: bool,
        settings: Settings,
        report: Reporter,
    ) -> Result<VmInfo, Failure> {
        let state = Arc::clone(self);
        let id = id.to_owned();
        to_the_end(async move {
            let Resumed { vm, kept } = state.runtime.resume(&id, reboots, settings, report).await?;
            if let Some(kept) = kept {
                let query = sqlx::query(
                    "INSERT INTO owners (object, kind, person, is_shared)
                     SELECT $1, $2, person, 0 FROM owners WHERE object = $3",
                );
                query
                    .bind(kept.to_string())
                    .bind(Kind::Snapshot.name())
                    .bind(id)
                    .execute(state.pool().await?)
                    .await?;
            }
            Ok(vm)
        })
        .await
    }

    /// It may be repeated.
    pub(crate) async fn record_session(
        &self,
        object: &str,
        owner: &User,
        is_shared: bool,
    ) -> Result<(), Failure> {
        let query = sqlx::query(
            "INSERT INTO owners (object, kind, person, is_shared) VALUES ($1, 'session', $2, $3) ON CONFLICT DO NOTHING",
        );
        query
            .bind(object)
            .bind(owner.to_string())
            .bind(i64::from(is_shared))
            .execute(self.pool().await?)
            .await?;
        Ok(self.runtime.database().sync().await?)
    }

    pub(crate) async fn set_shared(&self, object: &str, is_shared: bool) -> Result<(), Failure> {
        let query = sqlx::query(
            "INSERT INTO owners (object, kind, person, is_shared) VALUES ($1, 'session', '', $2)
             ON CONFLICT (object) DO UPDATE SET is_shared = $2",
        );
        query.bind(object).bind(i64::from(is_shared)).execute(self.pool().await?).await?;
        Ok(self.runtime.database().sync().await?)
    }

    pub(crate) async fn is_shared(&self, object: &str) -> Result<bool, Failure> {
        Ok(self.ownership(object).await?.is_some_and(|ownership| ownership.is_shared))
    }

    pub(crate) async fn ownership(&self, object: &str) -> Result<Option<Ownership>, Failure> {
        let query = sqlx::query_as("SELECT person, is_shared FROM owners WHERE object = $1").bind(object);
        let row: Option<(String, i64)> = query.fetch_optional(self.pool().await?).await?;
        Ok(row.map(|(person, is_shared)| Ownership { person, is_shared: is_shared != 0 }))
    }

    /// What is `user`'s own, and what others share. It may list some that are gone.
    pub(crate) async fn within_reach(
        &self,
        kind: Kind,
        user: &User,
    ) -> Result<HashMap<String, Ownership>, Failure> {
        let query = sqlx::query_as(
            "SELECT object, person, is_shared FROM owners WHERE kind = $1 AND (person = $2 OR is_shared = 1)",
        );
        let rows: Vec<(String, String, i64)> =
            query.bind(kind.name()).bind(user.to_string()).fetch_all(self.pool().await?).await?;
        let entry = |(object, person, is_shared)| (object, Ownership { person, is_shared: is_shared != 0 });
        Ok(rows.into_iter().map(entry).collect())
    }

    /// Forgets all that is kept about something that was removed. What this misses, the next sweep finds.
    pub(crate) async fn forget(&self, object: &str) {
        if self.runtime.database().exists()
            && let Ok(pool) = self.pool().await
        {
            for statement in [
                "DELETE FROM owners WHERE object = $1",
                "DELETE FROM sandboxes WHERE vm = $1",
                "DELETE FROM sandbox_snapshots WHERE snapshot = $1",
            ] {
                _ = sqlx::query(statement).bind(object).execute(pool).await;
            }
        }
    }

    /// For what ended by itself, such as a VM that was paused for too long.
    pub(crate) async fn sweep_owners(&self) -> Result<(), Failure> {
        let query = sqlx::query_scalar(
            "SELECT object FROM owners UNION SELECT vm FROM sandboxes UNION SELECT snapshot FROM sandbox_snapshots",
        );
        let objects: Vec<String> = query.fetch_all(self.pool().await?).await?;
        for object in objects {
            // A record that cannot be read is not gone.
            let is_gone = if let Ok(vm) = object.parse() {
                !self.runtime.host().directory(vm).exists()
                    && self
                        .runtime
                        .locate(&object)
                        .await
                        .is_err_and(|error| Failure::from(error).is_unknown())
            } else if let Ok(snapshot) = object.parse() {
                self.runtime.find_snapshot(snapshot).is_err_and(|error| Failure::from(error).is_unknown())
            } else if let Ok(session) = object.parse() {
                self.sessions.show(session).await.is_err_and(|error| Failure::from(error).is_unknown())
            } else {
                false
            };
            if is_gone {
                self.forget(&object).await;
            }
        }
        Ok(())
    }
}
