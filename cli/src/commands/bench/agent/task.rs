//! One commit as a task: an image of its parent, and tests that fail there and pass with the commit.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use rewarm_api::{BuildRequest, Name, Source, routes};

use super::copy::{BRANCH, WorkingCopy};
use super::history::Candidate;
use super::machines::{Machines, TestResult, is_of_the_commit};
use super::paths;
use crate::output::printable;
use crate::progress::say;

pub(super) struct Task<'a> {
    pub(super) machines: &'a Machines<'a>,
    pub(super) candidate: &'a Candidate,
    pub(super) copy: WorkingCopy<'a>,
    pub(super) image: Name,
    /// The user's `--recipe`.
    pub(super) given_recipe: Option<PathBuf>,
    /// Where the image's recipe is kept. All tests run by that one, so no session can change their command.
    pub(super) kept_recipe: PathBuf,
}

/// Whether a candidate makes a task.
pub(super) enum Fitness {
    /// With the arguments for the test command, which are none if the whole suite counts.
    Fit(Vec<String>),
    Unfit {
        reason: &'static str,
        output: String,
    },
}

impl Task<'_> {
    /// Builds the image, and runs the hidden tests with and without the commit's own change.
    pub(super) async fn try_out(&self) -> Result<Fitness> {
        match self.build().await {
            Err(error) if is_of_the_commit(&error) => {
                let output = printable(&error.to_string());
                return Ok(Fitness::Unfit { reason: "its parent's image does not build", output });
            }
            built => built?,
        }
        say("Running the tests with the commit's change");
        let mut arguments = Vec::new();
        let mut after = self.judge(&self.candidate.commit, &arguments).await?;
        if !after.has_passed {
            // Many a suite has a test that fails for other reasons, such as a newer dependency.
            let own = self.candidate.test_files.iter().filter(|path| paths::can_be_run_alone(path));
            arguments = own.map(|path| format!("./{path}")).collect();
            if !arguments.is_empty() {
                say("Not all pass; running only the commit's own test files");
                after = self.judge(&self.candidate.commit, &arguments).await?;
            }
        }
        if !after.has_passed {
            return Ok(Fitness::Unfit { reason: "the tests fail with its change", output: after.output });
        }
        say("Running the tests without it");
        let before = self.judge(&self.candidate.parent, &arguments).await?;
        if before.has_passed {
            return Ok(Fitness::Unfit { reason: "the tests pass without its change", output: before.output });
        }
        Ok(Fitness::Fit(arguments))
    }

    /// Runs the hidden tests on the commit `work`.
    pub(super) async fn judge(&self, work: &str, arguments: &[String]) -> Result<TestResult> {
        let request = BuildRequest {
            source: Source::Path(self.copy.path().to_owned()),
            name: Some(self.image.clone()),
            reference: Some(self.copy.with_hidden_tests(work)?),
            recipe: Some(self.kept_recipe.clone()),
        };
        self.machines.test(request, arguments).await
    }

    /// Makes sure that neither the repository nor the image has anything that is later than the parent.
    pub(super) async fn hide_the_future(&self) -> Result<()> {
        self.copy.reset()?;
        // A run of the tests builds a new generation if its commit changes one of the recipe's `inputs`.
        let image = self.machines.connection.get(&routes::GET_IMAGE.at(self.image.clone().into())).await?;
        if image.generations.iter().any(|generation| generation.commit != self.candidate.parent) {
            self.machines.connection.delete(&routes::REMOVE_IMAGE.at(self.image.clone())).await?;
            self.build().await?;
        }
        Ok(())
    }

    async fn build(&self) -> Result<()> {
        let request = BuildRequest {
            source: Source::Path(self.copy.path().to_owned()),
            name: None,
            reference: Some(BRANCH.to_owned()),
            recipe: self.given_recipe.clone(),
        };
        let image = self.machines.build(&self.image, request).await?;
        std::fs::write(&self.kept_recipe, image.recipe)
            .with_context(|| self.kept_recipe.display().to_string())
    }
}
