//! The command that runs a project's tests.

use rewarm_api::{Code, Target};
use rewarm_images::{HOW_TO_EXTEND, Images, Reporter, Settings, Workspace};
use rewarm_machine::blocking;

use crate::{Error, Result};

const ARGUMENTS: &str = r#""$@""#;

/// Those of the recipe, or else its check named `test`, or else those that the repository's files suggest.
pub(crate) async fn commands(
    images: &Images,
    workspace: &Workspace,
    target: &Target,
    settings: &Settings,
) -> Result<Vec<String>> {
    let recipe = workspace.recipe();
    let mut commands = recipe.test.clone();
    if commands.is_empty() {
        commands.extend(recipe.checks.get("test").cloned());
    }
    if commands.is_empty()
        && let Target::Repository(request) = target
    {
        let repository = images.open_repository(request, settings, &Reporter::new(drop)).await?;
        commands = blocking(move || repository.test_commands()).await.map_err(rewarm_images::Error::from)?;
    }
    if commands.is_empty() {
        let message = format!(
            "no test command is known for this project; write it in rewarm.toml as `run` under `[test]`. {HOW_TO_EXTEND}"
        );
        return Err(Error::new(Code::BadRecipe, message));
    }
    Ok(commands)
}

/// With `arguments`, only the first of the `commands` runs. Without, all do, and the first failure's status is the result.
pub(crate) fn argv(commands: &[String], arguments: Vec<String>) -> Vec<String> {
    let first = commands[0].trim_end();
    let script = if !arguments.is_empty() {
        if first.contains(ARGUMENTS) { first.to_owned() } else { format!("{first} {ARGUMENTS}") }
    } else if commands.len() == 1 {
        first.to_owned()
    } else {
        let each: String =
            commands.iter().map(|command| format!("({command}\n) || status=${{status:-$?}}\n")).collect();
        format!("unset status\n{each}exit ${{status:-0}}")
    };
    ["sh", "-c", &script, "sh"].map(str::to_owned).into_iter().chain(arguments).collect()
}
