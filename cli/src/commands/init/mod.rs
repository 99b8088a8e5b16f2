//! `rewarm init`.

mod agent;

use std::path::Path;

use anyhow::{Context as _, Result};
use rewarm_api::{Code, Failure};
use serde_json::json;

use crate::arguments::Init;
use crate::daemon::Connection;
use crate::output::Printer;
use crate::progress::say;

const FILE: &str = "rewarm.toml";

/// For a project of no known kind.
const OUTLINE: &str = r#"[base]
# Debian's packages, such as "sbcl".
packages = []

[build]
# The commands that install the project's dependencies.
update = []

[test]
# run = "make check"
"#;

pub(super) async fn run(connection: &Connection, printer: Printer, options: Init) -> Result<u8> {
    let exists = Path::new(FILE).symlink_metadata().is_ok();
    if !exists || options.force {
        let recipe = rewarm_project::first_recipe(Path::new("."))
            .map_err(|error| Failure::new(Code::BadRecipe, error))?;
        recipe.warnings.iter().for_each(|warning| say(warning));
        save(if recipe.text.is_empty() { OUTLINE } else { &recipe.text })?;
        say(&format!("wrote {FILE} ({})", recipe.origin));
    } else if !options.agent {
        let message = format!("{FILE} is there already; --force replaces it, and --agent repairs it");
        return Err(Failure::new(Code::NameTaken, message).into());
    }
    if options.agent {
        agent::repair(connection, &options).await?;
    } else {
        say("`rewarm test` builds its image and runs the tests");
    }
    printer.print(&json!({ "file": FILE, "recipe": read()? }), |_| String::new())?;
    Ok(0)
}

fn read() -> Result<String> {
    std::fs::read_to_string(FILE).context(FILE)
}

fn save(text: &str) -> Result<()> {
    std::fs::write(FILE, text).context(FILE)
}
