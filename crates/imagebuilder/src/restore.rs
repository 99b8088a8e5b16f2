//! From a request's target to a workspace that is ready for its first command.

use rewarm_blockstore::{Flushes, ManifestId, Pin};
use rewarm_catalog::Lineage;
use rewarm_machine::{Launch, Snapshot, SnapshotId};
use rewarm_network::Policy;
use serde::{Deserialize, Serialize};

use crate::base::Booter;
use crate::images::Found;
use crate::settings::fit_guest;
use crate::workspace::{launch, within_timeout};
use crate::{BuildRequest, Error, Images, Plan, Reference, Reporter, Result, Settings, Workspace};

/// What to restore.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// An image as it was built.
    Image(Reference),
    /// A repository as it is now. Its image is built first if there is none, or if the recipe changed.
    Repository(BuildRequest),
    /// A snapshot of a VM.
    Snapshot(SnapshotId),
    /// The disk of a snapshot, booted afresh. This works wherever the snapshot was taken.
    Reboot(SnapshotId),
}

/// A private copy of a target, and what it takes to go on with it later.
pub struct Restored {
    /// The machine.
    pub workspace: Workspace,
    /// Its image.
    pub lineage: Lineage,
    /// What it was restored from.
    pub origin: Snapshot,
    /// How it runs.
    pub launch: Launch,
}

impl Images {
    /// Restores a private copy of `target`, runs its hooks, and brings it up to date.
    pub async fn restore(
        &self,
        target: Target,
        settings: &Settings,
        flushes: Flushes,
        report: &Reporter,
    ) -> Result<Restored> {
        let reboots = matches!(target, Target::Reboot(_));
        let Found { lineage, snapshot: mut origin, changes } = match target {
            Target::Image(image) => self.find_image(image, settings, report).await?,
            Target::Repository(request) => self.find_repository(request, settings, report).await?,
            Target::Snapshot(id) | Target::Reboot(id) => {
                let record = self.catalog.snapshot(id)?;
                Found { lineage: record.lineage, snapshot: record.snapshot, changes: None }
            }
        };
        let recipe = lineage.plan.parse()?;
        let launch = launch(settings, settings.policy_for(&lineage.source, &recipe), flushes);
        let _pins;
        if reboots {
            (origin, _pins) =
                self.reboot(&origin, origin.disk, &lineage.plan, &launch.policy, settings, report).await?;
        }
        let machine = self.host.restore(&origin, launch.clone()).await?;
        fit_guest(&machine, &launch.policy, report).await?;
        let workspace = Workspace::new(machine, recipe, lineage.plan.clone());
        workspace.run_restore_hooks(report).await?;
        if let Some(changes) = changes {
            within_timeout(&workspace.recipe, report, workspace.sync(changes, report)).await?;
        }
        Ok(Restored { workspace, lineage, origin, launch })
    }

    /// Boots `disk` in a machine of the size of `like`, starts its services, and stores that as a snapshot,
    /// which the pins keep. A service that fails is only reported, since the point is to get at the files.
    pub async fn reboot(
        &self,
        like: &Snapshot,
        disk: ManifestId,
        plan: &Plan,
        policy: &Policy,
        settings: &Settings,
        report: &Reporter,
    ) -> Result<(Snapshot, [Pin; 3])> {
        report.step("Booting from the disk");
        let booter = Booter::new(&self.host, settings, report).await?;
        let machine = booter.boot(like.machine, disk, like.disk_bytes, policy.clone()).await?;
        machine.set_up().await?;
        let workspace = Workspace::of(machine, plan)?;
        for service in &workspace.recipe.services {
            match workspace.start_service(service, report).await {
                Err(error @ Error::Service { .. }) => report.note(error.to_string()),
                result => result?,
            }
        }
        let (snapshot, parts) = workspace.machine.into_snapshot().await?;
        Ok((snapshot, parts.map(|part| part.pin)))
    }
}
