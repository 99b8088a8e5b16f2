//! Reading the keys that `devcontainer.json`, an image's label and a feature have in common.

use std::collections::BTreeMap;

use rewarm_types::variables::substitute;
use serde_json::{Map, Value};

use crate::RecipeError;
use crate::recipe::normal_text;

type Result<T> = std::result::Result<T, RecipeError>;

/// Editors leave a start command running, so one that has not ended after two minutes is taken for a server.
const AWAIT_START: &str =
    "for _ in $(seq 120); do kill -0 $! 2>/dev/null || { wait $!; exit; }; sleep 1; done";

/// Each key is taken out as it is used, so those that are left are the ones to warn of.
pub(super) struct Keys {
    /// What errors call them.
    pub(super) file: String,
    pub(super) rest: Map<String, Value>,
    /// Where the checkout is in the guest, and the folder within it that commands start in.
    pub(super) checkout: String,
    pub(super) folder: String,
    /// The variables of the host that were asked for.
    pub(super) withheld: Vec<String>,
}

impl Keys {
    pub(super) fn new(mut keys: Map<String, Value>, file: &str, checkout: &str) -> Self {
        for nested in ["build", "hostRequirements"] {
            if let Some(Value::Object(inner)) = keys.remove(nested) {
                keys.extend(inner.into_iter().map(|(key, value)| (format!("{nested}.{key}"), value)));
            }
        }
        keys.retain(|_, value| !value.is_null());
        let checkout = checkout.to_owned();
        Self { file: file.to_owned(), rest: keys, folder: checkout.clone(), checkout, withheld: Vec::new() }
    }

    pub(super) fn refuse(&self, problem: impl ToString) -> RecipeError {
        RecipeError::Foreign { file: self.file.clone(), problem: problem.to_string() }
    }

    /// The first of several spellings that is there.
    pub(super) fn text(&mut self, keys: &[&str]) -> Result<Option<String>> {
        let found: Vec<_> = keys.iter().filter_map(|key| Some((key, self.rest.remove(*key)?))).collect();
        match found.first() {
            Some((_, Value::String(text))) => Ok(Some(self.expand(text, |_| None))),
            Some((key, _)) => Err(self.refuse(format!("`{key}` takes text in quotes"))),
            None => Ok(None),
        }
    }

    /// One text, or a list of them.
    pub(super) fn texts(&mut self, key: &str) -> Vec<String> {
        let items = match self.rest.remove(key) {
            Some(Value::Array(items)) => items,
            other => Vec::from_iter(other),
        };
        items.iter().map(|item| self.expand(&word(item), |_| None)).collect()
    }

    /// Nothing of the host's gets in. `variable` gives what stands for a variable of the container.
    pub(super) fn expand(&mut self, text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
        let last_part = |path: &str| path.rsplit('/').next().map(str::to_owned);
        substitute(text, |inside| match inside.split_once(':').unwrap_or((inside, "")) {
            ("containerWorkspaceFolder", _) => Some(self.folder.clone()),
            ("containerWorkspaceFolderBasename", _) => last_part(&self.folder),
            ("localWorkspaceFolder", _) => Some(self.checkout.clone()),
            ("localWorkspaceFolderBasename" | "devcontainerId", _) => last_part(&self.checkout),
            ("localEnv" | "env", rest) => {
                let (name, default) = rest.split_once(':').unwrap_or((rest, ""));
                self.withheld.push(format!("${{localEnv:{name}}}"));
                Some(default.to_owned())
            }
            ("containerEnv", rest) => variable(rest),
            _ => None,
        })
    }

    /// A table of variables, which may refer to `earlier` ones and to the base's.
    pub(super) fn variables(
        &mut self,
        key: &str,
        earlier: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>> {
        let variables = match self.rest.remove(key).unwrap_or(Map::new().into()) {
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

    /// Adds `containerEnv` and then `remoteEnv` to `env`.
    pub(super) fn add_environment(&mut self, env: &mut BTreeMap<String, String>) -> Result<()> {
        for key in ["containerEnv", "remoteEnv"] {
            let variables = self.variables(key, env)?;
            env.extend(variables);
        }
        Ok(())
    }

    /// A lifecycle command as one script. The commands of an object run at the same time.
    pub(super) fn command(&mut self, key: &str) -> Result<Option<String>> {
        let values = match self.rest.remove(key) {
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
        let script = if commands.len() > 1 { Some(side_by_side(&commands)) } else { commands.pop() };
        if self.folder == self.checkout {
            return Ok(script);
        }
        let folder = shlex::try_quote(&self.folder).map_err(|error| self.refuse(error))?;
        Ok(script.map(|script| format!("cd {folder} || exit\n{script}")))
    }
}

fn side_by_side(commands: &[String]) -> String {
    let starts: String =
        commands.iter().map(|command| format!("({command}\n) & set -- \"$@\" $!\n")).collect();
    format!("{starts}status=0; for job; do wait $job || status=$?; done; exit $status")
}

/// Runs `commands` one after another, and ends even if the last goes on running.
pub(super) fn start_script(commands: &[String]) -> Option<String> {
    let in_turn: Vec<_> = commands.iter().map(|command| format!("({command}\n)")).collect();
    (!commands.is_empty()).then(|| format!("{} &\n{AWAIT_START}", in_turn.join(" && ")))
}

/// Reads JSON that may have comments and trailing commas.
pub(super) fn parse(bytes: &[u8], file: &str) -> Result<Map<String, Value>> {
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    jsonc_parser::parse_to_serde_value(&normal_text(bytes, file)?, &options).map_err(|error| {
        RecipeError::Foreign { file: format!("{file}:{}", error.line_display()), problem: error.to_string() }
    })
}

/// People write numbers and `true` without quotes.
pub(super) fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// `path`, which is relative to `folder`, from the top of the project. `None` if it is outside.
pub(super) fn within_project(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            name => parts.push(name),
        }
    }
    Some(if parts.is_empty() { ".".to_owned() } else { parts.join("/") })
}

/// The folder that `file` is in.
pub(super) fn folder_of(file: &str) -> &str {
    file.rsplit_once('/').map_or("", |(folder, _)| folder)
}
