//! What users see of VMs. This host's table knows its own VMs best, and the rows tell of all others.

use rewarm_fleet::Holder;
use rewarm_records::{Listing, Order, Position, VmRecord, VmRow};
use rewarm_types::VmId;
use rewarm_types::vm::{VmInfo, VmState};

use crate::vm::describe;
use crate::{Error, Result, Runtime};

/// A VM in a list.
pub struct ListedVm {
    /// Its place in the list.
    pub position: Position,
    /// The VM, or why its record cannot be read.
    pub vm: Result<VmInfo>,
}

impl Runtime {
    /// The VMs on this host, but for the warm ones.
    pub fn list_here(&self) -> Vec<VmInfo> {
        self.vms().iter().filter(|vm| vm.is_visible()).map(|vm| vm.info()).collect()
    }

    /// A page of the leased VMs of all hosts, oldest first. Without an owner, it also has those that serve a `run` here.
    pub async fn list(&self, listing: Listing) -> Result<Vec<ListedVm>> {
        let listing = Listing { order: Order::OldestFirst, ..listing };
        let mut page = self.describe_rows(self.records().vms(&listing).await?).await?;
        for vm in self.vms().iter().filter(|vm| !vm.is_leased && listing.owner.is_none()).map(|vm| vm.info())
        {
            let position = Position::new(vm.created, vm.id);
            if listing.after.as_ref().is_none_or(|after| position > *after) {
                page.push(ListedVm { position, vm: Ok(vm) });
            }
        }
        page.sort_by(|left, right| left.position.cmp(&right.position));
        page.truncate(listing.limit.map_or(usize::MAX, usize::from));
        Ok(page)
    }

    /// The VMs among `ids` that are leased and can be read, in no order.
    pub async fn list_among(&self, ids: &[VmId]) -> Result<Vec<VmInfo>> {
        let listed = self.describe_rows(self.records().vms_among(ids).await?).await?;
        Ok(listed.into_iter().flat_map(|listed| listed.vm).collect())
    }

    /// One VM, on any host.
    pub async fn info(&self, id: VmId) -> Result<VmInfo> {
        if let Some(vm) = self.find(id) {
            return Ok(vm.info());
        }
        let row = self.row(id).await?;
        let holder = self.fleet().holder(&row.unit).await?;
        self.describe_row(row, holder)
    }

    /// The record of a VM, on any host.
    pub async fn record(&self, id: VmId) -> Result<VmRecord> {
        match self.find(id) {
            Some(vm) => Ok(vm.status().record.clone()),
            None => Ok(self.row(id).await?.record?),
        }
    }

    pub(crate) async fn row(&self, id: VmId) -> Result<VmRow> {
        self.records().vm(id).await?.ok_or(Error::Unknown(id))
    }

    async fn describe_rows(&self, rows: Vec<VmRow>) -> Result<Vec<ListedVm>> {
        let units: Vec<_> = rows.iter().map(|row| row.unit.clone()).collect();
        let holders = self.fleet().holders(&units).await?;
        let listed = |(row, holder): (VmRow, _)| ListedVm {
            position: row.position.clone(),
            vm: self.describe_row(row, holder),
        };
        Ok(rows.into_iter().zip(holders).map(listed).collect())
    }

    fn describe_row(&self, row: VmRow, holder: Holder) -> Result<VmInfo> {
        if let Some(vm) = self.find(row.id) {
            return Ok(vm.info());
        }
        let record = row.record?;
        let (state, host) = match holder {
            _ if record.paused.is_some() => (VmState::Paused, None),
            Holder::Live(host) if !row.is_stopped => (VmState::Running, Some(host)),
            Holder::Live(host) | Holder::Lost(host) => (VmState::Stopped, Some(host)),
            Holder::Here => (VmState::Stopped, self.fleet().host()),
            Holder::Free(_) => (VmState::Stopped, None),
        };
        Ok(VmInfo { host, ..describe(row.id, &record, state, Some(row.lease.deadline)) })
    }
}
