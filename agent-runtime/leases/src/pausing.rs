//! Pausing a VM into the store, and getting it to run again.

use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use rewarm_blockstore::{Flushes, Pin};
use rewarm_images::{Reporter, Settings, Workspace};
use rewarm_machine::{Capture, Launch, Snapshot, Stored};
use rewarm_records::{Unit, VmRecord};
use rewarm_types::vm::VmInfo;
use rewarm_types::{SnapshotId, VmId};
use rewarm_vmm::{Limits, Platform};

use crate::vm::VmGuard;
use crate::{Error, IfLost, Loss, Result, Runtime};

/// Each pause holds a copy of its VM's changed memory, and hashes on every core.
pub(crate) const PAUSES_AT_ONCE: usize = 4;

/// A VM that runs again.
pub struct Resumed {
    /// The VM.
    pub vm: VmInfo,
    /// Where its memory is kept, if that could not go on here and it was booted instead.
    pub kept: Option<SnapshotId>,
}

/// Why a VM is booted from its disk.
enum Reboot {
    Asked,
    Stopped,
    /// Its memory cannot go on here, for this reason.
    Stranded(String),
}

impl Runtime {
    /// Stores a VM and ends its process. If that fails, the VM runs on.
    pub async fn pause(self: &Arc<Self>, id: VmId) -> Result<VmInfo> {
        self.with_guard(id, |runtime, guard| async move {
            runtime.pause_guarded(&guard).await.map(|_| guard.vm.info())
        })
        .await
    }

    /// Pauses every leased VM that runs. It tries them all, and returns the first failure.
    pub async fn pause_all(self: &Arc<Self>) -> Result<()> {
        self.discard_warm(usize::MAX, |_| true);
        let running = self.vms().into_iter().filter(|vm| vm.is_leased && vm.is_running());
        let pauses: Vec<_> = running.map(|vm| async move { self.pause(vm.id).await }).collect();
        let results: Vec<_> =
            futures_util::stream::iter(pauses).buffer_unordered(PAUSES_AT_ONCE).collect().await;
        results.into_iter().try_for_each(|result| match result {
            Ok(_) | Err(Error::Unknown(_) | Error::Stopped(_) | Error::Lost(_)) => Ok(()),
            Err(error) => Err(error),
        })
    }

    /// Gets a VM to run. One that has stopped, or that `reboots`, or whose memory cannot go on with `settings`,
    /// is booted from its disk. In the last case the memory is kept as a snapshot.
    pub async fn resume(
        self: &Arc<Self>,
        id: VmId,
        reboots: bool,
        settings: Settings,
        report: Reporter,
    ) -> Result<Resumed> {
        self.take(id, IfLost::Take).await?;
        self.with_guard(id, move |runtime, guard| async move {
            let loss = guard.vm.status().loss;
            if let Some(Loss { uploaded }) = loss {
                let time =
                    uploaded.map(|time| format!("its upload at {}", humantime::format_rfc3339_seconds(time)));
                let since = time.unwrap_or_else(|| "its start".to_owned());
                report.note(format!("the host of {} was lost, and with it all since {since}", guard.vm.id));
            }
            let reboot = match guard.workspace() {
                // Pausing it stores all that it has written.
                Ok(Some(_)) if reboots => runtime.pause_guarded(&guard).await.map(|_| Some(Reboot::Asked))?,
                Ok(Some(_)) => None,
                Ok(None) | Err(Error::Lost(_)) if reboots => Some(Reboot::Asked),
                Ok(None) | Err(Error::Lost(_)) => {
                    match runtime.resume_memory(&guard, &settings, &report).await {
                        Err(Error::Stranded(_, reason)) => Some(Reboot::Stranded(reason)),
                        result => result.map(|()| None)?,
                    }
                }
                Err(Error::Stopped(_)) => Some(Reboot::Stopped),
                Err(error) => return Err(error),
            };
            let kept = match reboot {
                Some(why) => runtime.reboot(&guard, why, &settings, &report).await?,
                None => None,
            };
            Ok(Resumed { vm: guard.vm.info(), kept })
        })
        .await
    }

    async fn resume_memory(&self, guard: &VmGuard, settings: &Settings, report: &Reporter) -> Result<()> {
        if let Some(reason) = guard.record().origin.obstacle(&settings.platform) {
            return Err(Error::Stranded(guard.vm.id, reason));
        }
        if guard.vm.status().loss.is_none() {
            return self.running(guard).await.map(drop);
        }
        // Its lost self has gone on from the same memory, so it is told that it is a new machine.
        let resumed = self.go_on_from(guard, guard.record(), false, settings.platform.clone()).await;
        Ok(resumed.map_err(|error| error.stranding(guard.vm.id))?.run_restore_hooks(report).await?)
    }

