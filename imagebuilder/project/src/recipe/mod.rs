//! The recipe, `rewarm.toml`, as checked and complete values.

mod base;
mod devcontainer;
mod document;
mod extends;
mod sections;
mod servers;
mod services;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rewarm_conda::Tool;
use rewarm_network::HostPattern;
use rewarm_types::variables::{substitute, unix_text};

pub use self::base::{BaseSection, Dockerfile, System};
pub use self::devcontainer::{DevcontainerSection, UserEnvProbe};
pub(crate) use self::document::line_at;
pub use self::servers::{SERVERS, default_port};
pub(crate) use self::services::run_once;

/// What a guest's commands get unless their base or recipe says otherwise.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The size of the largest recipe.
pub(crate) const MAX_RECIPE_BYTES: u64 = 1 << 20;

/// How to build a repository's image. `docs/recipe.md` describes each key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    /// The system that the build starts from.
    pub base: BaseSection,
    /// The VM's size.
    pub machine: MachineSection,
    /// For every command. See [`Self::env_over`].
    pub env: BTreeMap<String, String>,
    /// The build's steps.
    pub build: BuildSection,
    /// Commands for a VM's life after the build.
    pub hooks: HooksSection,
    /// In the order to start them.
    pub services: Vec<Service>,
    /// What the VM may reach.
    pub network: NetworkSection,
    /// Commands by name, which must pass before a session's work is pushed.
    pub checks: BTreeMap<String, String>,
    /// What `rewarm test` runs. Its arguments go to the first.
    pub test: Vec<String>,
    /// Present if the base is a development container.
    pub devcontainer: Option<DevcontainerSection>,
}

/// `[machine]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineSection {
    /// From 1 to 64.
    pub cpus: u8,
    /// In bytes, a multiple of 2 MiB.
    pub memory: u64,
    /// In bytes, a multiple of 1 MiB.
    pub disk: u64,
    /// Who runs commands, in place of root.
    pub user: Option<String>,
    /// Where the checkout really is, if not in `/workspace`.
    pub workspace: Option<String>,
}

/// `[build]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildSection {
    /// Run once per clean build.
    pub setup: Vec<String>,
    /// Run after every checkout.
    pub update: Vec<String>,
    /// Run after every checkout, once the services are ready.
    pub migrate: Vec<String>,
    /// Run just before the snapshot.
    pub warm: Vec<String>,
    /// Files and folders of the project, a change to which runs `setup` again.
    pub inputs: Vec<String>,
    /// How long the build may take.
    pub timeout: Duration,
}

/// `[hooks]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HooksSection {
    /// Run in every restored VM.
    pub restore: Vec<String>,
}

/// `[services.NAME]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// Safe as a file name.
    pub name: String,
    /// Runs the service in the foreground.
    pub run: String,
    /// Succeeds once the service is ready.
    pub ready: Option<String>,
    /// How long `ready` may keep failing.
    pub ready_timeout: Duration,
    /// Whether it restarts when the code changes.
    pub restart_on_sync: bool,
    /// Services that start before it.
    pub after: Vec<String>,
    /// Who runs it, in place of the machine's user.
    pub user: Option<String>,
    /// Added to the recipe's `env`.
    pub env: BTreeMap<String, String>,
    /// Whether it is one that `use` gives. Those need nothing of the project, and so start before `update`.
    pub is_ready_made: bool,
}

/// `[network]`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkSection {
    /// Narrows the daemon's policy to these hosts. `None` leaves it as it is.
    pub allow: Option<Vec<HostPattern>>,
}

/// A recipe, with the text that it was read from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecipeText {
    /// TOML, with no byte-order mark or CRLF.
    pub text: String,
    /// A file name, or a phrase such as "detected Python project".
    pub origin: String,
    /// What the text says.
    pub recipe: Recipe,
    /// What was left out of the file that it was made from.
    pub warnings: Vec<String>,
    /// For each tool whose version was detected, the file that pins it.
    pub pins: BTreeMap<Tool, String>,
}

