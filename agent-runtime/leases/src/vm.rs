//! One VM's entry in this host's table, and the right to change it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Instant, SystemTime};

use rewarm_blockstore::Pin;
use rewarm_fleet::Claim;
use rewarm_images::Workspace;
use rewarm_machine::lock;
use rewarm_records::{Lease, VmRecord};
use rewarm_types::vm::{VmInfo, VmState};
use rewarm_types::{HostId, VmId};
use tokio::sync::OwnedMutexGuard;

use crate::pool::Warm;
use crate::{Error, Loss, Result};

pub(crate) struct Vm {
    pub(crate) id: VmId,
    /// This host, in a fleet.
    host: Option<HostId>,
    /// A VM that serves one request has a record and a lease too, but in memory only.
    pub(crate) is_leased: bool,
    /// Behind [`VmGuard`]. It is false once the VM is removed.
    exists: Arc<tokio::sync::Mutex<bool>>,
    status: Mutex<Status>,
}

pub(crate) struct Status {
    pub(crate) record: VmRecord,
    pub(crate) lease: Lease,
    /// Present until a VM from the pool is leased. Nobody sees it until then, and it has no row.
    pub(crate) warm: Option<Warm>,
    /// Present while it runs. Each [`InUse`](crate::InUse) has a reference too.
    pub(crate) workspace: Option<Arc<Workspace>>,
    /// Present once it has a row.
    pub(crate) claim: Option<Claim>,
    /// The state in its row. `None` after a write that failed, which may have taken effect all the same.
    pub(crate) saved_as: Option<VmState>,
    /// After such a write, these keep the origin that the row may no longer name.
    pub(crate) unsaved_pins: Vec<Pin>,
    /// New commands wait for its guard, and then resume it.
    pub(crate) is_pausing: bool,
    /// Whether it has a process from before this daemon that has yet to answer.
    pub(crate) is_silent: bool,
    /// Present from when it is taken from a lost host until it runs again.
    pub(crate) loss: Option<Loss>,
    /// When a command in it last ended.
    pub(crate) last_used: Instant,
    /// When a call last named it.
    pub(crate) last_asked: Instant,
    /// When pausing it at its deadline last failed.
    pub(crate) pause_failed: Option<Instant>,
}

/// The right to capture, pause, resume or remove a VM. Commands need none.
pub(crate) struct VmGuard {
    pub(crate) vm: Arc<Vm>,
    exists: OwnedMutexGuard<bool>,
}

impl Status {
    pub(crate) fn new(record: VmRecord, lease: Lease, now: Instant) -> Self {
        Self {
            record,
            lease,
            warm: None,
            workspace: None,
            claim: None,
            saved_as: None,
            unsaved_pins: Vec::new(),
            is_pausing: false,
            is_silent: false,
            loss: None,
            last_used: now,
            last_asked: now,
            pause_failed: None,
        }
    }

    pub(crate) fn state(&self) -> VmState {
        match (&self.workspace, self.record.paused) {
            (Some(_), _) => VmState::Running,
            (None, Some(_)) => VmState::Paused,
            (None, None) if self.is_silent => VmState::Running,
            (None, None) => VmState::Stopped,
        }
    }

    /// Whether a command or a turn is using it.
    pub(crate) fn is_in_use(&self) -> bool {
        self.workspace.as_ref().is_some_and(|workspace| Arc::strong_count(workspace) > 1)
    }
}

impl Vm {
    pub(crate) fn new(id: VmId, host: Option<HostId>, is_leased: bool, status: Status) -> Arc<Self> {
        Arc::new(Self { id, host, is_leased, exists: Arc::new(true.into()), status: Mutex::new(status) })
    }

    /// Whether it is known to be another host's now.
    pub(crate) fn has_moved(&self) -> bool {
        self.status().claim.as_ref().is_some_and(Claim::is_lost)
    }

    pub(crate) fn is_visible(&self) -> bool {
        !self.has_moved() && self.status().warm.is_none()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status().workspace.is_some()
    }

    /// A VM whose channel is lost is of no more use, so its process is ended if it has not ended itself.
    pub(crate) fn status(&self) -> MutexGuard<'_, Status> {
        let mut status = lock(&self.status);
        if let Some(workspace) = status.workspace.take_if(|workspace| workspace.machine().guest().is_closed())
        {
            let guard = Arc::clone(&self.exists).try_lock_owned();
            tokio::spawn(async move {
                workspace.machine().stop().await;
                drop(guard);
            });
        }
        status
    }

    pub(crate) fn info(&self) -> VmInfo {
        let status = self.status();
        let state = status.state();
        VmInfo {
            pid: status.workspace.as_ref().map(|workspace| workspace.machine().pid()),
            host: self.host.filter(|_| state != VmState::Paused),
            ..describe(self.id, &status.record, state, self.is_leased.then_some(status.lease.deadline))
        }
    }

    /// Ends its process, if it has one.
    pub(crate) async fn stop(&self) {
        let workspace = self.status().workspace.take();
        if let Some(workspace) = workspace {
            workspace.machine().stop().await;
        }
    }

    pub(crate) async fn guard(self: Arc<Self>) -> Result<VmGuard> {
        let exists = Arc::clone(&self.exists).lock_owned().await;
        if *exists { Ok(VmGuard { vm: self, exists }) } else { Err(Error::Unknown(self.id)) }
    }

    pub(crate) fn try_guard(self: Arc<Self>) -> Option<VmGuard> {
        let exists = Arc::clone(&self.exists).try_lock_owned().ok().filter(|exists| **exists)?;
        Some(VmGuard { vm: self, exists })
    }
}

pub(crate) fn describe(id: VmId, record: &VmRecord, state: VmState, deadline: Option<SystemTime>) -> VmInfo {
    VmInfo {
        id,
        image: record.lineage.image.clone(),
        engine: record.origin.engine(),
        state,
        cpus: record.origin.machine.cpus,
        memory_bytes: record.origin.machine.memory_bytes,
        disk_bytes: record.origin.disk_bytes,
        pid: None,
        created: record.created,
        deadline,
        host: None,
        holder: None,
    }
}

impl VmGuard {
    pub(crate) fn record(&self) -> VmRecord {
        self.vm.status().record.clone()
    }

    /// `None` if the VM is paused.
    pub(crate) fn workspace(&self) -> Result<Option<Arc<Workspace>>> {
        let status = self.vm.status();
        if status.is_silent {
            return Err(Error::Silent(self.vm.id));
        } else if status.workspace.is_none() && status.record.paused.is_none() {
            return Err(if status.loss.is_some() {
                Error::Lost(self.vm.id)
            } else {
                Error::Stopped(self.vm.id)
            });
        }
        Ok(status.workspace.clone())
    }

    pub(crate) fn mark_removed(mut self) {
        *self.exists = false;
        // Whoever still refers to the VM must not keep it from other hosts.
        self.vm.status().claim = None;
    }
}
