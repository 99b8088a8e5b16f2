//! A recipe that is being put together, and its text.

use std::collections::{BTreeMap, BTreeSet};

use rewarm_conda::Tool;
use toml::{Table, Value};

use super::Choices;
use super::pins::Pin;
use super::servers::Server;
use crate::RecipeText;
use crate::error::Result;

#[derive(Default)]
pub(crate) struct Draft {
    pub(super) chosen: Choices,
    /// Whether only `tests` will be used, on a machine that was set up some other way.
    pub(super) is_for_tests_only: bool,
    /// A Compose file often describes production, so it is run only by a recipe that someone will read.
    pub(super) may_run_compose: bool,

    pub(super) languages: Vec<&'static str>,
    /// The tools that the project needs, in any version unless it pins one.
    pub(super) wanted: BTreeMap<Tool, Option<Pin>>,
    pub(super) packages: BTreeSet<String>,
    /// Whether one of those is only in that release.
    pub(super) needs_trixie: bool,
    /// The servers that the project has drivers for.
    pub(super) drivers: BTreeSet<Tool>,

    pub(crate) base: Table,
    pub(super) tools: Table,
    pub(crate) machine: Table,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) setup: Vec<String>,
    pub(crate) update: Vec<String>,
    pub(super) migrate: Vec<String>,
    pub(super) warm: Vec<String>,
    pub(super) inputs: Vec<String>,
    pub(super) tests: Vec<String>,
    pub(crate) servers: Vec<Server>,
    /// By name, commands that start something and then end.
    pub(crate) starters: Vec<(&'static str, String)>,
    pub(crate) devcontainer: Option<Table>,
    pub(crate) warnings: Vec<String>,
}

impl Draft {
    pub(super) fn set_env<'a>(&mut self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) {
        self.env.extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    pub(super) fn add_packages<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        self.packages.extend(names.into_iter().map(str::to_owned));
    }

    /// Adds a step that must not look at the checkout, so that other projects can share its result.
    pub(super) fn add_setup(&mut self, command: &str) {
        let step = format!("cd / && {command}");
        if !self.setup.contains(&step) {
            self.setup.push(step);
        }
    }

    pub(super) fn finish(self, origin: String) -> Result<RecipeText> {
        let warnings = self.warnings.clone();
        let pins = self.wanted.iter().filter_map(|(tool, pin)| Some((*tool, pin.as_ref()?.file.clone())));
        let versioned_servers =
            self.servers.iter().filter_map(|server| Some((server.tool, server.file.clone()?)));
        let pins = pins.chain(versioned_servers).collect();
        Ok(RecipeText { warnings, pins, ..RecipeText::of_table(&self.into_table(), origin)? })
    }

    fn into_table(mut self) -> Table {
        self.machine.entry("memory").or_insert("2GiB".into());
        let lists = [
            ("setup", self.setup),
            ("update", self.update),
            ("migrate", self.migrate),
            ("warm", self.warm),
            ("inputs", self.inputs),
        ];
        let mut services: Table =
            self.servers.iter().map(|server| (server.name.clone(), server.table().into())).collect();
        for (name, run) in self.starters {
            let keys = [("run", Value::from(run)), ("once", true.into()), ("ready_timeout", "20m".into())];
            services.insert(name.to_owned(), table_of(keys).into());
        }
        let sections = [
            ("base", self.base),
            ("tools", self.tools),
            ("machine", self.machine),
            ("env", self.env.into_iter().map(|(name, value)| (name, value.into())).collect()),
            ("build", table_of(lists.into_iter().filter(|(_, items)| !items.is_empty()))),
            ("services", services),
            ("test", table_of((!self.tests.is_empty()).then_some(("run", self.tests)))),
        ];
        let filled = sections.into_iter().filter(|(_, section)| !section.is_empty());
        table_of(filled.chain(self.devcontainer.map(|section| ("devcontainer", section))))
    }
}

pub(super) fn table_of<'a>(keys: impl IntoIterator<Item = (&'a str, impl Into<Value>)>) -> Table {
    keys.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect()
}
