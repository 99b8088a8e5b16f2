//! Leased VMs in a fleet. The table has those that this host has claimed. A paused one is let go of, and goes on
//! wherever it is next asked for.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use rewarm_fleet::{Claim, Fleet, Holder, SavedVm, VmRow};
use rewarm_machine::{VmId, blocking};
use rewarm_records::VmRecord;

use crate::database::{from_unix_ms, unix_ms};
use crate::lease::Lease;
use crate::vm::{Status, Turn, Vm, describe};
use crate::{Error, Result, Runtime, Terms, VmInfo, VmState, to_the_end};

/// How long a paused VM stays after its last use, so that a few calls in a row claim it once.
const LINGER: Duration = Duration::from_secs(2);

/// What is left of a VM whose host was lost while it ran.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    /// When it was last uploaded, if it ever was after its start.
    pub uploaded: Option<SystemTime>,
}

/// A VM that may be on any host.
pub struct Located {
    /// Who has it.
    pub holder: Holder,
    /// What must be claimed for it.
    pub unit: String,
    /// As of its last upload.
    pub record: VmRecord,
    info: VmInfo,
    lease: Lease,
    loss: Option<Loss>,
}

impl Located {
    fn of(VmRow { id, unit, holder, record, uploaded_ms, is_stopped, lease }: VmRow) -> Result<Self> {
        let (record, id) = (VmRecord::decode(&record, &id)?, id.parse().map_err(|_| Error::Unknown(id))?);
        let lease = lease.map_or_else(|| Terms::default().starting_now(), Lease::from_row);
        let (state, host) = match (&holder, record.paused) {
            (_, Some(_)) => (VmState::Paused, None),
            (Holder::Live(host), None) if !is_stopped => (VmState::Running, Some(host.clone())),
            (Holder::Live(host) | Holder::Lost(host), None) => (VmState::Stopped, Some(host.clone())),
            (Holder::Free(_), None) => (VmState::Stopped, None),
        };
        let info = VmInfo { host, ..describe(id, &record, state, Some(lease.deadline)) };
        let loss = record.paused.is_none().then(|| Loss { uploaded: uploaded_ms.map(from_unix_ms) });
        Ok(Self { holder, unit, record, info, lease, loss })
    }

    pub(crate) fn info(self) -> VmInfo {
        self.info
    }
}

/// Writes a VM's row, once the bucket has the record's origin.
pub(crate) async fn upload(
    fleet: &Arc<Fleet>,
    id: VmId,
    claim: &Claim,
    record: &VmRecord,
    state: VmState,
) -> Result<()> {
    let saved = SavedVm {
        record: record.encode(),
        parts: record.origin.parts(),
        paused_ms: record.paused.map(unix_ms),
        is_stopped: state == VmState::Stopped,
    };
    Ok(fleet.save_vm(&id.to_string(), claim, saved).await?)
}

