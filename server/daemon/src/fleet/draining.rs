//! Moving all work off this host.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rewarm_api::{Code, Drain, Drained, VmState};
use rewarm_fleet::Claim;
use rewarm_images::Reporter;
use rewarm_records::{Change, Unit};

use super::PeerTask;
use crate::state::State;
use crate::{Error, Result};

/// Each holds a copy of its VM's changed memory.
const MOVES_AT_ONCE: usize = 4;
const POLL: Duration = Duration::from_millis(100);

impl State {
    pub(super) async fn drain_host(self: &Arc<Self>, Drain { undo }: Drain) -> Result<Drained> {
        let peering = self.peering()?;
        peering.is_drained.store(!undo, Ordering::SeqCst);
        self.records.announce(Change::Hosts);
        self.report_now().await?;
        if undo {
            return Ok(Drained::nothing(peering.membership.host()));
        }
        let deadline = Instant::now() + self.api_rules().drain_timeout;
        let drained = self.move_all(deadline).await?;
        // A `run` and a build cannot move.
        let is_busy = || {
            self.runtime.list_here().iter().any(|vm| vm.deadline.is_none())
                || peering.membership.units().iter().any(|unit| matches!(unit, Unit::Name(_)))
        };
        while is_busy() {
            if Instant::now() > deadline {
                return Err(Error::new(
                    Code::Busy,
                    "all else has moved, and a build or a `run` is still in progress",
                ));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(drained)
    }

    /// Moves all work to other hosts, and returns the first failure once it has tried all. Commands in VMs have until
    /// `deadline` to end.
    pub(crate) async fn move_all(self: &Arc<Self>, deadline: Instant) -> Result<Drained> {
        let peering = self.peering()?;
        let _alone = peering.draining.lock().await;
        let mut drained = Drained::nothing(peering.membership.host());
        // A request that was under way may bring more.
        loop {
            let moves: Vec<_> = (peering.membership.units().into_iter())
                .filter(|unit| matches!(unit, Unit::Session(_) | Unit::Vm(_)))
                .filter_map(|unit| self.runtime.fleet().held(&unit))
                .map(|claim| self.move_one(claim, deadline))
                .collect();
            if moves.is_empty() {
                return Ok(drained);
            }
            let results: Vec<_> =
                futures_util::stream::iter(moves).buffer_unordered(MOVES_AT_ONCE).collect().await;
            for (unit, runs) in results.into_iter().collect::<Result<Vec<_>, _>>()? {
                match (unit, runs) {
                    (Unit::Session(id), _) => drained.sessions.push(id),
                    (Unit::Vm(id), Some(true)) => drained.moved.push(id),
                    (Unit::Vm(id), Some(false)) => drained.paused.push(id),
                    _ => {}
                }
            }
        }
    }

    /// Returns the unit and, if it had a VM, whether that runs elsewhere now.
    async fn move_one(self: &Arc<Self>, claim: Claim, deadline: Instant) -> Result<(Unit, Option<bool>)> {
        let unit = claim.unit().clone();
        let vms = || self.runtime.claimed().into_iter().filter(|(_, own)| *own == unit).map(|(vm, _)| vm);
        let alone = if let Unit::Vm(id) = unit { Some(id) } else { None };
        while alone.is_some_and(|id| self.runtime.is_in_use(id)) && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
        }
        // All that is left of one that has stopped is its overlay here.
        for vm in vms().filter(|vm| vm.state == VmState::Stopped && self.runtime.loss(vm.id).is_none()) {
            let report = Reporter::new(drop);
            let settings = self.settings(self.options.context.clone(), &report).await?;
            self.runtime.resume(vm.id, false, settings, report).await?;
        }
        let was_running = vms().next().map(|vm| vm.state == VmState::Running);
        claim.set_leaving(true);
        let go_on_here = self.sessions.halt(&claim).await;
        let leave = async {
            for vm in vms() {
                self.runtime.hand_over(vm.id).await.or_else(|error| match Error::from(error) {
                    failure if failure.is_unknown() => Ok(()),
                    failure => Err(failure),
                })?;
            }
            Ok::<_, Error>(self.peering()?.membership.give_up(&claim).await?)
        };
        if let Err(failure) = leave.await {
            claim.set_leaving(false);
            go_on_here();
            return Err(Error::new(failure.code, format!("{unit} stays here: {failure}")));
        }
        let Some(id) = alone.filter(|_| was_running == Some(true)) else { return Ok((unit, was_running)) };
        let resumed = self
            .perform(PeerTask::Resume(id))
            .await
            .inspect_err(|failure| tracing::warn!("{id} stays paused: {failure}"));
        Ok((unit, Some(resumed.is_ok())))
    }
}
