//! Leased VMs. Each is one row, with its record, its lease and its owner.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use rewarm_types::{Name, VmId};

use crate::formats::VERSION;
use crate::sql::{Statement, sql};
use crate::{
    Listing, Position, RecordId, Records, Result, Topic, Transaction, Unit, VmRecord, chart_key, versioned,
};

/// When a leased VM that nobody is using is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// This long after it was started, resumed or renewed.
    pub ttl: Duration,
    /// Or sooner, this long after its last use.
    pub idle: Option<Duration>,
}

/// A VM's terms, and when they run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The terms.
    pub terms: Terms,
    /// The end of its `ttl`.
    pub deadline: SystemTime,
}

impl Default for Terms {
    fn default() -> Self {
        Self { ttl: Duration::from_hours(1), idle: None }
    }
}

impl Terms {
    /// A lease on these terms from `time` on.
    pub fn starting_at(self, time: SystemTime) -> Lease {
        Lease { terms: self, deadline: time + self.ttl }
    }
}

/// What a VM's host writes.
pub struct SavedVm<'a> {
    /// Its record.
    pub record: &'a VmRecord,
    /// Its lease.
    pub lease: Lease,
    /// What must be claimed to use it.
    pub unit: &'a Unit,
    /// Whether only its disk is left, on its host.
    pub is_stopped: bool,
    /// The time now.
    pub time: SystemTime,
}

/// A VM as every host sees it.
pub struct VmRow {
    /// Its id.
    pub id: VmId,
    /// Its place in a list.
    pub position: Position,
    /// Its record, or why that cannot be read.
    pub record: Result<VmRecord>,
    /// Its lease.
    pub lease: Lease,
    /// What must be claimed to use it: its session, or else itself.
    pub unit: Unit,
    /// Whether only its disk is left, on its host.
    pub is_stopped: bool,
    /// When its memory and disk were last stored, unless it has only those that it started with.
    pub stored: Option<SystemTime>,
}

const SELECT: &str = "SELECT id, created_ms, record, deadline_ms, ttl_ms, idle_ms, unit, is_stopped, stored_ms FROM leased_vms";

impl Records {
    /// One VM.
    pub async fn vm(&self, id: VmId) -> Result<Option<VmRow>> {
        Ok(self.vm_rows(sql!(format!("{SELECT} WHERE id = $1"), id)).await?.pop())
    }

    /// A page of VMs.
    pub async fn vms(&self, listing: &Listing) -> Result<Vec<VmRow>> {
        self.vm_rows(listing.statement(&format!("{SELECT} WHERE {}", listing.owned()), "created_ms", "id"))
            .await
    }

    /// The VMs among `ids` that are leased.
    pub async fn vms_among(&self, ids: &[VmId]) -> Result<Vec<VmRow>> {
        // An id is only letters and digits.
        let ids: String = ids.iter().map(|id| format!(", '{id}'")).collect();
        self.vm_rows(sql!(format!("{SELECT} WHERE id IN (''{ids})"))).await
    }

    async fn vm_rows(&self, statement: Statement) -> Result<Vec<VmRow>> {
        let row = |(id, created, text, deadline, ttl, idle, unit, is_stopped, stored): (
            _,
            _,
            String,
            _,
            _,
            _,
            _,
            _,
            _,
        )| VmRow {
            id,
            position: Position::new(created, id),
            record: versioned::decode(VERSION, text.as_bytes()).map_err(RecordId::Vm(id).unreadable()),
            lease: Lease { terms: Terms { ttl, idle }, deadline },
            unit,
            is_stopped,
            stored,
        };
        Ok(statement.all(self.pool()?).await?.into_iter().map(row).collect())
    }

    /// The VMs that have been paused since before `time`.
    pub async fn vms_paused_before(&self, time: SystemTime) -> Result<Vec<VmId>> {
        sql!("SELECT id FROM leased_vms WHERE paused_ms < $1", time).all(self.pool()?).await
    }

    /// The generations of an image that leased VMs descend from, whether they run or are paused.
    pub async fn generations_in_use(&self, image: &Name) -> Result<HashSet<u32>> {
        let text = "SELECT DISTINCT generation FROM leased_vms WHERE image = $1 AND generation IS NOT NULL";
        Ok(sql!(text, image).all(self.pool()?).await?.into_iter().collect())
    }

    /// Gives a VM a new lease, and changes nothing else.
    pub async fn renew_lease(&self, id: VmId, Lease { terms, deadline }: Lease) -> Result<()> {
        let text = "UPDATE leased_vms SET deadline_ms = $2, ttl_ms = $3, idle_ms = $4 WHERE id = $1";
        sql!(text, id, deadline, terms.ttl, terms.idle).run(self.pool()?).await?;
        self.publish(Topic::Vms);
        Ok(())
    }
}

impl Transaction {
    /// Writes a VM's row, but for its owner.
    pub async fn save_vm(&mut self, id: VmId, vm: SavedVm<'_>) -> Result<()> {
        let SavedVm { record, lease, unit, is_stopped, time } = vm;
        let statement = sql!(
            "INSERT INTO leased_vms
                 (id, record, created_ms, image, generation, paused_ms, is_stopped, unit, origin_key, deadline_ms, ttl_ms, idle_ms)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
             ON CONFLICT (id) DO UPDATE SET record = $2, image = $4, generation = $5, paused_ms = $6, is_stopped = $7,
                 unit = $8, origin_key = $9, deadline_ms = $10, ttl_ms = $11, idle_ms = $12,
                 stored_ms = CASE WHEN leased_vms.origin_key = $9 THEN leased_vms.stored_ms ELSE $13 END",
            id,
            versioned::encode(VERSION, record),
            record.created,
            record.lineage.image.name,
            record.lineage.image.generation,
            record.paused,
            is_stopped,
            unit,
            chart_key(&record.origin.parts()),
            lease.deadline,
            lease.terms.ttl,
            lease.terms.idle,
            time,
        );
        statement.run(self.connection()).await.map(drop)
    }

    /// Removes a VM's row, and all that is kept about it.
    pub async fn remove_vm(&mut self, id: VmId) -> Result<()> {
        sql!("DELETE FROM leased_vms WHERE id = $1", id).run(self.connection()).await.map(drop)
    }
}
