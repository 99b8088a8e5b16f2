//! Running a project's tests: their commands, and the warm runner that spares pytest its start.

mod runner;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use rewarm_guest::protocol::Command;
use rewarm_guest::{Event, Input, Process};
use rewarm_machine::blocking;
use rewarm_project::{Recipe, Repository};

pub use self::runner::is_runner;
use crate::{Result, Workspace};

const ARGUMENTS: &str = r#""$@""#;

/// Shell commands that run a project's tests. There is at least one.
#[derive(Clone, Debug)]
pub struct Tests(Vec<String>);

/// How to start the tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warmth {
    /// In the image's warm runner, if it has one that would give the same result.
    Warm,
    /// As a new process.
    Cold,
}

impl Tests {
    /// Those that the recipe names, or else its check named `test`.
    pub fn of_recipe(recipe: &Recipe) -> Option<Self> {
        Self::new(recipe.test.clone())
            .or_else(|| Self::new(Vec::from_iter(recipe.checks.get("test").cloned())))
    }

    /// Those that the repository's files suggest.
    pub async fn of_repository(repository: Arc<Repository>) -> Result<Option<Self>> {
        Ok(Self::new(blocking(move || repository.test_commands()).await?))
    }

    fn new(commands: Vec<String>) -> Option<Self> {
        (!commands.is_empty()).then_some(Self(commands))
    }

    /// With `arguments`, only the first command runs. Without, all do, and the first failure's status is the result.
    pub fn argv(&self, arguments: &[String]) -> Vec<String> {
        let script = match self.only_command(arguments) {
            Some(command) if arguments.is_empty() || command.contains(ARGUMENTS) => command.to_owned(),
            Some(command) => format!("{command} {ARGUMENTS}"),
            None => {
                let each: String = self
                    .0
                    .iter()
                    .map(|command| format!("({command}\n) || status=${{status:-$?}}\n"))
                    .collect();
                format!("unset status\n{each}exit ${{status:-0}}")
            }
        };
        ["sh", "-c", &script, "sh"].map(str::to_owned).into_iter().chain(arguments.iter().cloned()).collect()
    }

    fn only_command(&self, arguments: &[String]) -> Option<&str> {
        (self.0.len() == 1 || !arguments.is_empty()).then(|| self.0[0].trim_end())
    }
}

impl Workspace {
    /// Starts the tests with the user, the folder and the variables of `like`.
    pub async fn start_tests(
        &self,
        tests: &Tests,
        arguments: &[String],
        like: Command,
        warmth: Warmth,
    ) -> Result<(Input, Process)> {
        if warmth == Warmth::Warm
            && let Some(script) = tests.only_command(arguments)
            && let Some(started) = self.hand_to_runner(script, arguments, &like).await?
        {
            return Ok(started);
        }
        let cold = Command { argv: Command::new(tests.argv(arguments)).argv, ..like };
        Ok(self.machine.checked(self.machine.guest().start(cold)).await?)
    }

    /// Runs the tests for at most `limit`, for the sake of what they touch. Their result does not matter.
    pub(crate) async fn rehearse(&self, tests: &Tests, limit: Duration) -> Result<()> {
        let run = async {
            let (input, mut process) = self.start_tests(tests, &[], self.shell(""), Warmth::Warm).await?;
            input.close();
            while let Event::Output(..) = self.machine.checked(process.next().await).await? {}
            Ok(())
        };
        tokio::time::timeout(limit, run).await.unwrap_or(Ok(()))
    }
}
