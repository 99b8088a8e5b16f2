//! `devcontainer.json`, as a recipe.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Draft;
use crate::error::Result;
use crate::recipe::{MAX_RECIPE_BYTES, normal_text, substitute};
use crate::repository::Tree;
use crate::{RecipeError, RecipeText};

const FOLDER: &str = ".devcontainer";

/// Editors leave a start command running, so one that has not ended after two minutes is taken for a server.
const AWAIT_START: &str =
    "for _ in $(seq 120); do kill -0 $! 2>/dev/null || { wait $!; exit; }; sleep 1; done";

/// `None` if there is no such file, or it names no base. What is left out is added to `warnings`.
pub(super) fn recipe(tree: &mut Tree, warnings: &mut Vec<String>) -> Result<Option<RecipeText>> {
    let mut paths = vec![format!("{FOLDER}/devcontainer.json"), format!("{FOLDER}.json")];
    paths.extend(tree.list(FOLDER)?.iter().map(|name| format!("{FOLDER}/{name}/devcontainer.json")));
    for file in paths {
        if let Some(bytes) = tree.read(&file, MAX_RECIPE_BYTES + 1)? {
            let mut container = Container::parse(&normal_text(&bytes, &file)?, &file)?;
            let mut draft = Draft { base: container.base()?, ..Draft::default() };
            if draft.base.is_empty() {
                warnings.push(format!("{file} is ignored: it has neither `image` nor `build.dockerfile`"));
                return Ok(None);
            }
            container.fill(&mut draft)?;
            return draft.finish(file).map(Some);
        }
    }
    Ok(None)
}

/// Each key is taken out as it is used, so those that are left are the ones to warn of.
struct Container<'a> {
    file: &'a str,
    keys: Map<String, Value>,
    ignored: Vec<String>,
}

