//! A machine that holds a checkout, and running the recipe's commands in it.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rewarm_blockstore::Flushes;
use rewarm_guest::protocol::{Command, Tool};
use rewarm_machine::{Feed, Launch, Machine};
use rewarm_network::Policy;
use rewarm_project::Recipe;

use crate::settings::fit_guest;
use crate::{Error, Plan, Reporter, Result, Settings};

/// Leads to the checkout in every guest. It is a link if the recipe has the checkout elsewhere.
pub const CHECKOUT: &str = "/workspace";

/// A machine with its image's recipe.
pub struct Workspace {
    pub(crate) machine: Machine,
    pub(crate) recipe: Recipe,
    pub(crate) plan: Plan,
    secrets: Mutex<Vec<(String, String)>>,
    reported_denials: Mutex<HashSet<String>>,
}

impl Workspace {
    /// For a machine of the image that has `plan`.
    pub fn of(machine: Machine, plan: &Plan) -> Result<Self> {
        let recipe = whole_recipe(plan)?;
        Ok(Self {
            machine,
            recipe,
            plan: plan.clone(),
            secrets: Mutex::default(),
            reported_denials: Mutex::default(),
        })
    }

    /// Runs the recipe's hooks for a machine that has just become a copy of another.
    pub async fn run_restore_hooks(&self, report: &Reporter) -> Result<()> {
        within_timeout(&self.recipe, report, self.run_steps("restore", &self.recipe.hooks.restore, report))
            .await
    }

    /// Replaces the machine's network policy, and fits its guest to that.
    pub async fn set_policy(&self, policy: Policy, report: &Reporter) -> Result<()> {
        self.machine.set_policy(policy.clone());
        fit_guest(&self.machine, &policy, report).await
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The recipe that its image was built from.
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// What its image's builds have been allowed.
    pub fn approved(&self) -> &rewarm_records::Approved {
        &self.plan.approved
    }

    /// The file that the recipe came from, or how it was detected.
    pub fn recipe_origin(&self) -> &str {
        &self.plan.origin
    }

    /// Adds these variables to each command and service that this value starts from now on.
    pub fn give_secrets(&self, secrets: Vec<(String, String)>) {
        *self.secrets.lock().unwrap_or_else(PoisonError::into_inner) = secrets;
    }

    /// The names of the variables that it has been given as secrets.
    pub fn secret_names(&self) -> Vec<String> {
        let secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        secrets.iter().map(|(name, _)| name.clone()).collect()
    }

    /// A command in the checkout, with the image's user and environment.
    pub fn command(&self, argv: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Command {
        let base = &self.plan.base.environment;
        let variables =
            self.plan.environment.iter().chain(base).map(|(name, value)| (name.clone(), value.clone()));
        let secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Command {
            env: variables
                .chain(self.recipe.env_over(base))
                .chain(self.plan.base.login.clone())
                .chain(secrets)
                .collect(),
            workdir: Some(self.checkout().to_owned()),
            user: self.user().map(str::to_owned),
            ..Command::new(argv)
        }
    }

    /// Where the checkout really is.
    pub fn checkout(&self) -> &str {
        self.recipe.machine.workspace.as_deref().unwrap_or(CHECKOUT)
    }

    /// Who runs commands, in place of root.
    pub(crate) fn user(&self) -> Option<&str> {
        self.recipe.machine.user.as_deref().or(self.plan.base.user.as_deref())
    }

    /// Tells the user of each connection that the network policy has refused, once.
    pub fn report_denials(&self, report: &Reporter) {
        let mut reported = self.reported_denials.lock().unwrap_or_else(PoisonError::into_inner);
        let denials: HashSet<_> = self.machine.denials().iter().map(ToString::to_string).collect();
        denials.difference(&reported).for_each(|denial| report.note(denial));
        *reported = denials;
    }

    pub(crate) fn shell(&self, script: &str) -> Command {
        self.command(["sh", "-c", script])
    }

    /// Between them they do what any first command does. Unlike the shell, most programs load a locale.
    pub(crate) fn typical_commands(&self) -> [Command; 2] {
        [self.shell("echo"), self.command(["echo"])]
    }

    /// Runs one list of the recipe's commands, such as `update`.
    pub(crate) async fn run_steps(&self, key: &str, scripts: &[String], report: &Reporter) -> Result<()> {
        for script in scripts {
            let title = match script.trim().split_once('\n') {
                Some((first_line, _)) => format!("{first_line} ..."),
                None => script.trim().to_owned(),
            };
            report.step(format!("Running {key}: {title}"));
            let mut command = self.shell(script);
            command.env.insert(0, ("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned()));
            let result =
                run_reported(&self.machine, &format!("{key} step `{title}`"), command, None, report).await;
            self.explained(result, report)?;
        }
        Ok(())
    }

    /// Tells of what the network refused during a step and, if the step failed, of what failed on the network.
    pub(crate) fn explained(&self, result: Result<()>, report: &Reporter) -> Result<()> {
        self.report_denials(report);
        let failures = self.machine.take_network_failures();
        result.inspect_err(|_| failures.into_iter().for_each(|failure| report.note(failure)))
    }

    /// Runs one of the guest init's file tools on the checkout.
    pub(crate) async fn run_tool(&self, tool: Tool, feed: Feed, report: &Reporter) -> Result<()> {
        run_reported(&self.machine, "writing the checkout", self.command(tool.argv()), Some(feed), report)
            .await
    }
}

pub(crate) fn launch(settings: &Settings, policy: Policy, flushes: Flushes) -> Launch {
    Launch { platform: settings.platform.clone(), policy, limits: settings.limits.clone(), flushes }
}

/// Bounds the recipe's commands by its `timeout`.
pub(crate) async fn within_timeout<T>(
    recipe: &Recipe,
    report: &Reporter,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    Clock::new(recipe).spend(report, work).await
}

/// What is left of a recipe's `timeout`.
pub(crate) struct Clock {
    limit: Duration,
    spent: Duration,
}

impl Clock {
    pub(crate) fn new(recipe: &Recipe) -> Self {
        Self { limit: recipe.build.timeout, spent: Duration::ZERO }
    }

    pub(crate) async fn spend<T>(
        &mut self,
        report: &Reporter,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        let result = tokio::time::timeout(self.limit.saturating_sub(self.spent), work).await;
        self.spent += started.elapsed();
        result.map_err(|_| Error::Timeout { limit: self.limit, log_tail: report.tail() })?
    }
}

/// Runs a command that must succeed, with its output going to `report`.
pub(crate) async fn run_reported(
    machine: &Machine,
    step: &str,
    command: Command,
    feed: Option<Feed>,
    report: &Reporter,
) -> Result<()> {
    match machine.run(command, feed, |_, bytes| report.output(bytes)).await? {
        0 => Ok(()),
        status => Err(Error::Step { step: step.to_owned(), status, log_tail: report.tail() }),
    }
}

/// The recipe that a machine was set up by.
pub(crate) fn recipe_of(plan: &Plan) -> Result<Recipe> {
    Ok(Recipe::parse(&plan.recipe, &plan.origin)?)
}

/// That recipe, with what its base and its features add.
pub(crate) fn whole_recipe(plan: &Plan) -> Result<Recipe> {
    Ok(recipe_of(plan)?.with_metadata(&plan.base.metadata)?)
}
