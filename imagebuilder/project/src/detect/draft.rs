//! A recipe that is being put together, and its text.

use std::collections::BTreeMap;
use std::fmt::Write;

use toml::Value;

use crate::RecipeText;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Draft {
    pub(super) languages: Vec<&'static str>,
    /// The keys of a base that is not Debian.
    pub(super) base: Vec<(&'static str, Value)>,
    /// Whether bookworm's tools are too old.
    pub(super) needs_trixie: bool,
    pub(super) packages: Vec<&'static str>,
    pub(super) docker: bool,
    pub(super) machine: BTreeMap<&'static str, Value>,
    pub(super) env: BTreeMap<String, String>,
    pub(super) setup: Vec<String>,
    pub(super) update: Vec<String>,
    pub(super) warm: Vec<String>,
    pub(super) inputs: Vec<String>,
    /// By name, commands that start something and then end.
    pub(super) starters: Vec<(&'static str, String)>,
    pub(super) warnings: Vec<String>,
}

impl Draft {
    pub(super) fn set_env<const COUNT: usize>(&mut self, variables: [(&str, String); COUNT]) {
        self.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
    }

    pub(super) fn finish(mut self, origin: String) -> Result<RecipeText> {
        let warnings = std::mem::take(&mut self.warnings);
        Ok(RecipeText { warnings, ..RecipeText::new(self.into_toml().as_bytes(), origin)? })
    }

    fn into_toml(mut self) -> String {
        if self.base.is_empty() {
            let suite = if self.needs_trixie { "trixie" } else { "bookworm" };
            self.base = vec![("debian", suite.into()), ("packages", self.packages.into())];
        }
        self.base.extend(self.docker.then_some(("docker", true.into())));
        self.machine.entry("memory").or_insert("2GiB".into());
        let lists =
            [("setup", self.setup), ("update", self.update), ("warm", self.warm), ("inputs", self.inputs)];
        let build = lists.into_iter().filter(|(_, items)| !items.is_empty()).map(|(key, items)| {
            let lines: String =
                items.into_iter().map(|item| format!("    {},\n", Value::from(item))).collect();
            (key, format!("[\n{lines}]"))
        });
        let mut text = String::new();
        section(&mut text, "base", self.base);
        section(&mut text, "machine", self.machine);
        section(&mut text, "env", self.env.iter().map(|(name, value)| (&**name, Value::from(&**value))));
        section(&mut text, "build", build);
        for (name, run) in self.starters {
            let keys = [("run", Value::from(run)), ("once", true.into()), ("ready_timeout", "20m".into())];
            section(&mut text, &format!("services.{name}"), keys);
        }
        text
    }
}

/// An empty one is left out.
fn section<'a>(
    text: &mut String,
    name: &str,
    keys: impl IntoIterator<Item = (&'a str, impl std::fmt::Display)>,
) {
    for (index, (key, value)) in keys.into_iter().enumerate() {
        if index == 0 {
            _ = writeln!(text, "{}[{name}]", if text.is_empty() { "" } else { "\n" });
        }
        let is_bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        _ = if is_bare { writeln!(text, "{key} = {value}") } else { writeln!(text, "{key:?} = {value}") };
    }
}
