//! One VM's entry in the table, and the right to change it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use rewarm_fleet::{Claim, Fleet};
use rewarm_images::Workspace;
use rewarm_machine::{Host, VmId, blocking};
use rewarm_records::schema;
use rewarm_records::{Reference, VmRecord};
use rewarm_vmm::Engine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use crate::lease::Lease;
use crate::moving::upload;
use crate::pool::Warm;
use crate::{Error, Loss, Result};

/// What a VM is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VmState {
    /// Its vCPUs run.
    Running,
    /// It is in the store, with no process and no memory. The next command resumes it.
    Paused,
    /// Its guest has ended, or its host was restarted. Only its disk is left.
    Stopped,
}

/// A VM as users see it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VmInfo {
    /// Its id.
    pub id: VmId,
    /// The generation that it descends from.
    pub image: Reference,
    /// Its engine.
    pub engine: Engine,
    /// What it is doing.
    pub state: VmState,
    /// The number of vCPUs.
    pub cpus: u8,
    /// The size of memory.
    pub memory_bytes: u64,
    /// The size of the disk.
    pub disk_bytes: u64,
    /// The VM process's id, while it runs.
    pub pid: Option<u32>,
    /// When it was first started.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// When its lease runs out. A VM that serves one `run` has none.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub deadline: Option<SystemTime>,
    /// In a fleet, the host that has it, unless it is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

pub(crate) struct Vm {
    pub(crate) id: VmId,
    directory: PathBuf,
    fleet: Option<Arc<Fleet>>,
    /// A VM that serves one request has a record and a lease too, but in memory only.
    pub(crate) is_leased: bool,
    /// Holds false once the VM is removed.
    turn: Arc<tokio::sync::Mutex<bool>>,
    status: Mutex<Status>,
}

pub(crate) struct Status {
    pub(crate) record: VmRecord,
    pub(crate) lease: Lease,
    /// Present until a VM from the pool is leased. Nobody sees it until then.
    pub(crate) warm: Option<Warm>,
    pub(crate) last_used: Instant,
    /// Present while it runs. Each [`Hold`](crate::Hold) has a reference too.
    pub(crate) workspace: Option<Arc<Workspace>>,
    /// New commands wait for their turn, and then resume it.
    pub(crate) is_pausing: bool,
    /// Whether it has a process from before this daemon that has yet to answer.
    pub(crate) is_silent: bool,
    /// When pausing it at its deadline last failed.
    pub(crate) pause_failed: Option<Instant>,
    /// In a fleet, a leased VM has one.
    pub(crate) claim: Option<Claim>,
    /// What its row in the fleet says, if that is known.
    pub(crate) shared_as: Option<VmState>,
    /// Present from when it is taken from a lost host until it runs again.
    pub(crate) loss: Option<Loss>,
    /// When a call last named it.
    pub(crate) last_asked: Instant,
}

/// The right to capture, pause, resume or remove a VM. Commands need none.
pub(crate) struct Turn {
    pub(crate) vm: Arc<Vm>,
    exists: OwnedMutexGuard<bool>,
}

impl Status {
    pub(crate) fn new(record: VmRecord, lease: Lease, workspace: Option<Arc<Workspace>>) -> Self {
        Self {
            record,
            lease,
            warm: None,
            last_used: Instant::now(),
            workspace,
            is_pausing: false,
            is_silent: false,
            pause_failed: None,
            claim: None,
            shared_as: None,
            loss: None,
            last_asked: Instant::now(),
        }
    }
}

impl Vm {
    pub(crate) fn new(id: VmId, host: &Host, is_leased: bool, status: Status) -> Arc<Self> {
        let (directory, fleet) = (host.directory(id), host.fleet().cloned());
        Arc::new(Self {
            id,
            directory,
            fleet,
            is_leased,
            turn: Arc::new(true.into()),
            status: Mutex::new(status),
        })
    }

