//! Which host has each leased VM. The table has those that this host has claimed. Among several hosts a paused VM is let
//! go of, and goes on wherever it is next asked for.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use rewarm_fleet::{Claim, Holder};
use rewarm_machine::to_the_end;
use rewarm_records::{Unit, VmRecord};
use rewarm_types::VmId;
use rewarm_types::vm::{VmInfo, VmState};

use crate::vm::{Status, Vm, VmGuard};
use crate::{Error, Result, Runtime};

/// What is left of a VM whose host was lost while it ran.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    /// When it was last uploaded, if it ever was after its start.
    pub uploaded: Option<SystemTime>,
}

/// What to do with a VM that was running on a host that is now lost. It may be running there still.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfLost {
    /// Fail with [`Error::Lost`].
    Refuse,
    /// Take it, which ends it there.
    Take,
}

impl Runtime {
    /// What must be claimed to use a leased VM, and its record as of its last upload.
    pub async fn locate(&self, id: VmId) -> Result<(Unit, VmRecord)> {
        let row = self.row(id).await?;
        Ok((row.unit, row.record?))
    }

    /// Whether this host has the VM now, and is not handing it over.
    pub fn has(&self, id: VmId) -> bool {
        self.find(id).is_some_and(|vm| !vm.status().claim.as_ref().is_some_and(Claim::is_leaving))
    }

    /// Whether a command or a turn is using a VM here.
    pub fn is_in_use(&self, id: VmId) -> bool {
        self.find(id).is_some_and(|vm| vm.status().is_in_use())
    }

    /// Brings a VM here, unless a live host has it.
    pub async fn take(self: &Arc<Self>, id: VmId, if_lost: IfLost) -> Result<()> {
        self.obtain(id, if_lost).await.map(drop)
    }

    pub(crate) async fn obtain(self: &Arc<Self>, id: VmId, if_lost: IfLost) -> Result<Arc<Vm>> {
        if let Some(vm) = self.find(id) {
            vm.status().last_asked = self.clock().instant();
            return Ok(vm);
        }
        let runtime = Arc::clone(self);
        to_the_end(async move { runtime.bring_here(id, if_lost).await }).await
    }

    async fn bring_here(self: &Arc<Self>, id: VmId, if_lost: IfLost) -> Result<Arc<Vm>> {
        let _arriving = self.arriving.take(id).await;
        let stale = self.table().get(&id).cloned();
        match stale {
            Some(vm) if vm.has_moved() => self.discard(vm).await,
            Some(_) => return self.find(id).ok_or(Error::Unknown(id)),
            // Its files may be those of a VM that runs on for the next daemon.
            None if self.is_closed.load(Ordering::SeqCst) => return Err(Error::Unknown(id)),
            None => {}
        }
        // A VM may be bound to a session between the read of its row and the claim.
        let (claim, row) = loop {
            let (unit, record) = self.locate(id).await?;
            let was_running = record.paused.is_none();
            if was_running
                && if_lost == IfLost::Refuse
                && matches!(self.fleet().holder(&unit).await?, Holder::Lost(_))
            {
                return Err(Error::Lost(id));
            }
            let claim = self.fleet().claim(&unit).await?;
            let row = self.row(id).await?;
            if claim.is_leaving() {
                return Err(rewarm_fleet::Error::Leaving(Unit::Vm(id)).into());
            } else if row.unit == unit {
                break (claim, row);
            }
        };
        if !claim.can_move() {
            // Any files that it has here are its own, and not left from an earlier stay.
            return self.recover(row, claim).await;
        }
        self.host().delete(id).await;
        self.host().make_directory(id).await?;
        let record = self.localized(row.record?);
        let loss = record.paused.is_none().then_some(Loss { uploaded: row.stored });
        let saved_as = Some(if loss.is_some() { VmState::Stopped } else { VmState::Paused });
        let status = Status::new(record, row.lease, self.clock().instant());
        Ok(self.insert(id, true, Status { claim: Some(claim), saved_as, loss, ..status }))
    }

    /// A record may be from another data directory, and names a file in that.
    pub(crate) fn localized(&self, mut record: VmRecord) -> VmRecord {
        let authority_file = &mut record.policy.injection.authority_file;
        if let Some(name) = authority_file.file_name() {
            *authority_file = self.host().data_dir().join(name);
        }
        record
    }

    /// What is left of a VM here, if its last host was lost while it ran.
    pub fn loss(&self, id: VmId) -> Option<Loss> {
        self.find(id)?.status().loss
    }

    /// Makes a VM move together with all else that needs `claim`.
    pub async fn bind(self: &Arc<Self>, id: VmId, claim: Claim) -> Result<()> {
        self.with_guard(id, |runtime, guard| async move {
            let is_bound = guard.vm.status().claim.as_ref().is_some_and(|own| own.unit() == claim.unit());
            if !is_bound {
                runtime.rewrite_row(&guard, &claim).await?;
                guard.vm.status().claim = Some(claim);
            }
            Ok(())
        })
        .await
    }

    /// The leased VMs here, each with the unit that it goes with.
    pub fn claimed(&self) -> Vec<(VmInfo, Unit)> {
        let unit = |vm: &Arc<Vm>| Some(vm.status().claim.as_ref()?.unit().clone());
        self.vms().iter().filter(|vm| !vm.has_moved()).filter_map(|vm| Some((vm.info(), unit(vm)?))).collect()
    }

    /// Pauses a VM and lets go of it at once.
    pub async fn hand_over(self: &Arc<Self>, id: VmId) -> Result<()> {
        let guard = self.find(id).ok_or(Error::Unknown(id))?.guard().await?;
        let runtime = Arc::clone(self);
        to_the_end(async move {
            if guard.vm.status().loss.is_none() {
                runtime.pause_guarded(&guard).await?;
            }
            runtime.save_state(&guard).await?;
            runtime.drop_here(guard).await;
            Ok(())
        })
        .await
    }

    /// Writes a VM's row if its state has changed by itself, or the last write failed.
    pub(crate) async fn save_state(&self, guard: &VmGuard) -> Result<()> {
        let claim = {
            let status = guard.vm.status();
            status.claim.clone().filter(|_| status.saved_as != Some(status.state()))
        };
        match claim {
            Some(claim) => {
                let state = self.rewrite_row(guard, &claim).await?;
                self.records().sync().await?;
                let mut status = guard.vm.status();
                status.saved_as = Some(state);
                status.unsaved_pins.clear();
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Writes the row from the VM's entry here. Returns the state that it wrote.
    pub(crate) async fn rewrite_row(&self, guard: &VmGuard, claim: &Claim) -> Result<VmState> {
        let (lease, state) = {
            let status = guard.vm.status();
            (status.lease, status.state())
        };
        self.write_row(guard.vm.id, claim, &guard.record(), lease, state).await.map(|()| state)
    }

    /// Ends a VM that has gone on elsewhere.
    pub(crate) async fn discard(&self, vm: Arc<Vm>) {
        vm.stop().await;
        if let Ok(guard) = vm.guard().await {
            tracing::warn!("{} has moved to another host, so it ends here", guard.vm.id);
            self.drop_here(guard).await;
        }
    }
}
