//! What the model is told of where it is, so that it need not spend its first steps finding out.

use std::fmt::Write;

use rewarm_project::{Recipe, Repository, System};
use rewarm_records::Generation;

use super::{Vm, Work};
use crate::Result;
use crate::knowledge::Lesson;
use crate::redact::abridged;

/// The subject of the lesson about the recipe.
pub(crate) const MACHINE: &str = "machine";
/// The subject of the lesson that the VM has a browser.
pub(crate) const BROWSER: &str = "browser";
/// Prints the path of the guest's browser, or fails.
pub(crate) const FIND_BROWSER: &str =
    "command -v chromium || command -v chromium-headless-shell || command -v google-chrome";

const MAX_MACHINE_BYTES: usize = 8 << 10;

impl Work {
    /// The generation that the session has started from or, as far as can be told at once, will.
    fn generation(&self) -> Option<Generation> {
        let images = self.sessions.runtime.images();
        let started = self.log.state().start.as_ref().map(|start| start.image.clone());
        match started.or(self.origin.image.clone()) {
            Some(image) => images.get(&image.name).ok()?.generation(image.generation).ok().cloned(),
            None => images.built_for(&self.build_request()).ok()??.generation(None).ok().cloned(),
        }
    }

    /// The recipe of that generation.
    pub(crate) fn recipe_at_hand(&self) -> Option<Recipe> {
        let plan = self.generation()?.plan;
        Recipe::parse(&plan.recipe, &plan.origin).ok()
    }

    /// The repository, the branches and the date.
    pub(crate) fn place(&self) -> Lesson {
        let now = humantime::format_rfc3339_seconds(self.log.now()).to_string();
        let mut text = format!("Today is {now:.10}, in UTC. The repository is {}.", self.origin.source);
        let started = self.log.state().start.as_ref().map(|start| start.branch.clone());
        let sent = self.origin.tree.as_ref().and_then(|tree| tree.branch.clone());
        let base = sent
            .or(started.flatten())
            .or(self.origin.reference.clone())
            .or_else(|| self.generation()?.branch);
        if let Some(base) = base {
            _ = write!(text, " The work starts from `{base}`.");
        }
        if !self.is_child() {
            _ = write!(text, " You are on the branch `{}`.", self.log.id.branch());
        }
        if let Some(issue) = self.log.state().issue() {
            _ = write!(text, " The work is for issue #{issue}, which the pull request will link.");
        }
        Lesson::new("place", text)
    }

    /// Looks for a browser that the recipe does not name, such as a base image's or one that the model has installed.
    pub(super) async fn look_for_browser(&self, vm: &Vm) -> Result<()> {
        let is_known = self.log.state().conversation.knows(BROWSER);
        if !is_known
            && self.asked.model.is_some()
            && vm.attempt(FIND_BROWSER, &[], &[], 4096).await?.status == 0
        {
            self.news().lessons.push(browser());
        }
        Ok(())
    }
}

fn browser() -> Lesson {
    Lesson::new(BROWSER, "The VM has Chromium, for the browser tool.".to_owned())
}

/// The toolchain, the services, the tests and the checks. It blocks, to find tests that the recipe does not name.
pub(crate) fn of_machine(recipe: &Recipe, repository: Option<&Repository>) -> Vec<Lesson> {
    let system = match &recipe.base.system {
        System::Debian(base) if base.packages.is_empty() => format!("Debian {}", base.suite),
        System::Debian(base) => format!("Debian {}, with {}", base.suite, base.packages.join(", ")),
        System::Oci(image) => format!("the image {image}"),
        System::Dockerfile(file) => format!("built from {}", file.path),
        System::Disk(name) => format!("the disk {name}"),
    };
    let memory_mib = recipe.machine.memory >> 20;
    let mut text =
        format!("The VM has {} vCPUs and {memory_mib} MiB. Its system is {system}.\n", recipe.machine.cpus);
    let mut list = |heading: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            _ = write!(text, "\n{heading}:\n- {}\n", lines.join("\n- "));
        }
    };
    list(
        "Toolchains",
        recipe.base.tools.iter().map(|(tool, versions)| format!("{} {versions}", tool.name())).collect(),
    );
    list(
        "Already run, to install the dependencies",
        recipe.build.update.iter().map(|step| first_line(step)).collect(),
    );
    let services = recipe.services.iter().map(|service| match service.is_ready_made {
        true => service.name.clone(),
        false => format!("{}: {}", service.name, first_line(&service.run)),
    });
    list("Running services, which log to /var/log/rewarm/NAME.log", services.collect());
    let detected = || repository.and_then(|repository| repository.test_commands().ok()).unwrap_or_default();
    list("The tests", if recipe.test.is_empty() { detected() } else { recipe.test.clone() });
    let checks = recipe.checks.iter().map(|(name, command)| format!("{name}: {command}"));
    list("Checks that must pass before a push", checks.collect());

    let has_browser = matches!(&recipe.base.system, System::Debian(base) if base.packages.iter().any(|name| name.starts_with("chromium")));
    let machine = Lesson::new(MACHINE, abridged(text.trim_end(), MAX_MACHINE_BYTES));
    [machine].into_iter().chain(has_browser.then(browser)).collect()
}

fn first_line(script: &str) -> String {
    match script.trim().split_once('\n') {
        Some((line, _)) => format!("{line:.200} ..."),
        None => format!("{:.200}", script.trim()),
    }
}