impl<'a> Container<'a> {
    fn parse(text: &str, file: &'a str) -> Result<Self, RecipeError> {
        let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
        let mut container = Self { file, keys: Map::new(), ignored: Vec::new() };
        container.keys =
            jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| container.refuse(error))?;
        for nested in ["build", "hostRequirements"] {
            if let Some(Value::Object(keys)) = container.keys.remove(nested) {
                container
                    .keys
                    .extend(keys.into_iter().map(|(key, value)| (format!("{nested}.{key}"), value)));
            }
        }
        container.keys.retain(|key, value| !value.is_null() && !["$schema", "name"].contains(&&**key));
        Ok(container)
    }

    fn refuse(&self, problem: impl ToString) -> RecipeError {
        RecipeError::Foreign { file: self.file.to_owned(), problem: problem.to_string() }
    }

    /// The first of several spellings that is there.
    fn text(&mut self, keys: &[&str]) -> Result<Option<String>, RecipeError> {
        let found: Vec<_> = keys.iter().filter_map(|key| Some((key, self.keys.remove(*key)?))).collect();
        match found.first() {
            Some((_, Value::String(text))) => Ok(Some(self.expand(text, |_| None))),
            Some((key, _)) => Err(self.refuse(format!("`{key}` takes text in quotes"))),
            None => Ok(None),
        }
    }

    /// Nothing of the host's gets in. `variable` gives what stands for a variable of the container.
    fn expand(&mut self, text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
        substitute(text, |inside| match inside.split_once(':').unwrap_or((inside, "")) {
            ("containerWorkspaceFolder" | "localWorkspaceFolder", _) => Some("/workspace".to_owned()),
            ("containerWorkspaceFolderBasename" | "localWorkspaceFolderBasename" | "devcontainerId", _) => {
                Some("workspace".to_owned())
            }
            ("localEnv" | "env", rest) => {
                let (name, default) = rest.split_once(':').unwrap_or((rest, ""));
                self.ignored.push(format!("${{localEnv:{name}}}"));
                Some(default.to_owned())
            }
            ("containerEnv", rest) => variable(rest),
            _ => None,
        })
    }

    /// Paths in the file are relative to its folder.
    fn project_path(&self, path: &str) -> Result<String, RecipeError> {
        let (folder, rest) = match path.strip_prefix("/workspace") {
            Some(rest) => ("", rest),
            None => (self.file.rsplit_once('/').map_or("", |(folder, _)| folder), path),
        };
        let mut parts = Vec::new();
        for part in folder.split('/').chain(rest.split(['/', '\\'])) {
            match part {
                "" | "." => {}
                ".." => {
                    _ = parts.pop().ok_or_else(|| self.refuse(format!("{path:?} is outside the project")))?
                }
                name => parts.push(name),
            }
        }
        Ok(if parts.is_empty() { ".".to_owned() } else { parts.join("/") })
    }

    fn base(&mut self) -> Result<Vec<(&'static str, toml::Value)>, RecipeError> {
        let Some(dockerfile) = self.text(&["build.dockerfile", "dockerFile"])? else {
            return Ok(Vec::from_iter(self.text(&["image"])?.map(|image| ("oci", image.into()))));
        };
        let context = self.text(&["build.context", "context"])?.unwrap_or_default();
        let mut keys = vec![
            ("dockerfile", self.project_path(&dockerfile)?.into()),
            ("context", self.project_path(&context)?.into()),
        ];
        keys.extend(self.text(&["build.target"])?.map(|target| ("target", target.into())));
        let args = self.variables("build.args", &BTreeMap::new())?;
        keys.extend((!args.is_empty()).then(|| ("args", args.into())));
        Ok(keys)
    }

    fn variables(
        &mut self,
        key: &str,
        earlier: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, RecipeError> {
        let variables = match self.keys.remove(key).unwrap_or(Map::new().into()) {
            Value::Object(variables) => variables,
            _ => return Err(self.refuse(format!("`{key}` must be an object"))),
        };
        let inherited = |rest: &str| {
            let own = earlier.get(rest.split(':').next()?).cloned();
            own.or_else(|| Some(format!("${{base:{rest}}}")))
        };
        let set = variables.into_iter().filter(|(_, value)| !value.is_null());
        Ok(set.map(|(name, value)| (name, self.expand(&word(&value), inherited))).collect())
    }

    /// The commands of an object run one after another, by name.
    fn commands(&mut self, key: &str) -> Result<Vec<String>, RecipeError> {
        let values = match self.keys.remove(key) {
            Some(Value::Object(named)) => BTreeMap::from_iter(named).into_values().collect(),
            value => Vec::from_iter(value),
        };
        let in_shell = |rest: &str| Some(format!("${{{}}}", rest.replacen(':', ":-", 1)));
        let mut commands = Vec::new();
        for value in values {
            commands.push(match value {
                Value::String(script) => self.expand(&script, in_shell),
                Value::Array(words) => {
                    let words: Vec<_> = words.iter().map(|each| self.expand(&word(each), |_| None)).collect();
                    shlex::try_join(words.iter().map(String::as_str)).map_err(|error| self.refuse(error))?
                }
                _ => return Err(self.refuse(format!("`{key}` must be text, a list, or an object of those"))),
            });
        }
        commands.retain(|command| !command.trim().is_empty());
        Ok(commands)
    }

    fn fill(mut self, draft: &mut Draft) -> Result<(), RecipeError> {
        draft.env = self.variables("containerEnv", &BTreeMap::new())?;
        let remote = self.variables("remoteEnv", &draft.env)?;
        draft.env.extend(remote);
        draft.machine.extend(self.text(&["remoteUser", "containerUser"])?.map(|user| ("user", user.into())));
        let cpus = self.keys.remove("hostRequirements.cpus").and_then(|cpus| word(&cpus).parse::<u32>().ok());
        draft.machine.extend(cpus.map(|cpus| ("cpus", cpus.into())));
        for (theirs, ours) in [("hostRequirements.memory", "memory"), ("hostRequirements.storage", "disk")] {
            // Its `gb` is 1,024 `mb`.
            let size =
                self.text(&[theirs])?.map(|size| size.to_uppercase().replace("IB", "B").replace('B', "iB"));
            draft.machine.extend(size.map(|size| (ours, size.into())));
        }
        draft.setup = self.commands("onCreateCommand")?;
        draft.update = [self.commands("updateContentCommand")?, self.commands("postCreateCommand")?].concat();
        let starts: Vec<_> =
            self.commands("postStartCommand")?.iter().map(|start| format!("({start}\n)")).collect();
        if !starts.is_empty() {
            draft.starters.push(("start", format!("{} &\n{AWAIT_START}", starts.join(" && "))));
        }
        self.ignored.extend(self.keys.into_iter().map(|(key, _)| key));
        self.ignored.sort();
        self.ignored.dedup();
        if !self.ignored.is_empty() {
            draft.warnings.push(format!(
                "ignored in {}: {}",
                self.file,
                self.ignored.join(", ").escape_debug()
            ));
        }
        Ok(())
    }
}

/// People write numbers and `true` without quotes.
fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
