//! Finding the VMs of an earlier daemon again.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rewarm_fleet::Claim;
use rewarm_images::Workspace;
use rewarm_machine::VmId;
use rewarm_network::Policy;
use rewarm_records::VmRecord;

use crate::lease::Lease;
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
    /// Puts a leased VM in the table, with its process if it has one.
    pub(crate) async fn recover(
        self: &Arc<Self>,
        id: VmId,
        record: VmRecord,
        lease: Lease,
        claim: Option<Claim>,
    ) {
        let contact = self.contact(id, &record).await;
        let is_paused = record.paused.is_some();
        let mut status = Status { claim, ..Status::new(record, lease, None) };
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
            tokio::spawn(Arc::clone(self).attach_once_it_answers(vm));
        }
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
            let Ok(turn) = Arc::clone(&vm).turn().await else { return };
            let workspace = match self.contact(vm.id, &turn.record()).await {
                Contact::Attached(workspace) => Some(workspace),
                Contact::Silent(_) => continue,
                Contact::Gone => None,
            };
            tracing::info!("{} {}", vm.id, if workspace.is_some() { "answers again" } else { "has stopped" });
            let mut status = vm.status();
            status.workspace = workspace;
            status.is_silent = false;
            return;
        }
    }

    /// Why a VM that has a directory and is not in the table cannot be used, if its record is the cause.
    pub(crate) fn unreadable_record(&self, id: VmId) -> Option<Error> {
        VmRecord::read(&self.host().directory(id)).err().map(Error::from)
    }

    /// Ends a VM whose record cannot be read, and deletes its files.
    pub async fn remove_unreadable(self: &Arc<Self>, id: VmId) -> Result<()> {
        if self.table().contains_key(&id) {
            return self.remove(&id.to_string()).await.map(drop);
        }
        // A process that does not answer ends by itself once it finds its directory gone.
        if let Ok(machine) = self.host().attach(id, Policy::offline()).await {
            machine.stop().await;
        }
        self.host().delete(id).await;
        _ = self.database.forget_lease(id).await;
        Ok(())
    }
}

impl Vm {
    /// Waits for a process that has yet to answer.
    pub(crate) async fn wait_until_attached(&self) -> Result<()> {
        let wait = async {
            while self.status().is_silent {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.map_err(|_| Error::Silent(self.id))
    }
}
