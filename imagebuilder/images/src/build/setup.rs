//! From a base to a machine that has its checkout and has run `setup`, by a stored disk if there is one.
//!
//! `setup` is first tried without the checkout. If it never looks for a file that the project has, nothing of the
//! project has gone into its result, or can have tampered with it. So other projects with the same base share that.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use rewarm_blockstore::Pin;
use rewarm_guest::protocol::{Command, Stream, Tool};
use rewarm_machine::blocking;
use rewarm_network::Policy;
use rewarm_records::{BaseDefaults, Stage};
use tokio::sync::mpsc;

use super::system::Additions;
use super::{Base, Build, STAGE_VERSION};
use crate::digest::digest_of;
use crate::workspace::run_reported;
use crate::{Reporter, Result, Workspace};

/// A `setup` that looks for more names than this is taken to be searching the checkout.
const MAX_NAMES: usize = 256;

/// What the decoy prints once it is in place, and for a listing or a write.
const IN_PLACE: &str = "";
const OTHER_USE: &str = "/";
/// Looked for last, so that every earlier name has arrived once this has.
const LAST_NAME: &str = ".rewarm-end";

impl Build<'_> {
    /// Returns when `setup` ran.
    pub(super) async fn set_up(&mut self, base: &Base) -> Result<SystemTime> {
        let key = self.setup_key(base);
        let project = self.project;
        let top = self.names_at_top().await?;
        let own = self.catalog.upkeep(self.name)?.setup.filter(|stage| stage.key == key);
        // An earlier build has found that this `setup` reads the checkout.
        let is_private =
            own.as_ref().is_some_and(|stage| stage.commit.is_some()) || !self.may_be_shared(base);
        if let Some(created) = self.reuse_private(own).await? {
            return Ok(created);
        } else if !is_private && let Some((disk, stage)) = self.find_shared(&key, &top) {
            self.report.step("Taking the disk from an earlier build's setup");
            project.permit.inherit(stage.approved.clone());
            return self.go_on_from_shared(&disk, stage).await;
        }

        let mut additions = self.fetch_tools().await?;
        let (disk, mut defaults) = self.base_disk(base).await?;
        self.fetch_features(&mut additions, &mut defaults).await?;
        let created = SystemTime::now();
        self.boot_new(&project.recipe, &disk, defaults.clone(), &additions).await?;
        let recipe = &self.workspace().recipe;
        let has_features = recipe.devcontainer.as_ref().is_some_and(|section| !section.features.is_empty());
        if recipe.build.setup.is_empty() && !has_features {
            self.remember(|record| record.setup = None).await?;
            return self.check_out().await.map(|()| created);
        }
        if !is_private {
            if let Some(looked_for) = self.run_without_checkout(&top).await? {
                let (disk, defaults) = self.shut_down().await?;
                let approved = project.permit.own_use();
                let key = self.shared_key(&key);
                let stage = Stage {
                    key,
                    disk: disk.manifest(),
                    created,
                    commit: None,
                    defaults,
                    approved,
                    looked_for: Some(looked_for),
                };
                return self.go_on_from_shared(&disk, stage).await;
            }
            self.report.step("Starting again, since setup needs the checkout");
            self.start_again(&disk, defaults, &additions).await?;
        }
        self.run_with_checkout(key, created).await.map(|()| created)
    }

    /// Stands for all that goes into `setup` but the checkout.
    fn setup_key(&self, base: &Base) -> String {
        let recipe = &self.project.recipe.recipe;
        let system = (STAGE_VERSION, &base.digest, &recipe.base, &recipe.devcontainer);
        let machine = (recipe.machine.disk, &recipe.machine.user, &recipe.machine.workspace, &recipe.env);
        digest_of(&(system, machine, &recipe.build.setup, &self.project.inputs_digest, self.secrets.digest()))
    }

    /// A shared disk's key has more, since another repository's build may reach other servers with other credentials.
    fn shared_key(&self, key: &str) -> String {
        let policy = Policy { finder: None, ..self.policy.clone() };
        digest_of(&(key, policy, &self.settings.environment, &self.settings.ca_bundle))
    }

    fn may_be_shared(&self, base: &Base) -> bool {
        let recipe = &self.project.recipe.recipe;
        let starts_services = recipe.base.docker
            || recipe.devcontainer.is_some() && recipe.services.iter().any(|service| service.is_ready_made);
        !base.is_of_project() && recipe.inputs().is_empty() && self.secrets.is_empty() && !starts_services
    }

    async fn names_at_top(&self) -> Result<BTreeSet<String>> {
        let repository = Arc::clone(&self.project.repository);
        let tree = blocking(move || repository.tree()).await?;
        Ok(tree.top().iter().cloned().chain([".git".to_owned(), OTHER_USE.to_owned()]).collect())
    }

    /// Boots this image's `own` disk from after `setup`, if it can be used, and returns when that ran.
    async fn reuse_private(&mut self, own: Option<Stage>) -> Result<Option<SystemTime>> {
        let own = own.filter(|stage| self.can_reuse(stage, &stage.key));
        let Some((commit, stage)) = own.and_then(|stage| Some((stage.commit.clone()?, stage))) else {
            return Ok(None);
        };
        let disk = self.host.store().pin(stage.disk).ok();
        let Some((disk, changes)) = disk.zip(self.project.commits_since(commit).await?) else {
            return Ok(None);
        };
        self.report.step("Taking the disk from an earlier build's setup");
        self.project.permit.inherit(stage.approved);
        self.boot(&self.project.recipe, &disk, stage.defaults).await?;
        self.start_docker().await?;
        self.workspace().bring_in(changes, self.report).await?;
        Ok(Some(stage.created))
    }

    fn find_shared(&self, key: &str, top: &BTreeSet<String>) -> Option<(Pin, Stage)> {
        let key = self.shared_key(key);
        let stages = self.catalog.upkeeps().into_iter().filter_map(|(_, record)| record.ok()?.setup);
        stages
            .filter(|stage| self.can_reuse(stage, &key) && self.project.permit.may_share(&stage.approved))
            .filter(|stage| stage.looked_for.as_ref().is_some_and(|names| names.is_disjoint(top)))
            .find_map(|stage| Some((self.host.store().pin(stage.disk).ok()?, stage)))
    }

    async fn go_on_from_shared(&mut self, disk: &Pin, stage: Stage) -> Result<SystemTime> {
        let created = stage.created;
        let defaults = stage.defaults.clone();
        self.remember(|record| record.setup = Some(stage)).await?;
        self.boot(&self.project.recipe, disk, defaults).await?;
        self.check_out().await.map(|()| created)
    }

    /// Returns the names that `setup` looked for, or `None` if it must run again because one is at the project's `top`.
    async fn run_without_checkout(&mut self, top: &BTreeSet<String>) -> Result<Option<BTreeSet<String>>> {
        let workspace = self.running.as_mut().expect("a machine runs");
        workspace.probe_login(self.report).await?;
        let result = self.clock.spend(self.report, watch_setup(workspace, top, self.report)).await;
        if result.as_ref().is_err_and(crate::Error::is_of_recipe) {
            // The failure owes nothing to the checkout, but whoever keeps the VM expects to find it there.
            let uncover = Command::new(["umount", "-l", workspace.checkout()]);
            if run_reported(&workspace.machine, "uncovering the checkout", uncover, None, self.report)
                .await
                .is_ok()
            {
                self.check_out().await?;
            }
        }
        result
    }

    async fn start_again(&mut self, disk: &Pin, defaults: BaseDefaults, additions: &Additions) -> Result<()> {
        self.running = None;
        self.clock = crate::workspace::Clock::new(&self.project.recipe.recipe);
        self.boot_new(&self.project.recipe, disk, defaults, additions).await
    }

    async fn run_with_checkout(&mut self, key: String, created: SystemTime) -> Result<()> {
        self.check_out().await?;
        if self.workspace().recipe.devcontainer.is_some() {
            self.start_ready_made().await?;
        }
        self.run_with_secrets("setup", |build| &build.setup).await?;
        let disk = self.reboot().await?;
        // A later step may yet remove a secret, but this disk is not to be kept with it.
        let has_secret = self.secrets.find_in(self.host, None, disk.manifest()).await?.is_some();
        let stage = Stage {
            key,
            disk: disk.manifest(),
            created,
            commit: Some(self.project.repository.commit().to_owned()),
            defaults: self.workspace().plan.base.clone(),
            approved: self.project.approved(),
            looked_for: None,
        };
        self.remember(move |record| record.setup = (!has_secret).then_some(stage)).await
    }
}

