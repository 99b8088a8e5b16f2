//! Finding a project's tests, and starting them for a request.

use std::sync::Arc;

use rewarm_api::{Code, Command, Target};
use rewarm_guest::{Input, Process};
use rewarm_images::{HOW_TO_EXTEND, Images, Reporter, Settings, Tests, Warmth, Workspace};
use rewarm_project::Repository;

use super::{for_guest, start};
use crate::{Error, Result};

/// The tests that a request runs.
pub(crate) struct TestRun {
    pub(crate) tests: Tests,
    pub(crate) warmth: Warmth,
}

/// Those of the recipe, or else those that the repository's files suggest. A `repository` that is open already
/// stands in for the target's.
pub(crate) async fn find(
    images: &Images,
    workspace: &Workspace,
    target: &Target,
    mut repository: Option<Arc<Repository>>,
    settings: &Settings,
) -> Result<Tests> {
    let mut tests = Tests::of_recipe(workspace.recipe());
    if tests.is_none()
        && let Target::Repository(request) = target
    {
        repository = Some(images.open_repository(request, settings, &Reporter::new(drop)).await?);
    }
    if let Some(repository) = repository.filter(|_| tests.is_none()) {
        tests = Tests::of_repository(repository).await?;
    }
    tests.ok_or_else(|| {
        let message = format!(
            "no test command is known for this project; write it in rewarm.toml as `run` under `[test]`. {HOW_TO_EXTEND}"
        );
        Error::new(Code::BadRecipe, message)
    })
}

impl TestRun {
    /// The `argv` of `request` is the tests' arguments.
    pub(super) async fn start(&self, workspace: &Workspace, request: &Command) -> Result<(Input, Process)> {
        // A warm runner has pipes already.
        if request.terminal.is_some() {
            return start(
                workspace,
                None,
                &Command { argv: self.tests.argv(&request.argv), ..request.clone() },
            )
            .await;
        }
        Ok(workspace
            .start_tests(&self.tests, &request.argv, for_guest(workspace, request), self.warmth)
            .await?)
    }
}
