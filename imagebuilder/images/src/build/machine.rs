//! The machine that a build works in: booting it, restoring it, and giving it a checkout.

use std::sync::Arc;

use rewarm_blockstore::{Flushes, Pin};
use rewarm_guest::protocol::{Command, Tool};
use rewarm_project::RecipeText;
use rewarm_records::BaseDefaults;

use super::Build;
use crate::boot::Booter;
use crate::settings::fit_guest;
use crate::workspace::{CHECKOUT, launch, run_reported};
use crate::{Error, Generation, Result, Workspace};

/// Makes the checkout's folder `$2` for user `$1`, who is added if that is a name that the base lacks, and may then use
/// `sudo` if the base has that. It needs no more than BusyBox has.
const MAKE_CHECKOUT: &str = r#"set -e
[ -d /tmp ] || mkdir -m 1777 /tmp
mkdir -p /etc/ssl/certs /root "$2"
[ -e /etc/passwd ] || echo root:x:0:0::/root:/bin/sh >/etc/passwd
[ -e /etc/group ] || echo root:x:0: >/etc/group
case $1 in
*:*) owner=$1 ;;
*[!0-9]*)
    if id -u -- "$1" >/dev/null 2>&1; then :
    elif command -v useradd >/dev/null; then
        useradd --create-home --shell /bin/bash -- "$1"
        [ ! -d /etc/sudoers.d ] || echo "$1 ALL=(ALL) NOPASSWD:ALL" >/etc/sudoers.d/rewarm
    else
        id=1000
        while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
        echo "$1:x:$id:$id::/home/$1:/bin/sh" >>/etc/passwd
        echo "$1:x:$id:" >>/etc/group
        mkdir -p "/home/$1"
        chown $id:$id "/home/$1"
    fi
    owner=$1:$(id -g -- "$1") ;;
*) owner=$1:$(awk -F: -v id="$1" '$3 == id { group = $4 } END { print group == "" ? id : group }' /etc/passwd) ;;
esac
chown -R -- "$owner" "$2""#;

/// The guest init's status for a program that is not there.
const NOT_FOUND: u8 = 127;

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
        self.running = Some(Workspace::new(machine, recipe.recipe.clone(), self.plan(recipe, defaults)));
        (self.origin, self.started_services) = (None, 0);
        Ok(())
    }

    /// Boots a base, and puts the checkout in it.
    pub(super) async fn boot_new(
        &mut self,
        recipe: &RecipeText,
        disk: &Pin,
        defaults: BaseDefaults,
    ) -> Result<()> {
        self.boot(recipe, disk, defaults).await?;
        let workspace = self.workspace();
        let report = self.report;
        let repository = Arc::clone(&self.project.repository);
        report.step(format!("Checking out {:.12}", repository.commit()));
        let machine = &workspace.machine;
        let step = "preparing the system";
        let (files, script) = self.settings.system_files().await?;
        run_reported(machine, step, Command::new(Tool::Unpack.argv()), Some(files), report).await?;
        let script = [MAKE_CHECKOUT, script.as_deref().unwrap_or_default()].join("\n");
        let command = Command::new(["sh", "-c", &script, "sh", workspace.user().unwrap_or("root"), CHECKOUT]);
        match run_reported(machine, step, command, None, report).await {
            Err(Error::Step { status: NOT_FOUND, log_tail, .. }) => {
                let problem = format!("it needs `sh` and the usual tools, such as BusyBox's:\n{log_tail}");
                return Err(Error::Base { name: "the base".to_owned(), problem });
            }
            result => result?,
        }
        workspace
            .run_tool(Tool::Unpack, Box::new(move |output| Ok(repository.write_checkout(output)?)), report)
            .await?;
        self.start_docker().await
    }

    /// Goes on with the same disk and a new memory. Returns the disk.
    pub(super) async fn reboot(&mut self) -> Result<Pin> {
        for service in self.workspace().recipe.services[..self.started_services].iter().rev() {
            self.workspace().stop_service(service).await?;
        }
        let Workspace { machine, plan, .. } = self.running.take().expect("a machine runs");
        let disk = machine.into_disk().await?;
        self.added_bytes += disk.added_bytes;
        self.boot(&self.project.recipe, &disk.pin, plan.base).await?;
        self.start_docker().await?;
        Ok(disk.pin)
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
        let recipe = &self.project.recipe;
        let plan = self.plan(recipe, previous.plan.base.clone());
        self.running = Some(Workspace::new(machine, recipe.recipe.clone(), plan));
        (self.origin, self.started_services) =
            (Some(previous.snapshot.clone()), recipe.recipe.services.len());
        self.kernel_release.clone_from(&previous.kernel);
        Ok(())
    }
}
