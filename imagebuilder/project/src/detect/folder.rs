//! One folder of a project, and its manifests. One that does not parse is an error that names its file and line.

use crate::RecipeError;
use crate::error::{Error, Result};
use crate::recipe::line_at;
use crate::repository::Tree;

const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const MAX_MEMBERS: usize = 200;

pub(crate) struct Folder<'a> {
    tree: &'a mut Tree,
    /// From the top of the project, and empty there.
    path: String,
    names: Vec<String>,
}

/// Which edition of a file to read.
#[derive(Clone, Copy)]
pub(crate) enum Edition {
    /// For how to install the project, since an image is built from a commit.
    Committed,
    /// For the versions and the servers that it needs, so that an edit counts at once.
    Edited,
}

impl<'a> Folder<'a> {
    pub(crate) fn open(tree: &'a mut Tree, path: &str) -> Result<Self> {
        let names = if path.is_empty() { tree.top().to_vec() } else { tree.list(path)? };
        Ok(Self { tree, path: path.to_owned(), names })
    }

    /// The top of the project.
    pub(super) fn top(&mut self) -> Result<Folder<'_>> {
        Folder::open(self.tree, "")
    }

    /// Whether its files are those of a commit, and not whatever is on a disk.
    pub(super) fn is_committed(&self) -> bool {
        self.tree.is_committed()
    }

    pub(super) fn is_top(&self) -> bool {
        self.path.is_empty()
    }

    pub(super) fn names(&self) -> &[String] {
        &self.names
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|entry| entry == name)
    }

    pub(super) fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }

    /// The first name that ends with `suffix`.
    pub(super) fn ending_with(&self, suffix: &str) -> Option<String> {
        self.names.iter().find(|name| name.ends_with(suffix)).cloned()
    }

    /// The path of `name` from the top of the project.
    pub(super) fn path_of(&self, name: &str) -> String {
        if self.is_top() { name.to_owned() } else { format!("{}/{name}", self.path) }
    }

    pub(crate) fn list(&mut self, folder: &str) -> Result<Vec<String>> {
        if self.has(folder.split('/').next().unwrap_or(folder)) {
            self.tree.list(&self.path_of(folder))
        } else {
            Ok(Vec::new())
        }
    }

    /// The paths that a workspace's pattern stands for. Only a `*` in its last part is understood.
    pub(super) fn matching(&mut self, pattern: &str) -> Result<Vec<String>> {
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        if pattern.split('/').any(|part| part == "..") || pattern.starts_with(['!', '/']) {
            return Ok(Vec::new());
        }
        let Some((start, _)) = pattern.split_once('*') else { return Ok(vec![pattern.to_owned()]) };
        let paths = match start.rsplit_once('/') {
            Some((folder, _)) => self.list(folder)?.iter().map(|name| format!("{folder}/{name}")).collect(),
            None => self.names.clone(),
        };
        Ok(paths.into_iter().filter(|path| path.starts_with(start)).take(MAX_MEMBERS).collect())
    }

    /// `command`, to be run from the top of the project.
    pub(super) fn command(&self, command: &str) -> String {
        if self.is_top() {
            command.to_owned()
        } else {
            format!("cd {} && {command}", quoted(&format!("./{}", self.path)))
        }
    }

    pub(crate) fn bytes(&mut self, name: &str, edition: Edition) -> Result<Option<Vec<u8>>> {
        let path = self.path_of(name);
        let edited = match edition {
            Edition::Edited => self.tree.read_edited(&path, MAX_MANIFEST_BYTES)?,
            Edition::Committed => None,
        };
        match edited {
            None if self.has(name.split('/').next().unwrap_or(name)) => {
                self.tree.read(&path, MAX_MANIFEST_BYTES)
            }
            edited => Ok(edited),
        }
    }

    pub(crate) fn text(&mut self, name: &str, edition: Edition) -> Result<Option<String>> {
        let bytes = self.bytes(name, edition)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()))
    }

    /// A committed file's text, which is empty if there is no such file.
    pub(super) fn text_or_empty(&mut self, name: &str) -> Result<String> {
        self.text(name, Edition::Committed).map(Option::unwrap_or_default)
    }

    /// An empty table if there is no such file.
    pub(super) fn toml(&mut self, name: &str, edition: Edition) -> Result<toml::Value> {
        let text = self.text(name, edition)?.unwrap_or_default();
        let table = text.parse::<toml::Table>().map_err(|error| {
            let line = line_at(&text, error.span().map_or(0, |span| span.start));
            self.mistake(name, line, &format!("this is not valid TOML: {}", error.message()))
        })?;
        Ok(table.into())
    }

    /// Null if there is no such file.
    pub(super) fn json(&mut self, name: &str, edition: Edition) -> Result<serde_json::Value> {
        let Some(text) = self.text(name, edition)? else { return Ok(serde_json::Value::Null) };
        serde_json::from_str(&text)
            .map_err(|error| self.mistake(name, error.line(), &format!("this is not valid JSON: {error}")))
    }

    /// Null if there is no such file.
    pub(crate) fn yaml(&mut self, name: &str, edition: Edition) -> Result<yaml_serde::Value> {
        let text = self.text(name, edition)?.unwrap_or_default();
        let parse = || {
            let mut value: yaml_serde::Value = yaml_serde::from_str(&text)?;
            value.apply_merge().map(|()| value)
        };
        parse().map_err(|error| {
            let line = error.location().map_or(1, |place| place.line());
            self.mistake(name, line, &format!("this is not valid YAML: {error}"))
        })
    }

    pub(super) fn mistake(&self, name: &str, line: usize, problem: &str) -> Error {
        RecipeError::Foreign { file: format!("{}:{line}", self.path_of(name)), problem: problem.to_owned() }
            .into()
    }
}

/// One word for a shell.
pub(super) fn quoted(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).expect("only a NUL cannot be quoted").into_owned()
}

/// The value at `keys` within `table`.
pub(super) fn at<'a>(table: &'a toml::Value, keys: &[&str]) -> Option<&'a toml::Value> {
    keys.iter().try_fold(table, |table, key| table.get(key))
}

/// The texts in a list, or the keys of a table.
pub(super) fn names_in(value: Option<&toml::Value>) -> Vec<String> {
    match value {
        Some(toml::Value::Array(items)) => {
            items.iter().filter_map(|item| Some(item.as_str()?.to_owned())).collect()
        }
        Some(toml::Value::Table(table)) => table.keys().cloned().collect(),
        _ => Vec::new(),
    }
}
