//! `rewarm bench agent`: how well models and agents redo a repository's own recent commits.
//!
//! Each commit that changed both source and tests is tried out as a [`Task`]. Every contestant then gets a session at
//! its parent, in a [`WorkingCopy`] that has nothing later, and the commit's tests judge what the session pushed.

mod attempt;
mod copy;
mod git;
mod history;
mod machines;
mod paths;
mod plan;
mod report;
mod task;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail};
use rewarm_api::{Code, Context, Failure, routes};
use rewarm_daemon::failure;
use rewarm_daemon::settings::config::read_config;
use tokio::signal::unix::{SignalKind, signal};

use self::attempt::Terms;
use self::copy::WorkingCopy;
use self::history::{Candidate, History, MAX_COMMITS};
use self::machines::Machines;
use self::plan::Plan;
use self::report::{Report, Skipped, TaskReport, verdict};
use self::task::{Fitness, Task};
use crate::arguments::AgentBench;
use crate::context;
use crate::daemon::Connection;
use crate::output::{Printer, printable};
use crate::progress::say;

/// How many candidates are tried for each task that is wanted. Each costs a build.
const CANDIDATES_PER_TASK: usize = 5;

struct Benchmark<'a> {
    options: &'a AgentBench,
    plan: Plan,
    history: History,
    machines: Machines<'a>,
    /// The repository's name, which its copies keep.
    name: String,
    recipe: Option<PathBuf>,
    scratch: &'a Path,
}

pub(super) async fn measure(connection: &Connection, printer: Printer, options: &AgentBench) -> Result<u8> {
    connection.require_local("`bench agent`")?;
    let request = context::repository(false, &options.repo, options.recipe.as_deref())?
        .ok_or_else(|| context::not_a_repository(&options.repo))?;
    if let Some(recipe) = request.recipe.as_ref().filter(|recipe| !recipe.is_file()) {
        bail!(Failure::new(Code::BadRecipe, format!("there is no recipe at {}", recipe.display())));
    }
    let config = read_config(&connection.data_dir, &connection.context).map_err(failure)?;
    let plan = Plan::settle(options, &config)?;

    // From here on there is something to clean up, so a signal must not end the process at once.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // This starts the daemon, which makes the data directory. Unlike /tmp, that is sure to look the same to both.
    connection.get(&routes::GET_STATUS).await?;
    let scratch = tempfile::Builder::new().prefix("bench-").tempdir_in(connection.data_dir.canonicalize()?);
    let scratch = scratch.context("making a folder in the data directory")?;
    // A copy is another source, so the repository's own limit on the network would not apply to it by itself.
    let context = Context { allow: config.hosts_allowed_for(&request.source), ..connection.context.clone() };
    let benchmark = Benchmark {
        options,
        plan,
        history: History::open(&request.source, scratch.path())?,
        machines: Machines::new(connection, context, options.test_timeout),
        name: request.source.default_name(),
        recipe: request.recipe,
        scratch: scratch.path(),
    };

    let mut report = Report { repository: request.source.to_string(), ..Report::default() };
    let result = tokio::select! {
        result = benchmark.run(&mut report) => result,
        _ = interrupt.recv() => Err(anyhow!("it was interrupted")),
        _ = terminate.recv() => Err(anyhow!("it was terminated")),
        _ = hangup.recv() => Err(anyhow!("its terminal was closed")),
    };
    connection.progress.finish();
    benchmark.machines.clean_up().await;
    match result {
        Err(error) if report.scores.is_empty() && report.skipped.is_empty() => return Err(error),
        // What has been paid for is still worth showing.
        Err(error) => report.stopped = Some(format!("{error:#}")),
        Ok(()) => {}
    }
    printer.print(&report, Report::as_text)?;
    Ok(u8::from(report.stopped.is_some()))
}

impl Benchmark<'_> {
    async fn run(&self, report: &mut Report) -> Result<()> {
        let wanted = usize::from(self.options.count);
        let candidates = self.history.candidates(&self.options.reference, wanted * CANDIDATES_PER_TASK)?;
        if candidates.is_empty() {
            let message =
                format!("none of the last {MAX_COMMITS} commits changed both source files and test files");
            bail!(Failure::new(Code::BadRepository, message));
        }
        for (number, candidate) in candidates.iter().enumerate() {
            say(&format!("Trying {:.8}: {}", candidate.commit, printable(candidate.subject())));
            self.run_candidate(candidate, number, report).await?;
            if report.tasks.len() == wanted {
                return Ok(());
            }
        }
        if report.tasks.is_empty() {
            bail!(
                "no commit makes a task; with --json, each skipped one has the output of its build or its tests"
            );
        }
        say(&format!(
            "only {} of the {} commits that were tried make a task",
            report.tasks.len(),
            candidates.len()
        ));
        Ok(())
    }

    async fn run_candidate(&self, candidate: &Candidate, number: usize, report: &mut Report) -> Result<()> {
        let folder = tempfile::tempdir_in(self.scratch)?;
        let task = Task {
            machines: &self.machines,
            candidate,
            copy: WorkingCopy::new(&self.history, candidate, folder.path(), &self.name)?,
            image: format!("bench-{}-{number}", std::process::id()).parse()?,
            given_recipe: self.recipe.clone(),
            kept_recipe: folder.path().join(".recipe.toml"),
        };
        let commit = candidate.commit.clone();
        let subject = candidate.subject().to_owned();
        let test_arguments = match task.try_out().await? {
            Fitness::Fit(arguments) => arguments,
            Fitness::Unfit { reason, output } => {
                say(&format!("Skipped, since {reason}: {}", output.lines().last().unwrap_or_default()));
                report.skipped.push(Skipped { commit, subject, reason, output });
                return Ok(());
            }
        };
        report.tasks.push(TaskReport {
            commit,
            subject,
            test_arguments: test_arguments.clone(),
            attempts: Vec::new(),
        });
        for contestant in &self.plan.contestants {
            let budget = self.plan.budget_for(contestant, report.cost()).context("the budget is spent")?;
            say(&format!("Task {} of {}, for {contestant}", report.tasks.len(), self.options.count));
            let terms = Terms { contestant, budget, allow: &self.options.allow };
            let attempt = attempt::run(&task, terms, &test_arguments).await?;
            say(&format!("{contestant}: {}", verdict(&attempt)));
            report.add(attempt);
        }
        Ok(())
    }
}
