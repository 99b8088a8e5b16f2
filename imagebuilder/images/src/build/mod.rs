//! One build: from a base, a stored stage or the previous generation, to a snapshot that has been seen to restore.

mod base;
mod dockerfile;
mod machine;
mod setup;
mod system;
mod trial;
mod updates;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rewarm_blockstore::{Pin, Reads};
use rewarm_fleet::Catalog;
use rewarm_machine::{Host, Snapshot, blocking};
use rewarm_network::Policy;
use rewarm_project::{BuildSection, Changes};
use rewarm_records::{BaseDefaults, Lineage, Stage, Upkeep};
use rewarm_types::Name;

pub(crate) use self::base::Base;
pub(crate) use self::trial::Trial;
pub(crate) use self::updates::Cleaning;
use crate::project::Project;
use crate::secrets::Secrets;
use crate::workspace::Clock;
use crate::{Error, Found, Generation, Images, Kept, Reporter, Result, Settings, Tests, Workspace};

/// Part of the key of each stored stage. Raise it when what a stage holds changes.
const STAGE_VERSION: u32 = 2;

/// Does once what each restored VM would otherwise do for itself. The unpacked files have new inodes, so
/// the first `git status` would hash them all.
const REFRESH_INDEX: &str = "[ ! -e .git ] || git update-index -q --refresh 2>/dev/null";

/// The system's small programs go into the page cache, where they add nothing to the store, since the disk has the
/// same blocks.
const CACHE_PROGRAMS: &str = "find /usr/bin -type f -size -128k -exec cat {} + >/dev/null 2>&1";

pub(crate) struct Build<'a> {
    host: &'a Arc<Host>,
    catalog: &'a Arc<Catalog>,
    name: &'a Name,
    project: &'a Project,
    secrets: &'a Secrets,
    settings: &'a Settings,
    report: &'a Reporter,
    policy: Policy,
    clock: Clock,
    started: Instant,
    cleaning: Cleaning,
    running: Option<Workspace>,
    /// What `running` was restored from, unless it was booted.
    origin: Option<Snapshot>,
    /// How many of its recipe's services run, from the first on.
    started_services: usize,
    kernel_release: String,
    added_bytes: u64,
    /// Whether its stages are kept under `name`, for later builds.
    has_upkeep: bool,
}

/// What a generation takes over from the start of its build.
struct Start<'a> {
    base_digest: &'a str,
    set_up: SystemTime,
    previous: Option<&'a Snapshot>,
}

/// A generation that has no number yet. The pins keep it until it is published.
pub(crate) type Made = (Generation, Vec<Pin>);

impl<'a> Build<'a> {
    pub(crate) fn new(
        Images { host, catalog, .. }: &'a Images,
        name: &'a Name,
        (project, secrets): (&'a Project, &'a Secrets),
        settings: &'a Settings,
        report: &'a Reporter,
    ) -> Self {
        Self {
            host,
            catalog,
            name,
            project,
            secrets,
            settings,
            report,
            policy: Policy {
                finder: project.permit.finder(),
                ..settings.policy_for(&project.source, &project.recipe.recipe, &project.approved())
            },
            clock: Clock::new(&project.recipe.recipe),
            started: Instant::now(),
            cleaning: Cleaning::No { last: None },
            running: None,
            origin: None,
            started_services: 0,
            kernel_release: String::new(),
            added_bytes: 0,
            has_upkeep: true,
        }
    }

    /// For a build whose `name` is no image's.
    pub(crate) fn without_upkeep(self) -> Self {
        Self { has_upkeep: false, ..self }
    }

    /// Unless it is clean, it starts after `setup` if a recent build did the same up to there.
    pub(crate) async fn on_base(&mut self, base: &Base, cleaning: Cleaning) -> Result<Made> {
        self.cleaning = cleaning;
        self.update_kernel().await;
        let mut set_up = self.set_up(base).await?;
        // Otherwise an image whose inputs change every day would never be due, and never get Debian's updates.
        if let Cleaning::No { last: Some(last) } = cleaning {
            set_up = set_up.min(last);
        }
        self.finish(Start { base_digest: &base.digest_with_kernel(), set_up, previous: None }).await
    }

    /// `changes` are from `previous`, which has the same recipe and base.
    pub(crate) async fn on_generation(&mut self, previous: &Generation, changes: Changes) -> Result<Made> {
        self.report.step(format!("Restoring {}@{}", self.name, previous.number));
        self.restore(previous).await?;
        self.workspace().bring_in(changes, self.report).await?;
        let Generation { base_digest, set_up, snapshot, .. } = previous;
        self.finish(Start { base_digest, set_up: *set_up, previous: Some(snapshot) }).await
    }

    /// Adds the machine that `error` happened in, if a recipe's command failed there.
    pub(crate) async fn keep(mut self, error: Error) -> Error {
        let Some(Workspace { machine, plan, .. }) = self.running.take().filter(|_| error.is_of_recipe())
        else {
            return error;
        };
        self.report.step("Keeping the VM");
        match machine.into_snapshot(self.origin.as_ref()).await {
            Ok(stored) => {
                let lineage =
                    Lineage { image: self.name.clone().into(), source: self.project.source.clone(), plan };
                let found = Found { runs_hooks: false, ..Found::new(lineage, stored.snapshot) };
                Error::Kept(Box::new(Kept { cause: error, found, pins: stored.pins }))
            }
            Err(cause) => {
                self.report.note(format!("the VM could not be kept: {cause}"));
                error
            }
        }
    }

