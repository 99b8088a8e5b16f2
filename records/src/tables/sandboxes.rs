//! What E2B's API knows of VMs and snapshots. The caller defines what their bodies hold.

use std::collections::BTreeMap;
use std::time::SystemTime;

use rewarm_types::{Name, SnapshotId, VmId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::{Json, sql};
use crate::{Change, Listing, Position, Records, Result};

/// A VM that was made as a sandbox.
pub struct SandboxRow<T> {
    /// The VM.
    pub vm: VmId,
    /// Its place in a list.
    pub position: Position,
    /// When its timeout ends. `None` while it is paused.
    pub end: Option<SystemTime>,
    /// The rest.
    pub body: T,
}

/// A snapshot that was taken of a sandbox.
pub struct SandboxSnapshot {
    /// The snapshot.
    pub id: SnapshotId,
    /// Its place in a list.
    pub position: Position,
    /// The name that its maker gave it.
    pub name: Option<String>,
}

/// What a sandbox passes on to those that are made from its snapshot.
pub struct Inheritance {
    /// Its variables.
    pub variables: BTreeMap<String, String>,
    /// Who runs its commands, if its template said so.
    pub user: Option<String>,
    /// Where they start, if its template said so.
    pub workdir: Option<String>,
}

/// Which snapshots of sandboxes to list.
pub struct SnapshotFilter<'a> {
    /// Only those of the sandbox with this id.
    pub vm: Option<&'a str>,
    /// Only those of this name.
    pub name: Option<&'a str>,
}

const SELECT: &str = "SELECT id, created_ms, end_ms, body FROM e2b_sandboxes JOIN leased_vms ON id = vm";
const UNNAME: &str = "UPDATE e2b_snapshots SET name = NULL WHERE person = $1 AND name = $2";

impl<T> SandboxRow<T> {
    fn of((vm, created, end, Json(body)): (VmId, SystemTime, Option<SystemTime>, Json<T>)) -> Self {
        Self { vm, position: Position::new(created, vm), end, body }
    }
}

impl Records {
    /// One sandbox.
    pub async fn sandbox<T: DeserializeOwned>(&self, vm: VmId) -> Result<Option<SandboxRow<T>>> {
        Ok(sql!(format!("{SELECT} WHERE vm = $1"), vm).find(self.pool()?).await?.map(SandboxRow::of))
    }

    /// A page of sandboxes.
    pub async fn sandboxes<T: DeserializeOwned>(&self, listing: &Listing) -> Result<Vec<SandboxRow<T>>> {
        let page = listing.statement(&format!("{SELECT} WHERE {}", listing.owned()), "created_ms", "id");
        Ok(page.all(self.pool()?).await?.into_iter().map(SandboxRow::of).collect())
    }

    /// Makes a leased VM a sandbox, or changes one.
    pub async fn save_sandbox(
        &self,
        vm: VmId,
        end: Option<SystemTime>,
        body: &(impl Serialize + Sync),
    ) -> Result<()> {
        let text =
            "INSERT INTO e2b_sandboxes (vm, end_ms, body) SELECT id, $2, $3 FROM leased_vms WHERE id = $1
                    ON CONFLICT (vm) DO UPDATE SET end_ms = $2, body = $3";
        sql!(text, vm, end, Json(body)).run(self.pool()?).await?;
        self.announce(Change::Sandboxes);
        Ok(())
    }

    /// The sandboxes whose timeouts have ended by `time`.
    pub async fn sandboxes_due(&self, time: SystemTime) -> Result<Vec<VmId>> {
        sql!("SELECT vm FROM e2b_sandboxes WHERE end_ms <= $1", time).all(self.pool()?).await
    }

    /// When the first timeout ends.
    pub async fn first_sandbox_end(&self) -> Result<Option<SystemTime>> {
        sql!("SELECT MIN(end_ms) FROM e2b_sandboxes").one(self.pool()?).await
    }

    /// Keeps what a sandbox passes on with its snapshot. A `name` that `person` has in use moves to it.
    pub async fn add_sandbox_snapshot(
        &self,
        id: SnapshotId,
        person: &str,
        name: Option<&Name>,
        Inheritance { variables, user, workdir }: &Inheritance,
    ) -> Result<()> {
        let mut transaction = self.begin(None).await?;
        sql!(UNNAME, person, name).run(transaction.connection()).await?;
        let add = "INSERT INTO e2b_snapshots (snapshot, person, name, body, guest_user, workdir)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        sql!(add, id, person, name, Json(variables), user, workdir).run(transaction.connection()).await?;
        transaction.commit().await
    }

    /// Takes `name` from the snapshot that `person` gave it to, if any.
    pub async fn unname_sandbox_snapshot(&self, person: &str, name: &Name) -> Result<()> {
        sql!(UNNAME, person, name).run(self.pool()?).await.map(drop)
    }

    /// A snapshot with what it passes on, by its id or by the name that `person` gave it.
    pub async fn sandbox_snapshot(
        &self,
        template: &str,
        person: &str,
    ) -> Result<Option<(SnapshotId, Inheritance)>> {
        let text = "SELECT snapshot, body, guest_user, workdir FROM e2b_snapshots
                    WHERE snapshot = $1 OR (name = $1 AND person = $2) LIMIT 1";
        Ok(sql!(text, template, person)
            .find(self.pool()?)
            .await?
            .map(|(id, Json(variables), user, workdir)| (id, Inheritance { variables, user, workdir })))
    }

    /// A page of them.
    pub async fn sandbox_snapshots(
        &self,
        listing: &Listing,
        filter: SnapshotFilter<'_>,
    ) -> Result<Vec<SandboxSnapshot>> {
        let select = format!(
            "SELECT id, created_ms, name FROM e2b_snapshots JOIN snapshots ON id = snapshot
             WHERE {} AND ($5 IS NULL OR vm = $5) AND ($6 IS NULL OR name = $6)",
            listing.owned()
        );
        let rows = listing.statement(&select, "created_ms", "id").with(&filter.vm).with(&filter.name);
        let snapshot =
            |(id, created, name)| SandboxSnapshot { id, position: Position::new(created, id), name };
        Ok(rows.all(self.pool()?).await?.into_iter().map(snapshot).collect())
    }
}
