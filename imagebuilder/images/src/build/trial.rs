//! Restoring a new snapshot before anyone else does. That also fills `cache/`, so the first real restore is as quick
//! as any.

use std::sync::Arc;

use rewarm_blockstore::{Flushes, Reads};
use rewarm_guest::protocol::Command;
use rewarm_machine::{Host, Stored, blocking};
use rewarm_network::Policy;

use crate::workspace::{launch, recipe_of, run_reported, within_timeout};
use crate::{Error, Plan, Reporter, Result, Settings, Workspace};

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
        typical_command: &Command,
        reads: Reads,
    ) -> Result<()> {
        let Self { host, settings, policy, plan, report } = *self;
        report.step("Restoring it, as a trial");
        let tried = async {
            pins.extend(host.record_working_set(snapshot, typical_command, &settings.limits).await?);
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
}
