//! Moving all work off this host.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rewarm_fleet::Claim;
use rewarm_images::Reporter;

use super::Errand;
use crate::api::{Drain, Drained, SessionId, VmId, VmState};
use crate::state::State;
use crate::{Code, Failure};

/// Each holds a copy of its VM's changed memory.
const MOVES_AT_ONCE: usize = 4;
const POLL: Duration = Duration::from_millis(100);

impl State {
    pub(super) async fn drain_host(self: &Arc<Self>, Drain { undo }: Drain) -> Result<Drained, Failure> {
        let member = self.member()?;
        member.is_drained.store(!undo, Ordering::SeqCst);
        self.report_now().await?;
        if undo {
            return Ok(Drained { host: member.fleet.host().to_owned(), ..Drained::default() });
        }
        let deadline = Instant::now() + self.api_rules().drain_timeout;
        let drained = self.move_all(deadline).await?;
        // These cannot move.
        let is_busy = || {
            self.runtime.list().iter().any(|vm| vm.deadline.is_none())
                || member.fleet.units().iter().any(|unit| unit.starts_with("name "))
        };
        while is_busy() {
            if Instant::now() > deadline {
                return Err(Failure::new(
                    Code::Busy,
                    "all else has moved, and a build or a `run` is still in progress",
                ));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(drained)
    }

    /// It tries all, and returns the first failure. Commands in VMs have until `deadline` to end.
    pub(crate) async fn move_all(self: &Arc<Self>, deadline: Instant) -> Result<Drained, Failure> {
        let member = self.member()?;
        let (_alone, fleet) = (member.draining.lock().await, &member.fleet);
        let mut drained = Drained { host: fleet.host().to_owned(), ..Drained::default() };
        // A request that was under way may bring more.
        loop {
            let is_work = |unit: &String| unit.parse::<SessionId>().is_ok() || unit.parse::<VmId>().is_ok();
            let moves: Vec<_> = fleet
                .units()
                .into_iter()
                .filter(is_work)
                .filter_map(|unit| fleet.held(&unit))
                .map(|claim| self.move_one(claim, deadline))
                .collect();
            if moves.is_empty() {
                return Ok(drained);
            }
            let results: Vec<_> =
                futures_util::stream::iter(moves).buffer_unordered(MOVES_AT_ONCE).collect().await;
            for (unit, runs) in results.into_iter().collect::<Result<Vec<_>, _>>()? {
                drained.sessions.extend(unit.parse::<SessionId>());
                if let Some(runs) = runs {
                    if runs { &mut drained.moved } else { &mut drained.paused }.extend(unit.parse::<VmId>());
                }
            }
        }
    }

    /// Returns the unit and, if it had a VM, whether that runs elsewhere now.
    async fn move_one(
        self: &Arc<Self>,
        claim: Claim,
        deadline: Instant,
    ) -> Result<(String, Option<bool>), Failure> {
        let unit = claim.unit().to_owned();
        let vms = || self.runtime.claimed().into_iter().filter(|(_, own)| *own == unit).map(|(vm, _)| vm);
        let alone = unit.parse::<VmId>().ok();
        while alone.is_some() && self.runtime.is_in_use(&unit) && Instant::now() < deadline {
            tokio::time::sleep(POLL).await;
        }
        // All that is left of one that has stopped is its overlay here.
        for vm in
            vms().filter(|vm| vm.state == VmState::Stopped && self.runtime.loss(&vm.id.to_string()).is_none())
        {
            let report = Reporter::new(drop);
            let settings = self.settings(self.options.context.clone(), &report).await?;
            self.runtime.resume(&vm.id.to_string(), false, settings, report).await?;
        }
        let was_running = vms().next().map(|vm| vm.state == VmState::Running);
        claim.set_leaving(true);
        let go_on_here = self.sessions.halt(&claim).await;
        let leave = async {
            for vm in vms() {
                self.runtime.hand_over(&vm.id.to_string()).await.or_else(|error| {
                    match Failure::from(error) {
                        failure if failure.is_unknown() => Ok(()),
                        failure => Err(failure),
                    }
                })?;
            }
            Ok::<_, Failure>(self.member()?.fleet.give_up(&claim).await?)
        };
        if let Err(failure) = leave.await {
            claim.set_leaving(false);
            go_on_here();
            return Err(Failure::new(failure.code, format!("{unit} stays here: {failure}")));
        }
        let Some(id) = alone.filter(|_| was_running == Some(true)) else { return Ok((unit, was_running)) };
        let resumed = self
            .errand(Errand::Resume(id))
            .await
            .inspect_err(|failure| tracing::warn!("{id} stays paused: {failure}"));
        Ok((unit, Some(resumed.is_ok())))
    }
}
