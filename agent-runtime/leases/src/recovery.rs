//! Finding the VMs of an earlier daemon again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use rewarm_fleet::Claim;
use rewarm_images::Workspace;
use rewarm_network::Policy;
use rewarm_records::{Change, VmRecord, VmRow};
use rewarm_types::VmId;
use rewarm_types::vm::VmState;

use crate::vm::{Status, Vm};
use crate::{Error, Result, Runtime};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// How long a request waits for a process that does not answer.
const PATIENCE: Duration = Duration::from_mins(2);

/// What came of trying to reach a VM's process.
enum Contact {
    Attached(Arc<Workspace>),
    /// It may be there still, with the only copy of the VM's memory.
    Silent(Error),
    Gone,
}

impl Runtime {
    /// Goes through the VMs that have a directory here.
    pub(crate) async fn recover_all(self: &Arc<Self>) -> Result<()> {
        let ids = self.host().directories()?;
        if ids.is_empty() {
            return Ok(());
        }
        let mut rows: HashMap<_, _> =
            self.records().vms_among(&ids).await?.into_iter().map(|row| (row.id, row)).collect();
        self.records().vouch_for_roots().await?;
        let mut recoveries = Vec::new();
        for id in ids {
            let claimed = rows.remove(&id).and_then(|row| Some((self.fleet().held(&row.unit)?, row)));
            match claimed {
                Some((claim, row)) => recoveries.push(self.recover(row, claim)),
                // It was warm or served a `run`, its lease was never acknowledged, or it has gone on elsewhere.
                None => self.host().delete(id).await,
            }
        }
        for error in join_all(recoveries).await.into_iter().filter_map(Result::err) {
            tracing::warn!("leaving a VM alone: {error}");
        }
        Ok(())
    }

    /// Puts a leased VM in the table, with its process if it has one.
    pub(crate) async fn recover(self: &Arc<Self>, row: VmRow, claim: Claim) -> Result<Arc<Vm>> {
        let id = row.id;
        let record = self.localized(row.record?);
        self.host().make_directory(id).await?;
        let contact = self.contact(id, &record).await;
        let is_paused = record.paused.is_some();
        let saved_as = match (is_paused, row.is_stopped) {
            (true, _) => VmState::Paused,
            (false, true) => VmState::Stopped,
            (false, false) => VmState::Running,
        };
        let status = Status::new(record, row.lease, self.clock().instant());
        let mut status = Status { claim: Some(claim), saved_as: Some(saved_as), ..status };
        match contact {
            // The last daemon ended between storing the VM and ending it, or before it had used a resumed one.
            Contact::Attached(workspace) if is_paused => workspace.machine().stop().await,
            _ if is_paused => {}
            Contact::Attached(workspace) => status.workspace = Some(workspace),
            Contact::Silent(error) => {
                tracing::warn!("waiting for the process of {id}: {error}");
                status.is_silent = true;
            }
            Contact::Gone => tracing::warn!("{id} has stopped"),
        }
        if is_paused {
            self.clear(id).await;
        }
        let is_silent = status.is_silent;
        let vm = self.insert(id, true, status);
        if is_silent {
            tokio::spawn(Arc::clone(self).attach_once_it_answers(Arc::clone(&vm)));
        }
        Ok(vm)
    }

    async fn contact(&self, id: VmId, record: &VmRecord) -> Contact {
        let attach = async {
            let machine = self.host().attach(id, record.policy.clone()).await?;
            Ok(Arc::new(Workspace::of(machine, &record.lineage.plan)?))
        };
        match attach.await {
            Ok(workspace) => Contact::Attached(workspace),
            Err(Error::Image(rewarm_images::Error::Machine(rewarm_machine::Error::Vm(error))))
                if error.is_process_gone() =>
            {
                Contact::Gone
            }
            Err(error) => Contact::Silent(error),
        }
    }

    async fn attach_once_it_answers(self: Arc<Self>, vm: Arc<Vm>) {
        while !self.is_closed.load(Ordering::SeqCst) {
            tokio::time::sleep(RETRY_INTERVAL).await;
            let Ok(guard) = Arc::clone(&vm).guard().await else { return };
            let workspace = match self.contact(vm.id, &guard.record()).await {
                Contact::Attached(workspace) => Some(workspace),
                Contact::Silent(_) => continue,
                Contact::Gone => None,
            };
            tracing::info!("{} {}", vm.id, if workspace.is_some() { "answers again" } else { "has stopped" });
            let mut status = vm.status();
            status.workspace = workspace;
            status.is_silent = false;
            self.records().announce(Change::Vms);
            return;
        }
    }

    /// Waits for a process that has yet to answer.
    pub(crate) async fn wait_until_attached(&self, vm: &Vm) -> Result<()> {
        if !vm.status().is_silent {
            return Ok(());
        }
        let mut changes = self.records().subscribe();
        let wait = async {
            while vm.status().is_silent {
                changes.wait_for(|change| *change == Change::Vms).await;
            }
        };
        self.clock().timeout(PATIENCE, wait).await.ok_or(Error::Silent(vm.id))
    }

    /// Ends a VM whose record cannot be read, and deletes its row and its files.
    pub async fn remove_unreadable(self: &Arc<Self>, id: VmId) -> Result<()> {
        if self.find(id).is_some() {
            return self.remove(id).await.map(drop);
        }
        let claim = self.fleet().claim(&self.row(id).await?.unit).await?;
        // A process that does not answer ends by itself once it finds its directory gone.
        if let Ok(machine) = self.host().attach(id, Policy::offline()).await {
            machine.stop().await;
        }
        self.fleet().remove_vm(id, &claim).await?;
        self.host().delete(id).await;
        Ok(())
    }
}
