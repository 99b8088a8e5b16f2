//! The machine that a build works in: booting it, restoring it, and starting what the steps need.

use rewarm_blockstore::{Flushes, Pin};
use rewarm_project::RecipeText;
use rewarm_records::BaseDefaults;

use super::Build;
use crate::boot::Booter;
use crate::settings::fit_guest;
use crate::workspace::launch;
use crate::{Error, Generation, Result, Workspace};

impl Build<'_> {
    pub(super) fn workspace(&self) -> &Workspace {
        self.running.as_ref().expect("a machine runs")
    }

    pub(super) async fn boot(
        &mut self,
        recipe: &RecipeText,
        disk: &Pin,
        defaults: BaseDefaults,
    ) -> Result<()> {
        let wanted = &recipe.recipe.machine;
        if wanted.disk < disk.len() {
            return Err(Error::DiskTooSmall { disk_bytes: wanted.disk, base_bytes: disk.len() });
        }
        self.report.step("Booting");
        let booter = Booter::new(self.host, self.settings, recipe.recipe.base.docker, self.report).await?;
        let size = rewarm_vmm::Machine { cpus: wanted.cpus, memory_bytes: wanted.memory };
        let machine = booter.boot(size, disk.manifest(), wanted.disk, self.policy.clone()).await?;
        machine.set_up().await?;
        self.kernel_release = booter.kernel.release;
        self.running = Some(Workspace::of(machine, &self.plan(recipe, defaults))?);
        self.origin = None;
        self.started_services = 0;
        Ok(())
    }

    /// Ends the machine, and returns its disk and what its base brings.
    pub(super) async fn shut_down(&mut self) -> Result<(Pin, BaseDefaults)> {
        for service in self.workspace().recipe.services[..self.started_services].iter().rev() {
            self.workspace().stop_service(service).await?;
        }
        let Workspace { machine, plan, .. } = self.running.take().expect("a machine runs");
        let disk = machine.into_disk().await?;
        self.added_bytes += disk.added_bytes;
        Ok((disk.pin, plan.base))
    }

    /// Goes on with the same disk and a new memory. Returns the disk.
    pub(super) async fn reboot(&mut self) -> Result<Pin> {
        let (disk, defaults) = self.shut_down().await?;
        self.boot(&self.project.recipe, &disk, defaults).await?;
        self.start_docker().await?;
        Ok(disk)
    }

    /// Starts the services that `use` gives, which the recipe's steps may need.
    pub(super) async fn start_ready_made(&mut self) -> Result<()> {
        while let Some(service) =
            self.workspace().recipe.services.get(self.started_services).filter(|next| next.is_ready_made)
        {
            self.workspace().start_service(service, self.report).await?;
            self.started_services += 1;
        }
        Ok(())
    }

    /// It starts before the recipe's steps, which may pull or build images, and after the guest trusts what it should.
    pub(super) async fn start_docker(&mut self) -> Result<()> {
        let workspace = self.workspace();
        fit_guest(&workspace.machine, &self.policy, self.report).await?;
        if workspace.recipe.base.docker {
            workspace.start_service(&workspace.recipe.services[0], self.report).await?;
            self.started_services = 1;
        }
        Ok(())
    }

    /// No hook runs, since this is to become an image and not a copy of one.
    pub(super) async fn restore(&mut self, previous: &Generation) -> Result<()> {
        let launch = launch(self.settings, self.policy.clone(), Flushes::Ignore);
        let _fetched = self.catalog.fleet().supply_for_restore(&previous.snapshot).await?;
        let machine = self.host.restore(&previous.snapshot, launch).await?;
        fit_guest(&machine, &self.policy, self.report).await?;
        let workspace = Workspace::of(machine, &self.plan(&self.project.recipe, previous.plan.base.clone()))?;
        self.origin = Some(previous.snapshot.clone());
        self.started_services = workspace.recipe.services.len();
        self.running = Some(workspace);
        self.kernel_release.clone_from(&previous.kernel);
        Ok(())
    }
}
