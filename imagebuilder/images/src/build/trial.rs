//! Restoring a new snapshot before anyone else does. That also fills `cache/`, so the first real restore is as quick
//! as any.

use std::sync::Arc;
use std::time::Duration;

use rewarm_blockstore::{Flushes, Pin, Reads};
use rewarm_guest::protocol::Command;
use rewarm_machine::{Host, Stored, blocking};
use rewarm_network::Policy;

use crate::workspace::{launch, recipe_of, run_reported, within_timeout};
use crate::{Error, Plan, Reporter, Result, Settings, Tests, Workspace};

/// Every build waits this long for slow tests. Beside tests that take longer, their first faults matter little.
const REHEARSAL_LIMIT: Duration = Duration::from_secs(10);

/// How to restore a new snapshot.
pub(crate) struct Trial<'a> {
    pub(crate) host: &'a Arc<Host>,
    pub(crate) settings: &'a Settings,
    pub(crate) policy: &'a Policy,
    pub(crate) plan: &'a Plan,
    pub(crate) report: &'a Reporter,
}

impl Trial<'_> {
    /// Notes in the snapshot what a restore touches first: of its memory, and of its disk beyond `reads`.
    pub(crate) async fn run(
        &self,
        Stored { snapshot, pins, .. }: &mut Stored,
        typical_commands: &[Command],
        reads: Reads,
    ) -> Result<()> {
        let Self { host, settings, policy, plan, report } = *self;
        report.step("Restoring it, as a trial");
        let tried = async {
            pins.extend(host.record_working_set(snapshot, typical_commands, &settings.limits).await?);
            let machine = host.restore(snapshot, launch(settings, policy.clone(), Flushes::Ignore)).await?;
            let reads = machine.add_reads(reads).await?;
            let workspace = Workspace::of(machine, plan)?;
            run_reported(&workspace.machine, "the first command", workspace.shell("true"), None, report)
                .await?;
            workspace.run_restore_hooks(report).await?;
            for service in &workspace.recipe.services {
                workspace.wait_until_ready(service).await?;
            }
            let host = Arc::clone(host);
            let reads = workspace.machine.add_reads(reads).await?;
            let reads = blocking(move || host.store().ingest_bytes(&reads.encode())).await?;
            snapshot.reads = Some(reads.manifest);
            pins.push(reads.pin);
            Ok(())
        };
        if let Err(error) = within_timeout(&recipe_of(plan)?, report, tried).await {
            snapshot.evict(host.store(), None)?;
            return Err(Error::Trial(Box::new(error)));
        }
        Ok(())
    }

    /// Notes in the snapshot what the start of its `tests` touches, on an engine that can map that ahead. The tests run
    /// in a copy with no network, which is thrown away. If they bring it down, later ones only start more slowly.
    pub(crate) async fn rehearse(&self, Stored { snapshot, pins, .. }: &mut Stored, tests: &Tests) {
        let record = async {
            let Some(machine) = self.host.start_recording(snapshot, &self.settings.limits).await? else {
                return Ok(None);
            };
            self.report.step("Noting what its tests touch");
            let workspace = Workspace::of(machine, self.plan)?;
            workspace.rehearse(tests, REHEARSAL_LIMIT).await?;
            Ok::<_, Error>(workspace.machine.store_tests_working_set().await?)
        };
        match record.await {
            Ok(recorded) => {
                snapshot.tests_working_set = recorded.as_ref().map(Pin::manifest);
                pins.extend(recorded);
            }
            Err(error) => self.report.note(format!("cannot note what the tests touch: {error}")),
        }
    }
}