    fn can_reuse(&self, stage: &Stage, key: &str) -> bool {
        !self.cleaning.is_clean()
            && stage.key == key
            && !self.settings.rules.is_due_for_cleaning(stage.created)
    }

    async fn remember(&self, change: impl FnOnce(&mut Upkeep) + Send + 'static) -> Result<()> {
        if self.has_upkeep {
            self.catalog.change_upkeep(self.name, change).await?;
        }
        Ok(())
    }

    /// Runs the steps under `key`, as the user's shell would.
    async fn run_with_secrets(&mut self, key: &str, steps: fn(&BuildSection) -> &Vec<String>) -> Result<()> {
        let workspace = self.running.as_mut().expect("a machine runs");
        if steps(&workspace.recipe.build).is_empty() {
            return Ok(());
        }
        workspace.probe_login(self.report).await?;
        workspace.give_secrets(self.secrets.variables().collect());
        let result = self
            .clock
            .spend(self.report, workspace.run_steps(key, steps(&workspace.recipe.build), self.report))
            .await;
        workspace.give_secrets(Vec::new());
        result
    }

    /// Everything from `update` on.
    async fn finish(&mut self, start: Start<'_>) -> Result<Made> {
        self.start_ready_made().await?;
        self.run_with_secrets("update", |build| &build.update).await?;
        if !self.secrets.is_empty() && !self.workspace().recipe.build.update.is_empty() {
            // Freed pages keep their content, so only a memory that never held a secret is sure to be without it.
            self.reboot().await?;
        }
        self.running.as_mut().expect("a machine runs").probe_login(self.report).await?;
        let tests = self.tests().await;
        let reads = self.start_and_warm(tests.as_ref()).await?;

        let workspace = self.running.take().expect("a machine runs");
        let typical_commands = workspace.typical_commands();
        let plan = crate::Plan { approved: self.project.approved(), ..workspace.plan };
        let mut stored = workspace.machine.into_snapshot(self.origin.as_ref()).await?;
        let Snapshot { disk, memory, .. } = stored.snapshot.clone();
        let earlier = start.previous.map(|each| each.disk);
        self.secrets.refuse_in(self.host, earlier, disk, "the image's disk").await?;
        self.secrets.refuse_in(self.host, None, memory, "the image's memory").await?;
        let Self { host, settings, report, .. } = *self;
        let trial = Trial { host, settings, policy: &self.policy, plan: &plan, report };
        trial.run(&mut stored, &typical_commands, reads).await?;
        if let Some(tests) = &tests {
            trial.rehearse(&mut stored, tests).await;
        }

        let Project { repository, reference, recipe_file, inputs_digest, .. } = self.project;
        let reading = Arc::clone(repository);
        let git = blocking(move || reading.git_state()).await?;
        let generation = Generation {
            number: 0,
            git_digest: git.map(|state| state.digest()).unwrap_or_default(),
            created: SystemTime::now(),
            commit: repository.commit().to_owned(),
            reference: reference.clone(),
            branch: repository.branch().map(str::to_owned),
            recipe_file: recipe_file.clone(),
            plan,
            base_digest: start.base_digest.to_owned(),
            set_up: start.set_up,
            is_incremental: start.previous.is_some(),
            inputs_digest: inputs_digest.clone(),
            kernel: self.kernel_release.clone(),
            snapshot: stored.snapshot,
            added_bytes: self.added_bytes + stored.added_bytes,
            build_ms: self.started.elapsed().as_millis().try_into().unwrap_or(u64::MAX),
        };
        Ok((generation, stored.pins))
    }

    /// A project whose files say nothing clear of its tests still builds, and `rewarm test` says why.
    async fn tests(&self) -> Option<Tests> {
        match Tests::of_recipe(&self.workspace().recipe) {
            None => Tests::of_repository(Arc::clone(&self.project.repository)).await.ok().flatten(),
            named => named,
        }
    }

    /// Returns what the `warm` commands read from the disk.
    async fn start_and_warm(&mut self, tests: Option<&Tests>) -> Result<Reads> {
        let workspace = self.running.as_ref().expect("a machine runs");
        let report = self.report;
        let build = &workspace.recipe.build;
        let is_booted = self.origin.is_none();
        let (running, others) = workspace.recipe.services.split_at(self.started_services);
        let steps = async {
            workspace.restart_services(running, report).await?;
            for service in others {
                workspace.start_service(service, report).await?;
            }
            workspace.run_steps("migrate", &build.migrate, report).await?;
            let none = workspace.machine.add_reads(Reads::default()).await?;
            workspace.run_steps("warm", &build.warm, report).await?;
            workspace.prepare_runner(tests, report).await?;
            let reads = workspace.machine.add_reads(none).await?;
            report.step("Storing the snapshot");
            // Its status is ignored: a recipe may have changed the checkout in any way.
            let script = [REFRESH_INDEX, if is_booted { CACHE_PROGRAMS } else { "" }].join("\n");
            workspace.machine.run(workspace.shell(&script), None, |_, bytes| report.output(bytes)).await?;
            Ok(reads)
        };
        self.clock.spend(report, steps).await
    }

    fn plan(&self, recipe: &rewarm_project::RecipeText, base: BaseDefaults) -> crate::Plan {
        let environment = self.settings.guest_environment();
        crate::Plan {
            recipe: recipe.text.clone(),
            origin: recipe.origin.clone(),
            environment,
            base,
            approved: self.project.approved(),
        }
    }
}