/// Why a recipe was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum RecipeError {
    #[error("{file} is larger than 1 MiB, the limit for a recipe; move long commands into scripts")]
    TooLarge { file: String },
    #[error("{file} is not UTF-8 text; save it as UTF-8")]
    Encoding { file: String },
    #[error("{file}:{line}: this is not valid TOML: {problem}")]
    Syntax { file: String, line: usize, problem: String },
    #[error("{file}:{line}: unknown key `{key}`; did you mean `{nearest}`?")]
    UnknownKey { file: String, line: usize, key: String, nearest: &'static str },
    #[error("{file}:{line}: `{key}` belongs under [{section}]")]
    MisplacedKey { file: String, line: usize, key: String, section: &'static str },
    #[error("{file}:{line}: `{key}` {problem}")]
    Value { file: String, line: usize, key: String, problem: String },
    #[error("{file}: {problem}")]
    Foreign { file: String, problem: String },
}

impl Recipe {
    /// Reads a recipe. `file` is what errors call it.
    pub fn parse(text: &str, file: &str) -> Result<Self, RecipeError> {
        RecipeText::new(text.as_bytes(), file.to_owned()).map(|parsed| parsed.recipe)
    }

    /// Its variables, with each `${base:NAME}` or `${base:NAME:DEFAULT}` replaced from `base`.
    pub fn env_over(&self, base: &BTreeMap<String, String>) -> impl Iterator<Item = (String, String)> {
        let inherited = |inside: &str| {
            let rest = inside.strip_prefix("base:")?;
            let (name, default) = rest.split_once(':').unwrap_or((rest, ""));
            let default = if name == "PATH" { DEFAULT_PATH } else { default };
            Some(base.get(name).map_or(default, String::as_str).to_owned())
        };
        self.env.iter().map(move |(name, value)| (name.clone(), substitute(value, inherited)))
    }

    /// The files and folders whose change calls for a build from the base.
    pub fn inputs(&self) -> Vec<String> {
        let mut inputs = self.build.inputs.clone();
        if let System::Dockerfile(dockerfile) = &self.base.system {
            inputs.push(dockerfile.path.clone());
        }
        let features = self.devcontainer.iter().flat_map(|container| &container.features);
        inputs.extend(features.filter_map(|feature| feature.folder().map(str::to_owned)));
        inputs
    }
}

impl BuildSection {
    /// Whether one of these files is among the `inputs`, or in a folder that is.
    pub fn needs_setup(&self, changed: &[PathBuf]) -> bool {
        self.inputs.iter().any(|input| {
            let input: PathBuf =
                Path::new(input).components().filter(|part| *part != Component::CurDir).collect();
            changed.iter().any(|path| path.starts_with(&input))
        })
    }

    /// Whether that is so, or one of them lists or locks dependencies, in any folder.
    pub fn needs_update(&self, changed: &[PathBuf]) -> bool {
        self.needs_setup(changed) || changed.iter().any(|path| crate::detect::lists_dependencies(path))
    }
}

impl RecipeText {
    /// Reads a recipe, without anything that it extends. `origin` is what errors call it.
    pub fn new(bytes: &[u8], origin: String) -> Result<Self, RecipeError> {
        let text = normal_text(bytes, &origin)?;
        let recipe = sections::read(&document::Document::parse(&text, &origin)?)?;
        Ok(Self { text, origin, recipe, warnings: Vec::new(), pins: BTreeMap::new() })
    }

    /// Makes a recipe of `table`, which no person has written, so a mistake in it has no line.
    pub(crate) fn of_table(table: &toml::Table, origin: String) -> Result<Self, RecipeError> {
        let text = toml::to_string_pretty(table).expect("a table is TOML");
        Self::new(text.as_bytes(), origin).map_err(|error| match error {
            RecipeError::Value { file, key, problem, .. } => {
                RecipeError::Foreign { file, problem: format!("`{key}` {problem}") }
            }
            other => other,
        })
    }

    /// The text of a recipe with the same system, and nothing to run in it.
    pub fn without_commands(&self) -> String {
        let mut table: toml::Table = self.text.parse().unwrap_or_default();
        table.retain(|key, _| ["base", "tools", "machine", "env", "network"].contains(&key));
        table.to_string()
    }
}

pub(crate) fn normal_text(bytes: &[u8], file: &str) -> Result<String, RecipeError> {
    if bytes.len() as u64 > MAX_RECIPE_BYTES {
        return Err(RecipeError::TooLarge { file: file.to_owned() });
    }
    let text = str::from_utf8(bytes).map_err(|_| RecipeError::Encoding { file: file.to_owned() })?;
    Ok(unix_text(text))
}