/// Runs `setup` over a decoy, and gives it up as soon as it looks for one of the names at `top`.
async fn watch_setup(
    workspace: &Workspace,
    top: &BTreeSet<String>,
    report: &Reporter,
) -> Result<Option<BTreeSet<String>>> {
    let (sender, mut names) = mpsc::unbounded_channel();
    let mut pending = Vec::new();
    let hear = move |stream, bytes: &[u8]| {
        for &byte in bytes.iter().filter(|_| stream == Stream::Stdout) {
            if byte != 0 {
                pending.push(byte);
            } else {
                _ = sender.send(String::from_utf8_lossy(&std::mem::take(&mut pending)).into_owned());
            }
        }
    };
    let decoy = workspace.machine.run(
        Command::new(Tool::Decoy.argv().into_iter().chain([workspace.checkout()])),
        None,
        hear,
    );

    let watch = async {
        if names.recv().await.as_deref() != Some(IN_PLACE) {
            return Ok(None);
        }
        let steps = async {
            let result = workspace.run_steps("setup", &workspace.recipe.build.setup, report).await;
            workspace.machine.run(workspace.shell(&format!("[ -e {LAST_NAME} ]")), None, |_, _| {}).await?;
            Ok::<_, crate::Error>(result)
        };
        let listen = async {
            let mut looked_for = BTreeSet::new();
            while let Some(name) =
                names.recv().await.filter(|name| !top.contains(name) && looked_for.len() < MAX_NAMES)
            {
                if name == LAST_NAME {
                    return Some(looked_for);
                }
                looked_for.insert(name);
            }
            None
        };
        tokio::pin!(steps, listen);
        let (result, looked_for) = tokio::select! {
            result = &mut steps => (result?, listen.await),
            looked_for = &mut listen => if looked_for.is_some() { (steps.await?, looked_for) } else { return Ok(None) },
        };
        if looked_for.is_some() { result.map(|()| looked_for) } else { Ok(None) }
    };
    tokio::select! {
        result = watch => result,
        // The kernel has no FUSE, or `setup` has ended the decoy.
        ended = decoy => Ok(ended.map(|_| None)?),
    }
}
