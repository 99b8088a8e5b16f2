//! Makes a recipe for a project that has none.
//!
//! The text depends on which tools the project uses and never on its dependencies' versions, because a changed
//! recipe means a new build.

mod compiled;
mod devcontainer;
mod draft;
mod node;
mod python;
mod scripts;

use std::path::Path;

use self::draft::Draft;
use crate::RecipeText;
use crate::error::Result;
use crate::recipe::DEFAULT_PATH;
use crate::repository::Tree;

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

/// A recipe for the files in `folder`, committed or not, for a person to go on from.
pub fn first_recipe(folder: &Path) -> Result<RecipeText> {
    detect(&mut Tree::of_folder(folder)?, true)
}

pub(crate) fn recipe(tree: &mut Tree) -> Result<RecipeText> {
    detect(tree, false)
}

/// A Compose file often describes production, so it is followed only for a recipe that someone will read.
fn detect(tree: &mut Tree, with_compose: bool) -> Result<RecipeText> {
    let mut draft = Draft::default();
    if let Some(recipe) = devcontainer::recipe(tree, &mut draft.warnings)? {
        return Ok(recipe);
    }
    python::detect(tree, &mut draft)?;
    compiled::detect_rust(tree, &mut draft)?;
    compiled::detect_go(tree, &mut draft);
    node::detect(tree, &mut draft)?;
    if with_compose {
        scripts::detect_compose(tree, &mut draft);
    }
    let origin = if scripts::detect_openinspect(tree, &mut draft)? {
        ".openinspect".to_owned()
    } else if !draft.languages.is_empty() {
        format!("detected {} project", draft.languages.join(" and "))
    } else if with_compose {
        "default recipe".to_owned()
    } else {
        return Ok(RecipeText {
            warnings: draft.warnings,
            ..RecipeText::new(b"", "default recipe".to_owned())?
        });
    };
    draft.finish(origin)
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