    /// Pauses a VM. Returns nothing if it was paused already.
    pub(crate) async fn pause_guarded(&self, guard: &VmGuard) -> Result<Option<(Capture, Stored)>> {
        guard.vm.status().is_pausing = true;
        let pause = async {
            let Some(workspace) = guard.workspace()? else { return Ok(None) };
            let machine = workspace.machine();
            let record = guard.record();
            let store = async {
                let capture = machine.capture_last(&record.origin).await?;
                let stored = machine.store(&capture).await?;
                let origin = stored.snapshot.clone();
                self.save(
                    guard,
                    VmRecord { origin, paused: Some(self.clock().now()), ..record.clone() },
                    None,
                )
                .await?;
                Ok(Some((capture, stored)))
            };
            let stored = store.await;
            if stored.is_ok() {
                machine.retire().await;
                self.clear(guard.vm.id).await;
            } else if let Err(error) = machine.resume().await {
                tracing::warn!("cannot let {} run on: {error}", guard.vm.id);
            }
            stored
        };
        let result = pause.await;
        guard.vm.status().is_pausing = false;
        result
    }

    /// The VM's workspace, after resuming it if it is paused.
    pub(crate) async fn running(&self, guard: &VmGuard) -> Result<Arc<Workspace>> {
        if let Some(workspace) = guard.workspace()? {
            return Ok(workspace);
        }
        let record = guard.record();
        let platform =
            self.platform_for(&record.origin).await?.map_err(|why| Error::Stranded(guard.vm.id, why))?;
        self.go_on_from(guard, record, true, platform).await.map_err(|error| error.stranding(guard.vm.id))
    }

    /// The engine that `snapshot` was taken on, or why it cannot go on with that here.
    pub(crate) async fn platform_for(&self, snapshot: &Snapshot) -> Result<Result<Platform, String>> {
        match self.host().select(snapshot.engine().into()).await {
            Ok(selection) => Ok(snapshot.obstacle(&selection.platform).map_or(Ok(selection.platform), Err)),
            Err(rewarm_machine::Error::Vm(error)) => Ok(Err(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    /// Starts a paused VM from the origin in `record`. If that fails, it stays as it was.
    pub(crate) async fn go_on_from(
        &self,
        guard: &VmGuard,
        record: VmRecord,
        is_its_own: bool,
        platform: Platform,
    ) -> Result<Arc<Workspace>> {
        if guard.vm.status().claim.as_ref().is_some_and(rewarm_fleet::Claim::is_leaving) {
            return Err(rewarm_fleet::Error::Leaving(Unit::Vm(guard.vm.id)).into());
        }
        let _place = self.places(1).await?;
        let _fetched = self.fleet().supply_for_restore(&record.origin).await?;
        let machine =
            self.host().resume(guard.vm.id, &record.origin, is_its_own, launch(&record, platform)).await?;
        let workspace = Arc::new(Workspace::of(machine, &record.lineage.plan)?);
        let start = async {
            workspace.machine().detach().await?;
            workspace.machine().ready().await?;
            let terms = guard.vm.status().lease.terms;
            guard.vm.status().lease = terms.starting_at(self.clock().now());
            self.save(guard, VmRecord { paused: None, ..record }, Some(Arc::clone(&workspace))).await
        };
        if let Err(error) = start.await {
            workspace.machine().stop().await;
            return Err(error);
        }
        Ok(workspace)
    }

    /// Returns the snapshot that keeps the memory of a stranded VM.
    async fn reboot(
        &self,
        guard: &VmGuard,
        why: Reboot,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Option<SnapshotId>> {
        let reason = match &why {
            Reboot::Asked => String::new(),
            Reboot::Stopped => ": it stopped without being paused".to_owned(),
            Reboot::Stranded(reason) => format!(": {reason}"),
        };
        report.note(format!("booting {} from its disk, so its processes start anew{reason}", guard.vm.id));
        let record = guard.record();
        let salvaged = if record.paused.is_some() { None } else { self.host().salvage(guard.vm.id).await? };
        let disk = salvaged.as_ref().map_or(record.origin.disk, Pin::manifest);
        let VmRecord { origin, lineage, policy, .. } = &record;
        let (origin, _pins) =
            self.images().reboot(origin, disk, &lineage.plan, policy, settings, report).await?;
        let kept = match why {
            Reboot::Stranded(_) => Some(self.publish(guard, None, Instant::now()).await?.id),
            Reboot::Asked | Reboot::Stopped => None,
        };
        if let Some(kept) = kept {
            report.note(format!("its memory is kept as {kept}, for a host that can resume it"));
        }
        // It has booted with the CPU that the settings give.
        let limits = Limits { nested: settings.limits.nested, ..record.limits.clone() };
        // Resuming discards the overlay, so the record must lead to its contents first.
        self.save(guard, VmRecord { origin, limits, paused: Some(self.clock().now()), ..record }, None)
            .await?;
        self.go_on_from(guard, guard.record(), false, settings.platform.clone()).await?;
        Ok(kept)
    }
}

pub(crate) fn launch(record: &VmRecord, platform: Platform) -> Launch {
    Launch {
        platform,
        policy: record.policy.clone(),
        limits: record.limits.clone(),
        flushes: Flushes::Honour,
    }
}