impl Runtime {
    /// The fleet, if this host is a member.
    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.host().fleet()
    }

    /// Gives a new VM its claim and its row.
    pub(crate) async fn enlist(&self, id: VmId, record: &VmRecord) -> Result<Option<Claim>> {
        let Some(fleet) = self.fleet() else { return Ok(None) };
        let claim = fleet.claim(&id.to_string()).await?;
        upload(fleet, id, &claim, record, VmState::Running).await.map(|()| Some(claim))
    }

    /// A leased VM as the fleet knows it.
    pub async fn locate(&self, id: &str) -> Result<Located> {
        let unknown = || Error::Unknown(id.to_owned());
        let fleet = self.fleet().filter(|_| id.parse::<VmId>().is_ok()).ok_or_else(unknown)?;
        Located::of(fleet.vm(id).await?.ok_or_else(unknown)?)
    }

    /// [`Self::list`], with the leased VMs of all other hosts too.
    pub async fn list_everywhere(&self) -> Result<Vec<VmInfo>> {
        let mut list = self.list();
        if let Some(fleet) = self.fleet() {
            let own: std::collections::HashSet<_> = list.iter().map(|vm| vm.id.to_string()).collect();
            for row in fleet.vms().await?.into_iter().filter(|row| !own.contains(&row.id)) {
                match Located::of(row) {
                    Ok(vm) => list.push(vm.info),
                    Err(error) => tracing::warn!("{error}"),
                }
            }
            list.sort_by_key(|info| info.created);
        }
        Ok(list)
    }

    /// Whether this host has the VM now, and is not handing it over.
    pub fn has(&self, id: &str) -> bool {
        self.find(id).is_ok_and(|vm| !vm.status().claim.as_ref().is_some_and(Claim::is_leaving))
    }

    /// Whether a command or a turn is using a VM here.
    pub fn is_in_use(&self, id: &str) -> bool {
        self.find(id).is_ok_and(|vm| {
            vm.status().workspace.as_ref().is_some_and(|workspace| Arc::strong_count(workspace) > 1)
        })
    }

    /// Brings a VM here, unless a live host has it. One that was running on a lost host comes only if this `salvages`
    /// it, since it may be running there still.
    pub async fn take(self: &Arc<Self>, id: &str, salvages: bool) -> Result<()> {
        self.obtain(id, salvages).await.map(drop)
    }

    pub(crate) async fn obtain(self: &Arc<Self>, id: &str, salvages: bool) -> Result<Arc<Vm>> {
        let (fleet, id) = match (self.find(id), self.fleet().zip(id.parse::<VmId>().ok())) {
            (Err(_), Some((fleet, id))) => (Arc::clone(fleet), id),
            (found, _) => return found.inspect(|vm| vm.status().last_asked = Instant::now()),
        };
        let runtime = Arc::clone(self);
        to_the_end(async move {
            let (_arriving, name) = (runtime.arriving.take(id).await, id.to_string());
            let stale = runtime.table().get(&id).cloned();
            match stale {
                Some(vm) if vm.has_moved() => runtime.discard(vm).await,
                Some(_) => return runtime.find(&name),
                // Its files may be those of a VM that runs on for the next daemon.
                None if runtime.is_closed.load(Ordering::SeqCst) => return Err(Error::Unknown(name)),
                None => {}
            }
            let (claim, Located { mut record, lease, loss, .. }) = loop {
                let seen = runtime.locate(&name).await?;
                if matches!(seen.holder, Holder::Lost(_)) && seen.loss.is_some() && !salvages {
                    return Err(Error::Lost(id));
                }
                let (claim, now) = (fleet.claim(&seen.unit).await?, runtime.locate(&name).await?);
                if claim.is_leaving() {
                    return Err(rewarm_fleet::Error::Leaving(name).into());
                } else if now.unit == seen.unit {
                    break (claim, now);
                }
            };
            let (host, directory) = (runtime.host(), runtime.host().directory(id));
            if let Some(name) = record.policy.injection.authority_file.file_name() {
                record.policy.injection.authority_file = host.data_dir().join(name);
            }
            host.delete(id).await;
            let record = blocking(move || {
                std::fs::create_dir_all(&directory).map_err(rewarm_machine::Error::file(&directory))?;
                Ok::<_, Error>(record.write(&directory).map(|()| record)?)
            });
            let status = Status::new(record.await?, lease, None);
            let shared_as = Some(if loss.is_some() { VmState::Stopped } else { VmState::Paused });
            Ok(runtime.insert(id, true, Status { claim: Some(claim), shared_as, loss, ..status }))
        })
        .await
    }

    /// What is left of a VM here, if its last host was lost while it ran.
    pub fn loss(&self, id: &str) -> Option<Loss> {
        self.find(id).ok()?.status().loss
    }

    /// Makes a VM move together with all else that needs `claim`.
    pub async fn bind(self: &Arc<Self>, id: &str, claim: Claim) -> Result<()> {
        self.in_turn(id, |runtime, turn| async move {
            let (state, present) = (turn.vm.info().state, turn.vm.status().claim.clone());
            if let Some(fleet) =
                runtime.fleet().filter(|_| present.is_none_or(|own| own.unit() != claim.unit()))
            {
                upload(fleet, turn.vm.id, &claim, &turn.record(), state).await?;
                turn.vm.status().claim = Some(claim);
            }
            Ok(())
        })
        .await
    }

    /// The leased VMs here, each with the unit that it goes with.
    pub fn claimed(&self) -> Vec<(VmInfo, String)> {
        let unit = |vm: &Arc<Vm>| Some(vm.status().claim.as_ref()?.unit().to_owned());
        self.vms().iter().filter(|vm| !vm.has_moved()).filter_map(|vm| Some((vm.info(), unit(vm)?))).collect()
    }

    /// Pauses a VM and lets go of it at once.
    pub async fn hand_over(self: &Arc<Self>, id: &str) -> Result<()> {
        let (runtime, turn) = (Arc::clone(self), self.find(id)?.turn().await?);
        to_the_end(async move {
            if turn.vm.status().loss.is_none() {
                runtime.put_away(&turn).await?;
            }
            runtime.keep_row_true(&turn).await?;
            runtime.drop_here(turn).await;
            Ok(())
        })
        .await
    }

    /// Starts ending the VMs that have moved, letting go of the paused ones, and telling of those that have stopped.
    pub(crate) fn tend_claims(self: &Arc<Self>) {
        for vm in self.vms().into_iter().filter(|vm| vm.status().claim.is_some()) {
            let (runtime, state) = (Arc::clone(self), vm.info().state);
            let (is_told, may_go) = {
                let status = vm.status();
                let is_away = state == VmState::Paused || status.loss.is_some();
                (
                    status.shared_as == Some(state),
                    is_away && status.last_asked.max(status.last_used).elapsed() > LINGER,
                )
            };
            if vm.has_moved() {
                tokio::spawn(async move { runtime.discard(vm).await });
            } else if let Some(turn) = vm.try_turn().filter(|_| !is_told || may_go) {
                tokio::spawn(async move {
                    // If this fails, the next call tries again.
                    if runtime.keep_row_true(&turn).await.is_ok() && may_go && !turn.vm.is_running() {
                        runtime.drop_here(turn).await;
                    }
                });
            }
        }
    }

    async fn keep_row_true(&self, turn: &Turn) -> Result<()> {
        let (state, (claim, shared_as)) = (turn.vm.info().state, {
            let status = turn.vm.status();
            (status.claim.clone(), status.shared_as)
        });
        if let Some((fleet, claim)) = self.fleet().zip(claim).filter(|_| shared_as != Some(state)) {
            upload(fleet, turn.vm.id, &claim, &turn.record(), state).await?;
            turn.vm.status().shared_as = Some(state);
        }
        Ok(())
    }

    /// Ends a VM that has gone on elsewhere.
    async fn discard(&self, vm: Arc<Vm>) {
        vm.stop().await;
        if let Ok(turn) = vm.turn().await {
            tracing::warn!("{} has moved to another host, so it ends here", turn.vm.id);
            self.drop_here(turn).await;
        }
    }
}