    /// Whether it is known to be another host's now.
    pub(crate) fn has_moved(&self) -> bool {
        self.status().claim.as_ref().is_some_and(|claim| claim.lost().is_cancelled())
    }

    pub(crate) fn is_visible(&self) -> bool {
        !self.has_moved() && self.status().warm.is_none()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.status().workspace.is_some()
    }

    /// A VM whose channel is lost is of no more use, so its process is ended if it has not ended itself.
    pub(crate) fn status(&self) -> MutexGuard<'_, Status> {
        let mut status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(workspace) = status.workspace.take_if(|workspace| workspace.machine().guest().is_closed())
        {
            let turn = Arc::clone(&self.turn).try_lock_owned();
            tokio::spawn(async move {
                workspace.machine().stop().await;
                drop(turn);
            });
        }
        status
    }

    pub(crate) fn info(&self) -> VmInfo {
        let Status { record, lease, workspace, is_silent, .. } = &*self.status();
        let state = match (workspace, record.paused) {
            (Some(_), _) => VmState::Running,
            (None, Some(_)) => VmState::Paused,
            (None, None) if *is_silent => VmState::Running,
            (None, None) => VmState::Stopped,
        };
        VmInfo {
            pid: workspace.as_ref().map(|workspace| workspace.machine().pid()),
            host: self
                .fleet
                .as_ref()
                .filter(|_| state != VmState::Paused)
                .map(|fleet| fleet.host().to_owned()),
            ..describe(self.id, record, state, self.is_leased.then_some(lease.deadline))
        }
    }

    /// Ends its process, if it has one.
    pub(crate) async fn stop(&self) {
        let workspace = self.status().workspace.take();
        if let Some(workspace) = workspace {
            workspace.machine().stop().await;
        }
    }

    pub(crate) async fn turn(self: Arc<Self>) -> Result<Turn> {
        let exists = Arc::clone(&self.turn).lock_owned().await;
        if *exists { Ok(Turn { vm: self, exists }) } else { Err(Error::Unknown(self.id.to_string())) }
    }

    pub(crate) fn try_turn(self: Arc<Self>) -> Option<Turn> {
        let exists = Arc::clone(&self.turn).try_lock_owned().ok().filter(|exists| **exists)?;
        Some(Turn { vm: self, exists })
    }
}

pub(crate) fn describe(id: VmId, record: &VmRecord, state: VmState, deadline: Option<SystemTime>) -> VmInfo {
    VmInfo {
        id,
        image: record.lineage.image.clone(),
        engine: record.origin.platform.engine(),
        state,
        cpus: record.origin.machine.cpus,
        memory_bytes: record.origin.machine.memory_bytes,
        disk_bytes: record.origin.disk_bytes,
        pid: None,
        created: record.created,
        deadline,
        host: None,
    }
}

impl Turn {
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

    /// Changes the record in the fleet, then on disk, and then here, together with the workspace.
    pub(crate) async fn save(&self, record: VmRecord, workspace: Option<Arc<Workspace>>) -> Result<()> {
        let state = if record.paused.is_some() { VmState::Paused } else { VmState::Running };
        let (directory, claim) = (self.vm.directory.clone(), self.vm.status().claim.clone());
        if let Some((fleet, claim)) = self.vm.fleet.as_ref().zip(claim) {
            // After a failure the row may say either, and is written again.
            self.vm.status().shared_as = None;
            upload(fleet, self.vm.id, &claim, &record, state).await?;
        }
        let record = blocking(move || record.write(&directory).map(|()| record)).await?;
        let mut status = self.vm.status();
        (status.record, status.workspace, status.last_used) = (record, workspace, Instant::now());
        (status.shared_as, status.loss) = (Some(state), None);
        Ok(())
    }

    pub(crate) fn mark_removed(mut self) {
        *self.exists = false;
        // Whoever still refers to the VM must not keep it from other hosts.
        self.vm.status().claim = None;
    }
}
