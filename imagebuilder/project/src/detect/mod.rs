//! Makes a recipe for a project that has none.
//!
//! The text depends on which tools and servers the project uses, and not on its lock files' versions, because a
//! changed recipe means a new build.

pub(crate) mod compose;
mod draft;
mod folder;
mod go;
mod java;
mod lock_files;
mod native;
mod needs;
mod node;
mod openinspect;
mod php;
mod pins;
mod python;
mod ranges;
mod ruby;
mod rust;
pub(crate) mod servers;
mod toolchains;
mod workflows;

use std::collections::BTreeMap;
use std::path::Path;

use rewarm_conda::{Tool, Versions};

pub(crate) use self::draft::Draft;
pub(crate) use self::folder::{Edition, Folder};
pub(crate) use self::lock_files::lists_dependencies;
pub use self::python::FIND_ENVIRONMENT;
use crate::error::Result;
use crate::repository::Tree;
use crate::{RecipeText, devcontainer};

/// Where the user's own tools are installed. Its `bin` is on the `PATH`.
const OWN_PREFIX: &str = "/opt/dev";

struct Language {
    name: &'static str,
    is_in: fn(&Folder) -> bool,
    detect: fn(&mut Folder, &mut Draft) -> Result<()>,
}

/// C and C++ are not here, since other languages' projects have such build files too.
const LANGUAGES: [Language; 7] = [
    Language { name: "Python", is_in: python::is_in, detect: python::detect },
    Language { name: "Rust", is_in: rust::is_in, detect: rust::detect },
    Language { name: "Go", is_in: go::is_in, detect: go::detect },
    Language { name: "Java", is_in: java::is_in, detect: java::detect },
    Language { name: "Ruby", is_in: ruby::is_in, detect: ruby::detect },
    Language { name: "PHP", is_in: php::is_in, detect: php::detect },
    Language { name: "Node", is_in: node::is_in, detect: node::detect },
];
const NATIVE: Language = Language { name: "C/C++", is_in: native::is_in, detect: native::detect };
const PYTHON_SCRIPTS: Language = Language { is_in: python::has_scripts, ..LANGUAGES[0] };

/// Folders that hold a part of the product, even beside a project at the top.
const PART_FOLDERS: [&str; 9] =
    ["api", "app", "backend", "client", "frontend", "server", "ui", "web", "webapp"];
/// Folders each of whose folders may be a project.
const GROUP_FOLDERS: [&str; 4] = ["apps", "libs", "packages", "services"];
const OTHER_FOLDERS: [&str; 14] = [
    "bench",
    "benchmarks",
    "demo",
    "doc",
    "docs",
    "example",
    "examples",
    "node_modules",
    "samples",
    "test",
    "tests",
    "third_party",
    "vendor",
    "website",
];
const MAX_FOLDERS: usize = 200;
const MAX_PARTS: usize = 12;

const UNKNOWN: &str = "rewarm knows none of this project's files, so its VM has Debian alone; list what it needs in \
                       rewarm.toml, under `[base] packages` and `[build] update`";

/// A recipe for the files in `folder`, committed or not, for a person to go on from.
pub fn first_recipe(folder: &Path) -> Result<RecipeText> {
    detect(&mut Tree::of_folder(folder)?, Draft { may_run_compose: true, ..Draft::default() })
}

/// What a recipe that extends the detected one has settled itself.
#[derive(Default)]
pub(crate) struct Choices {
    /// These take the place of the project's pins.
    pub(crate) tools: BTreeMap<Tool, Versions>,
    /// The release of Debian.
    pub(crate) suite: Option<String>,
}

pub(crate) fn recipe(tree: &mut Tree, chosen: Choices) -> Result<RecipeText> {
    detect(tree, Draft { chosen, ..Draft::default() })
}

/// For a machine that the project's own recipe or container has set up.
pub(crate) fn test_commands(tree: &mut Tree) -> Result<Vec<String>> {
    let mut draft = Draft { is_for_tests_only: true, ..Draft::default() };
    detect_languages(tree, &mut draft)?;
    Ok(draft.tests)
}

fn detect(tree: &mut Tree, mut draft: Draft) -> Result<RecipeText> {
    if let Some(file) = devcontainer::detect(tree, &mut draft)? {
        draft.tests = test_commands(tree)?;
        return draft.finish(file);
    }
    detect_languages(tree, &mut draft)?;
    let root = &mut Folder::open(tree, "")?;
    let has_scripts = openinspect::detect(root, &mut draft)?;
    if !draft.languages.is_empty() {
        workflows::detect(root, &mut draft)?;
    }
    compose::detect(root, &mut draft)?;
    if draft.languages.is_empty() && !has_scripts {
        draft.warnings.push(UNKNOWN.to_owned());
        return Ok(RecipeText {
            warnings: draft.warnings,
            ..RecipeText::new(b"", "default recipe".to_owned())?
        });
    }
    draft.add_servers_of_drivers();
    // OpenInspect runs its scripts as root.
    draft.add_system(if has_scripts { None } else { Some("dev") });
    let origin = if has_scripts {
        ".openinspect".to_owned()
    } else {
        format!("detected {} project", draft.languages.join(" and "))
    };
    draft.finish(origin)
}

fn detect_languages(tree: &mut Tree, draft: &mut Draft) -> Result<()> {
    let root = &mut Folder::open(tree, "")?;
    for language in &LANGUAGES {
        language.add(root, draft)?;
    }
    // A C library's `package.json` or `setup.py` has no tests of its own, or is for its bindings.
    if draft.tests.is_empty() {
        NATIVE.add(root, draft)?;
    }
    let at_top = draft.languages.clone();
    let mut parts = 0;
    for path in possible_parts(root, at_top.is_empty())? {
        let folder = &mut Folder::open(tree, &path)?;
        // A project at the top installs its own members.
        for language in LANGUAGES.iter().filter(|language| !at_top.contains(&language.name)) {
            if parts == MAX_PARTS && (language.is_in)(folder) {
                draft.warnings.push(format!("{path} is left out: up to {MAX_PARTS} projects are detected"));
            } else {
                parts += usize::from(language.add(folder, draft)?);
            }
        }
    }
    if draft.languages.is_empty() {
        PYTHON_SCRIPTS.add(&mut Folder::open(tree, "")?, draft)?;
    }
    Ok(())
}

impl Language {
    /// Returns whether `folder` has a project in this language.
    fn add(&self, folder: &mut Folder, draft: &mut Draft) -> Result<bool> {
        let steps_before = draft.update.len();
        if (self.is_in)(folder) {
            (self.detect)(folder, draft)?;
        }
        let is_there = draft.update.len() > steps_before;
        if is_there && !draft.languages.contains(&self.name) {
            draft.languages.push(self.name);
        }
        Ok(is_there)
    }
}

/// The folders to look for more projects in. If the top has a project, those are only the ones with a telling name.
fn possible_parts(root: &mut Folder, is_top_bare: bool) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for name in root.names().to_vec() {
        if is_top_bare && GROUP_FOLDERS.contains(&&*name) {
            paths.extend(root.matching(&format!("{name}/*"))?);
        } else if PART_FOLDERS.contains(&&*name)
            || is_top_bare && !name.starts_with('.') && !OTHER_FOLDERS.contains(&&*name)
        {
            paths.push(name);
        }
    }
    paths.truncate(MAX_FOLDERS);
    Ok(paths)
}
