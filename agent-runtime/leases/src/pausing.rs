//! Pausing a VM into the store, and getting it to run again.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use rewarm_blockstore::{Flushes, Pin};
use rewarm_images::{Reporter, Settings, Workspace};
use rewarm_machine::{Capture, Launch, Snapshot, SnapshotId, Stored};
use rewarm_records::VmRecord;
use rewarm_vmm::{Limits, Platform};

use crate::vm::{Status, Turn, Vm};
use crate::{Error, Loss, Result, Runtime, VmInfo, unix_ms};

/// Each pause holds a copy of its VM's changed memory, and hashes on every core.
const PAUSES_AT_ONCE: usize = 4;
/// A full disk should not cost a VM a capture each second.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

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
    pub async fn pause(self: &Arc<Self>, id: &str) -> Result<VmInfo> {
        self.in_turn(id, |runtime, turn| async move { runtime.put_away(&turn).await.map(|_| turn.vm.info()) })
            .await
    }

    /// Pauses every leased VM that runs. It tries them all, and returns the first failure.
    pub async fn pause_all(self: &Arc<Self>) -> Result<()> {
        self.discard_warm(usize::MAX, |_| true);
        let running = self.vms().into_iter().filter(|vm| vm.is_leased && vm.is_running());
        let pauses: Vec<_> = running.map(|vm| async move { self.pause(&vm.id.to_string()).await }).collect();
        let results: Vec<_> =
            futures_util::stream::iter(pauses).buffer_unordered(PAUSES_AT_ONCE).collect().await;
        results.into_iter().try_for_each(|result| match result {
            Ok(_) | Err(Error::Unknown(_) | Error::Stopped(_) | Error::Lost(_)) => Ok(()),
            Err(error) => Err(error),
        })
    }

    /// Starts pausing the VMs that nobody is using and whose terms have run out. Call it every so often.
    pub fn enforce_leases(self: &Arc<Self>) {
        self.tend_claims();
        let vms = self.vms();
        let mut room = PAUSES_AT_ONCE.saturating_sub(vms.iter().filter(|vm| vm.status().is_pausing).count());
        for turn in vms.into_iter().filter(|vm| vm.is_leased).filter_map(|vm| vm.try_turn()) {
            let (mut status, runtime) = (turn.vm.status(), Arc::clone(self));
            if room > 0 && is_due(&status) {
                (room, status.is_pausing) = (room - 1, true);
                drop(status);
                tokio::spawn(async move {
                    if let Err(error) = runtime.put_away(&turn).await {
                        tracing::warn!("cannot pause {}: {error}", turn.vm.id);
                        turn.vm.status().pause_failed = Some(Instant::now());
                    }
                });
            }
        }
    }

    /// Removes the VMs, on any host, that have been paused since before `time`, and logs each.
    pub async fn remove_paused_before(self: &Arc<Self>, time: SystemTime) -> Result<()> {
        let paused_then = move |vm: &Vm| vm.status().record.paused.filter(|paused| *paused < time);
        let ids = match self.fleet() {
            Some(fleet) => fleet.vms_paused_before(unix_ms(time)).await?,
            None => {
                self.vms().iter().filter(|vm| paused_then(vm).is_some()).map(|vm| vm.id.to_string()).collect()
            }
        };
        for id in ids {
            let removal = self.in_turn(&id, move |runtime, turn| async move {
                // It may have been resumed since it was listed.
                let Some(paused) = paused_then(&turn.vm) else { return Ok(None) };
                runtime.delete(turn).await.map(|()| Some(paused))
            });
            match removal.await {
                Ok(Some(paused)) => {
                    let paused = humantime::format_rfc3339_seconds(paused);
                    tracing::info!("removed {id}: it was paused at {paused}, longer ago than `keep_paused`");
                }
                Ok(None) | Err(Error::Unknown(_)) => {}
                Err(error) => tracing::warn!("cannot remove {id}, which is past `keep_paused`: {error}"),
            }
        }
        Ok(())
    }

    /// Gets a VM to run. One that has stopped, or that `reboots`, or whose memory cannot go on with `settings`,
    /// is booted from its disk. In the last case the memory is kept as a snapshot.
    pub async fn resume(
        self: &Arc<Self>,
        id: &str,
        reboots: bool,
        settings: Settings,
        report: Reporter,
    ) -> Result<Resumed> {
        self.take(id, true).await?;
        self.in_turn(id, move |runtime, turn| async move {
            let loss = turn.vm.status().loss;
            if let Some(Loss { uploaded }) = loss {
                let time =
                    uploaded.map(|time| format!("its upload at {}", humantime::format_rfc3339_seconds(time)));
                let since = time.unwrap_or_else(|| "its start".to_owned());
                report.note(format!("the host of {} was lost, and with it all since {since}", turn.vm.id));
            }
            let reboot = match turn.workspace() {
                // Pausing it stores all that it has written.
                Ok(Some(_)) if reboots => runtime.put_away(&turn).await.map(|_| Some(Reboot::Asked))?,
                Ok(Some(_)) => None,
                Ok(None) | Err(Error::Lost(_)) if reboots => Some(Reboot::Asked),
                Ok(None) | Err(Error::Lost(_)) => {
                    match runtime.resume_memory(&turn, &settings, &report).await {
                        Err(Error::Stranded(_, reason)) => Some(Reboot::Stranded(reason)),
                        result => result.map(|()| None)?,
                    }
                }
                Err(Error::Stopped(_)) => Some(Reboot::Stopped),
                Err(error) => return Err(error),
            };
            let kept = match reboot {
                Some(why) => runtime.reboot(&turn, why, &settings, &report).await?,
                None => None,
            };
            Ok(Resumed { vm: turn.vm.info(), kept })
        })
        .await
    }

    async fn resume_memory(&self, turn: &Turn, settings: &Settings, report: &Reporter) -> Result<()> {
        if let Some(reason) = turn.record().origin.obstacle(&settings.platform) {
            return Err(Error::Stranded(turn.vm.id, reason));
        }
        if turn.vm.status().loss.is_none() {
            return self.running(turn).await.map(drop);
        }
        // Its lost self has gone on from the same memory, so it is told that it is a new machine.
        let resumed = self.go_on_from(turn, turn.record(), false, settings.platform.clone()).await;
        Ok(resumed.map_err(|error| error.stranding(turn.vm.id))?.run_restore_hooks(report).await?)
    }

    /// Pauses a VM. Returns nothing if it was paused already.
    pub(crate) async fn put_away(&self, turn: &Turn) -> Result<Option<(Capture, Stored)>> {
        turn.vm.status().is_pausing = true;
        let pause = async {
            let Some(workspace) = turn.workspace()? else { return Ok(None) };
            let (machine, record) = (workspace.machine(), turn.record());
            let store = async {
                let capture = machine.capture_last(&record.origin).await?;
                let stored = machine.store(&capture).await?;
                let origin = stored.snapshot.clone();
                turn.save(VmRecord { origin, paused: Some(SystemTime::now()), ..record.clone() }, None)
                    .await?;
                Ok(Some((capture, stored)))
            };
            let stored = store.await;
            if stored.is_ok() {
                machine.retire().await;
                self.clear(turn.vm.id).await;
            } else if let Err(error) = machine.resume().await {
                tracing::warn!("cannot let {} run on: {error}", turn.vm.id);
            }
            stored
        };
        let result = pause.await;
        turn.vm.status().is_pausing = false;
        result
    }

    /// The VM's workspace, after resuming it if it is paused.
    pub(crate) async fn running(&self, turn: &Turn) -> Result<Arc<Workspace>> {
        if let Some(workspace) = turn.workspace()? {
            return Ok(workspace);
        }
        let record = turn.record();
        let platform =
            self.platform_for(&record.origin).await?.map_err(|why| Error::Stranded(turn.vm.id, why))?;
        self.go_on_from(turn, record, true, platform).await.map_err(|error| error.stranding(turn.vm.id))
    }

    /// The engine that `snapshot` was taken on, or why it cannot go on with that here.
    pub(crate) async fn platform_for(&self, snapshot: &Snapshot) -> Result<Result<Platform, String>> {
        match self.host().select(snapshot.platform.engine().into()).await {
            Ok(selection) => Ok(snapshot.obstacle(&selection.platform).map_or(Ok(selection.platform), Err)),
            Err(rewarm_machine::Error::Vm(error)) => Ok(Err(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    /// Starts a paused VM from the origin in `record`. If that fails, it stays as it was.
    pub(crate) async fn go_on_from(
        &self,
        turn: &Turn,
        record: VmRecord,
        is_its_own: bool,
        platform: Platform,
    ) -> Result<Arc<Workspace>> {
        if turn.vm.status().claim.as_ref().is_some_and(rewarm_fleet::Claim::is_leaving) {
            return Err(rewarm_fleet::Error::Leaving(turn.vm.id.to_string()).into());
        }
        let _place = self.places(1).await?;
        let machine =
            self.host().resume(turn.vm.id, &record.origin, is_its_own, launch(&record, platform)).await?;
        let workspace = Arc::new(Workspace::of(machine, &record.lineage.plan)?);
        let start = async {
            workspace.machine().detach().await?;
            workspace.machine().ready().await?;
            let lease = turn.vm.status().lease.terms.starting_now();
            self.database().save_lease(turn.vm.id, lease, false).await?;
            turn.vm.status().lease = lease;
            turn.save(VmRecord { paused: None, ..record }, Some(Arc::clone(&workspace))).await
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
        turn: &Turn,
        why: Reboot,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<Option<SnapshotId>> {
        let reason = match &why {
            Reboot::Asked => String::new(),
            Reboot::Stopped => ": it stopped without being paused".to_owned(),
            Reboot::Stranded(reason) => format!(": {reason}"),
        };
        report.note(format!("booting {} from its disk, so its processes start anew{reason}", turn.vm.id));
        let record = turn.record();
        let salvaged = if record.paused.is_some() { None } else { self.host().salvage(turn.vm.id).await? };
        let disk = salvaged.as_ref().map_or(record.origin.disk, Pin::manifest);
        let VmRecord { origin, lineage, policy, .. } = &record;
        let (origin, _pins) =
            self.images().reboot(origin, disk, &lineage.plan, policy, settings, report).await?;
        let kept = match why {
            Reboot::Stranded(_) => Some(self.publish(turn, None, Instant::now()).await?.id),
            Reboot::Asked | Reboot::Stopped => None,
        };
        if let Some(kept) = kept {
            report.note(format!("its memory is kept as {kept}, for a host that can resume it"));
        }
        // It has booted with the CPU that the settings give.
        let limits = Limits { nested: settings.limits.nested, ..record.limits.clone() };
        // Resuming discards the overlay, so the record must lead to its contents first.
        turn.save(VmRecord { origin, limits, paused: Some(SystemTime::now()), ..record }, None).await?;
        self.go_on_from(turn, turn.record(), false, settings.platform.clone()).await?;
        Ok(kept)
    }
}

fn is_due(Status { lease, warm, last_used, workspace, pause_failed, .. }: &Status) -> bool {
    (lease.deadline <= SystemTime::now() || lease.terms.idle.is_some_and(|idle| last_used.elapsed() >= idle))
        && warm.is_none()
        && pause_failed.is_none_or(|time| time.elapsed() > RETRY_INTERVAL)
        && workspace.as_ref().is_some_and(|workspace| Arc::strong_count(workspace) == 1)
}

pub(crate) fn launch(record: &VmRecord, platform: Platform) -> Launch {
    Launch {
        platform,
        policy: record.policy.clone(),
        limits: record.limits.clone(),
        flushes: Flushes::Honour,
    }
}
