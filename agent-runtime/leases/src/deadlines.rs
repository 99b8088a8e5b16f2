//! What happens to VMs by the clock: the end of a lease, letting go of a paused VM, and removing an old one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_records::{Change, Terms};
use rewarm_types::VmId;
use rewarm_types::vm::{VmInfo, VmState};

use crate::pausing::PAUSES_AT_ONCE;
use crate::vm::{Status, Vm, VmGuard};
use crate::{Error, MAX_TTL, Result, Runtime};

/// A full disk should not cost a VM a capture each second.
const PAUSE_RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// How long a paused VM stays on one host of several after its last use, so that a few calls in a row claim it once.
const LINGER: Duration = Duration::from_secs(2);
/// How soon a VM is looked at again when it is due but busy, or a write of its row has failed.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// No timer is longer, since the date may jump and a guest may end without a word.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// Changes that come this close together are seen to at once.
const GATHERING_TIME: Duration = Duration::from_millis(50);

pub(crate) fn check_terms(terms: Terms) -> Result<()> {
    if terms.ttl > MAX_TTL { Err(Error::TtlTooLong) } else { Ok(()) }
}

impl Runtime {
    /// Moves a lease's deadline to `ttl` from now, or to as long from now as it was first leased for. A paused VM stays
    /// paused, and gets `ttl` when it resumes.
    pub async fn renew(self: &Arc<Self>, id: VmId, ttl: Option<Duration>) -> Result<VmInfo> {
        self.with_guard(id, move |runtime, guard| async move {
            let terms = guard.vm.status().lease.terms;
            let terms = Terms { ttl: ttl.unwrap_or(terms.ttl), ..terms };
            check_terms(terms)?;
            let lease = terms.starting_at(runtime.clock().now());
            runtime.records().renew_lease(id, lease).await?;
            guard.vm.status().lease = lease;
            runtime.records().announce(Change::Vms);
            Ok(guard.vm.info())
        })
        .await
    }

    /// Pauses each VM when its terms run out and nobody is using it, and keeps the rows true. It never returns.
    pub async fn keep_deadlines(self: &Arc<Self>) {
        let mut changes = self.records().subscribe();
        loop {
            let vms = self.vms();
            let mut pauses =
                PAUSES_AT_ONCE.saturating_sub(vms.iter().filter(|vm| vm.status().is_pausing).count());
            let waits = vms.into_iter().filter_map(|vm| self.tend(vm, &mut pauses));
            let wait = waits.fold(MAX_WAIT, Duration::min);
            let news = changes.wait_for(|change| matches!(change, Change::Vms | Change::Claim(_)));
            if self.clock().timeout(wait, news).await.is_some() {
                tokio::time::sleep(GATHERING_TIME).await;
            }
        }
    }

    /// Starts what is due for one VM, and at most `pauses` more pauses. Returns when to look at it again.
    fn tend(self: &Arc<Self>, vm: Arc<Vm>, pauses: &mut usize) -> Option<Duration> {
        let runtime = Arc::clone(self);
        if vm.has_moved() {
            tokio::spawn(async move { runtime.discard(vm).await });
            return None;
        }
        let (pause_in, leave_in, is_saved) = {
            let status = vm.status();
            status.claim.as_ref()?;
            (
                self.time_to_pause(&status),
                self.time_to_leave(&status),
                status.saved_as == Some(status.state()),
            )
        };
        let is_due = pause_in == Some(Duration::ZERO);
        let may_leave = leave_in == Some(Duration::ZERO);
        if !is_due && !may_leave && is_saved {
            return pause_in.or(leave_in);
        }
        let Some(guard) = vm.try_guard() else { return Some(BUSY_INTERVAL) };
        let mut status = guard.vm.status();
        if is_due && *pauses > 0 && !status.is_in_use() {
            *pauses -= 1;
            status.is_pausing = true;
            drop(status);
            tokio::spawn(async move { runtime.pause_at_deadline(guard).await });
        } else if may_leave || !is_saved {
            drop(status);
            tokio::spawn(async move {
                if runtime.save_state(&guard).await.is_ok() && may_leave && !guard.vm.is_running() {
                    runtime.drop_here(guard).await;
                }
            });
        }
        Some(BUSY_INTERVAL)
    }

    /// `None` unless the VM runs.
    fn time_to_pause(&self, status: &Status) -> Option<Duration> {
        status.workspace.as_ref()?;
        let now = self.clock().instant();
        let to_deadline = status.lease.deadline.duration_since(self.clock().now()).unwrap_or_default();
        let to_idle =
            status.lease.terms.idle.map_or(Duration::MAX, |idle| idle.saturating_sub(now - status.last_used));
        let to_retry = status.pause_failed.map(|failed| PAUSE_RETRY_INTERVAL.saturating_sub(now - failed));
        Some(to_deadline.min(to_idle).max(to_retry.unwrap_or_default()))
    }

    /// `None` unless another host could go on with the VM as well as this one.
    fn time_to_leave(&self, status: &Status) -> Option<Duration> {
        let is_away = status.state() == VmState::Paused || status.loss.is_some();
        let unasked = self.clock().instant() - status.last_asked.max(status.last_used);
        (is_away && status.claim.as_ref()?.can_move()).then(|| LINGER.saturating_sub(unasked))
    }

    async fn pause_at_deadline(&self, guard: VmGuard) {
        if let Err(error) = self.pause_guarded(&guard).await {
            tracing::warn!("cannot pause {}: {error}", guard.vm.id);
            guard.vm.status().pause_failed = Some(self.clock().instant());
        }
    }

    /// Removes the VMs, on any host, that have been paused since before `time`, and logs each.
    pub async fn remove_paused_before(self: &Arc<Self>, time: SystemTime) -> Result<()> {
        for id in self.records().vms_paused_before(time).await? {
            let removal = self.with_guard(id, move |runtime, guard| async move {
                // It may have been resumed since it was listed.
                let Some(paused) = guard.record().paused.filter(|paused| *paused < time) else {
                    return Ok(None);
                };
                runtime.delete(guard).await.map(|()| Some(paused))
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
}
