//! Makes a recipe for a project that has none.
//!
//! The text depends on which tools the project uses and never on its dependencies' versions, because a changed
//! recipe means a new build.

mod node;
mod python;

use std::fmt::Write;
use std::path::Path;

use crate::RecipeText;
use crate::error::Result;
use crate::repository::Tree;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The guest's trusted certificates, for tools that bring their own unless told otherwise.
const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

const MAX_MANIFEST_BYTES: u64 = 4 << 20;

/// Beside these, any `*.lock`, `*.lockfile`, and pip's requirements files.
const DEPENDENCY_FILES: [&str; 19] = [
    "Cargo.toml",
    "Gemfile",
    "Pipfile",
    "build.gradle",
    "build.gradle.kts",
    "bun.lockb",
    "composer.json",
    "go.mod",
    "go.sum",
    "npm-shrinkwrap.json",
    "package-lock.json",
    "package.json",
    "packages.lock.json",
    "pnpm-lock.yaml",
    "pom.xml",
    "pylock.toml",
    "pyproject.toml",
    "setup.cfg",
    "setup.py",
];

/// What the detected languages need.
#[derive(Default)]
struct Draft {
    languages: Vec<&'static str>,
    /// Whether bookworm's tools are too old.
    needs_trixie: bool,
    packages: Vec<&'static str>,
    env: Vec<(&'static str, String)>,
    setup: Vec<String>,
    update: Vec<String>,
    warm: Vec<String>,
}

pub(crate) fn recipe(tree: &mut Tree) -> Result<RecipeText> {
    let mut draft = Draft::default();
    python::detect(tree, &mut draft)?;
    node::detect(tree, &mut draft)?;
    if draft.languages.is_empty() {
        return Ok(RecipeText::new(b"", "default recipe".to_owned())?);
    }
    let origin = format!("detected {} project", draft.languages.join(" and "));
    Ok(RecipeText::new(draft.to_toml().as_bytes(), origin)?)
}

impl Draft {
    fn to_toml(&self) -> String {
        let suite = if self.needs_trixie { "trixie" } else { "bookworm" };
        let packages = toml::Value::from(self.packages.clone());
        let mut text = format!(
            "[base]\ndebian = \"{suite}\"\npackages = {packages}\n\n[machine]\nmemory = \"2GiB\"\n\n[env]\n"
        );
        for (name, value) in &self.env {
            let _ = writeln!(text, "{name} = {}", toml::Value::from(value.as_str()));
        }
        text.push_str("\n[build]\n");
        for (key, commands) in [("setup", &self.setup), ("update", &self.update), ("warm", &self.warm)] {
            if !commands.is_empty() {
                let lines =
                    commands.iter().map(|command| format!("    {},\n", toml::Value::from(command.as_str())));
                let _ = writeln!(text, "{key} = [\n{}]", lines.collect::<String>());
            }
        }
        text
    }
}

/// A manifest's text. What is wrong with one is for its own tool to report.
fn read_manifest(tree: &mut Tree, name: &str) -> Result<Option<String>> {
    let bytes = tree.read(name, MAX_MANIFEST_BYTES)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()))
}

/// Whether this file lists or locks a project's dependencies.
pub(crate) fn lists_dependencies(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_for_pip = name.contains("requirements")
        || name.contains("constraints")
        || path.parent().is_some_and(|folder| folder.ends_with("requirements"));
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("lock" | "lockfile") => true,
        Some("txt" | "in") => is_for_pip,
        _ => DEPENDENCY_FILES.contains(&&*name),
    }
}
