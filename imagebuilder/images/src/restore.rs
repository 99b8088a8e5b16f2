//! From a request's target to a workspace that is ready for its first command.

use rewarm_blockstore::{Flushes, ManifestId, Pin};
use rewarm_fleet::Fetch;
use rewarm_machine::{Launch, Snapshot};
use rewarm_network::Policy;
use rewarm_project::Changes;
use rewarm_records::Lineage;
use rewarm_types::image::Target;

use crate::boot::Booter;
use crate::settings::fit_guest;
use crate::workspace::{launch, recipe_of};
use crate::{Error, Images, Plan, Reporter, Result, Settings, Workspace};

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

/// A snapshot that is ready to restore, and what it lacks of the request's target.
pub struct Found {
    /// Its image.
    pub lineage: Lineage,
    /// The machine.
    pub snapshot: Snapshot,
    /// For [`Workspace::sync`].
    pub changes: Option<Changes>,
    /// Whether the machine is to run the project's tests first.
    pub is_for_tests: bool,
    pub(crate) reboots: bool,
    pub(crate) runs_hooks: bool,
    /// The commit of an image that may be built again if this host refuses it.
    pub(crate) rebuild_from: Option<String>,
    /// What keeps a snapshot that is no generation.
    pub(crate) _pins: Vec<Pin>,
}

impl Found {
    pub(crate) fn new(lineage: Lineage, snapshot: Snapshot) -> Self {
        Self {
            lineage,
            snapshot,
            changes: None,
            is_for_tests: false,
            reboots: false,
            runs_hooks: true,
            rebuild_from: None,
            _pins: Vec::new(),
        }
    }

    /// The same disk, to be booted in a machine of this size.
    #[must_use]
    pub fn rebooted(mut self, cpus: u8, memory_bytes: u64) -> Self {
        self.snapshot.machine = rewarm_vmm::Machine { cpus, memory_bytes };
        Self { reboots: true, rebuild_from: None, ..self }
    }

    /// How a machine of it would run.
    pub fn launch(&self, settings: &Settings, flushes: Flushes) -> Result<Launch> {
        let Lineage { source, plan, .. } = &self.lineage;
        Ok(launch(settings, settings.policy_for(source, &recipe_of(plan)?, &plan.approved), flushes))
    }
}

impl Images {
    /// Finds the snapshot for `target`, after a build if that is needed.
    pub async fn find(&self, target: Target, settings: &Settings, report: &Reporter) -> Result<Found> {
        match target {
            Target::Image(image) => self.find_image(image, settings, report).await,
            Target::Repository(request) => {
                let repository = self.open_repository(&request, settings, report).await?;
                // Unboxed, these would be part of every caller's future, and of the stack that moves it.
                let found = Box::pin(self.find_repository(request, repository, settings, report)).await?;
                Box::pin(self.with_update_done(found, settings, report)).await
            }
            Target::Snapshot(id) | Target::Reboot(id) => {
                let record = self.records().snapshot(id).await?;
                let reboots = matches!(target, Target::Reboot(_));
                Ok(Found { reboots, ..Found::new(record.lineage, record.snapshot) })
            }
        }
    }

    /// Restores a private copy of what was `found`, and runs its hooks. It has none of the changes yet.
    ///
    /// An image that this host refuses is built again, from the same commit so that the changes still apply.
    pub async fn start(
        &self,
        found: &Found,
        settings: &Settings,
        flushes: Flushes,
        report: &Reporter,
    ) -> Result<Restored> {
        let reason = match self.start_as_found(found, settings, flushes, report).await {
            Err(Error::Machine(rewarm_machine::Error::Incompatible(reason)))
                if found.rebuild_from.is_some() =>
            {
                reason
            }
            result => return result,
        };
        self.refusals().insert(found.snapshot.state, reason);
        let current = found.lineage.image.name.clone().into();
        let rebuilt = Box::pin(self.find_image(current, settings, report)).await?;
        if found.changes.is_some() && rebuilt.rebuild_from != found.rebuild_from {
            return Err(Error::Moved);
        }
        Box::pin(self.start_as_found(&rebuilt, settings, flushes, report)).await
    }

    async fn start_as_found(
        &self,
        found: &Found,
        settings: &Settings,
        flushes: Flushes,
        report: &Reporter,
    ) -> Result<Restored> {
        let lineage = found.lineage.clone();
        let mut origin = found.snapshot.clone();
        let launch = found.launch(settings, flushes)?;
        let _pins;
        if found.reboots {
            (origin, _pins) =
                self.reboot(&origin, origin.disk, &lineage.plan, &launch.policy, settings, report).await?;
        }
        let _fetched = self.fleet().supply_for_restore(&origin).await?;
        let restored = if found.is_for_tests { origin.for_tests() } else { origin.clone() };
        let machine = self.host.restore(&restored, launch.clone()).await?;
        fit_guest(&machine, &launch.policy, report).await?;
        let workspace = Workspace::of(machine, &lineage.plan)?;
        if found.runs_hooks {
            workspace.run_restore_hooks(report).await?;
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
    ) -> Result<(Snapshot, Vec<Pin>)> {
        report.step("Booting from the disk");
        let _pins = self.fleet().supply(like.parts(), Fetch::Nothing).await?;
        let booter = Booter::new(&self.host, settings, recipe_of(plan)?.base.docker, report).await?;
        let machine = booter.boot(like.machine, disk, like.disk_bytes, policy.clone()).await?;
        machine.set_up().await?;
        let workspace = Workspace::of(machine, plan)?;
        for service in &workspace.recipe.services {
            match workspace.start_service(service, report).await {
                Err(error @ Error::Service { .. }) => report.note(error.to_string()),
                result => result?,
            }
        }
        let stored = workspace.machine.into_snapshot(None).await?;
        Ok((stored.snapshot, stored.pins))
    }
}
