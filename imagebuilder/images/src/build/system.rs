//! Making a base into the recipe's system: the host's files, the tools, the features, the user and the checkout.

use std::sync::Arc;

use rewarm_blockstore::Pin;
use rewarm_conda::Environment;
use rewarm_guest::protocol::{Command, Tool};
use rewarm_machine::{Feed, blocking};
use rewarm_project::RecipeText;
use rewarm_records::BaseDefaults;

use super::Build;
use crate::features::{self, Fetched};
use crate::settings::fit_guest;
use crate::workspace::run_reported;
use crate::{Error, Result};

/// Adds what a small base lacks. Every user of a VM is its owner, so git need not distrust another's checkout.
const COMPLETE_BASE: &str = r#"set -e
[ -d /tmp ] || mkdir -m 1777 /tmp
mkdir -p /etc/ssl/certs /root
[ -e /etc/passwd ] || echo root:x:0:0::/root:/bin/sh >/etc/passwd
[ -e /etc/group ] || echo root:x:0: >/etc/group
for settings in /etc/gitconfig /usr/local/etc/gitconfig; do
    [ ! -d "${settings%/*}" ] || printf '\n[safe]\n\tdirectory = *\n' >>"$settings"
done"#;

/// Makes the checkout's folder `$2` for user `$1`, who is added if that is a name that the base lacks, and may then use
/// `sudo` if the base has that. It needs no more than BusyBox has.
const MAKE_CHECKOUT: &str = r#"set -e
mkdir -p "$2"
if [ "$2" != /workspace ]; then
    [ ! -e /workspace ] || rmdir /workspace 2>/dev/null || mv /workspace /workspace.of-base
    ln -s "$2" /workspace
fi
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

/// What goes on top of a base.
#[derive(Default)]
pub(super) struct Additions {
    tools: Vec<(&'static str, Environment)>,
    features: Vec<Fetched>,
}

impl Build<'_> {
    /// Fetches the recipe's tools. That is quick, so a pin that cannot be met shows before any base is installed.
    pub(super) async fn fetch_tools(&self) -> Result<Additions> {
        let RecipeText { recipe, pins, .. } = &self.project.recipe;
        let mut additions = Additions::default();
        for (&tool, versions) in &recipe.base.tools {
            self.report.step(format!("Getting {} {versions}", tool.name()));
            let channel = self.settings.channel.clone();
            let versions = versions.clone();
            let max_age = self.max_age();
            let report = self.report.clone();
            let fetch = move || {
                channel.environment(tool, &versions, max_age, &|line| {
                    report.output(format!("{line}\n").as_bytes())
                })
            };
            let failed =
                |cause| Error::Tool { tool: tool.name(), cause, pinned_in: pins.get(&tool).cloned() };
            additions.tools.push((tool.name(), blocking(fetch).await.map_err(failed)?));
        }
        Ok(additions)
    }

    pub(super) async fn fetch_features(
        &self,
        additions: &mut Additions,
        defaults: &mut BaseDefaults,
    ) -> Result<()> {
        additions.features =
            features::fetch_all(self.project, (self.host, self.settings), defaults, self.report).await?;
        Ok(())
    }

    /// Boots a base, and leaves it with an empty folder for the checkout.
    pub(super) async fn boot_new(
        &mut self,
        recipe: &RecipeText,
        disk: &Pin,
        defaults: BaseDefaults,
        additions: &Additions,
    ) -> Result<()> {
        self.boot(recipe, disk, defaults).await?;
        let workspace = self.running.as_ref().expect("it has just booted");
        let machine = &workspace.machine;
        let report = self.report;
        let step = "preparing the system";
        let (files, trust) = self.settings.system_files().await?;
        run_reported(machine, step, Command::new(Tool::Unpack.argv()), Some(files), report).await?;
        let script = [COMPLETE_BASE, trust.as_deref().unwrap_or_default()].join("\n");
        match run_reported(machine, step, Command::new(["sh", "-c", &script]), None, report).await {
            Err(Error::Step { status: NOT_FOUND, log_tail, .. }) => {
                let problem = format!("it needs `sh` and the usual tools, such as BusyBox's:\n{log_tail}");
                return Err(Error::Base { name: "the base".to_owned(), problem });
            }
            result => result?,
        }
        fit_guest(machine, &self.policy, report).await?;

        for (name, tool) in additions.tools.clone() {
            report.step(format!("Adding {name} {}", tool.version()));
            let layer: Feed = Box::new(move |output| Ok(tool.write_layer(output)?));
            run_reported(
                machine,
                &format!("adding {name}"),
                Command::new(Tool::Layer.argv()),
                Some(layer),
                report,
            )
            .await?;
        }
        for feature in &additions.features {
            self.clock.spend(report, workspace.install_feature(feature, report)).await?;
        }
        let make_checkout =
            ["sh", "-c", MAKE_CHECKOUT, "sh", workspace.user().unwrap_or("root"), workspace.checkout()];
        run_reported(machine, step, Command::new(make_checkout), None, report).await
    }

    pub(super) async fn check_out(&mut self) -> Result<()> {
        let repository = Arc::clone(&self.project.repository);
        self.report.step(format!("Checking out {:.12}", repository.commit()));
        let files: Feed = Box::new(move |output| Ok(repository.write_checkout(output)?));
        self.workspace().run_tool(Tool::Unpack, files, self.report).await?;
        self.start_docker().await
    }
}
