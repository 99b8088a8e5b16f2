//! `extends = "auto"`: a recipe on top of the detected one.

use rewarm_types::variables::substitute;
use toml::{Table, Value};

use super::RecipeText;
use super::base::KINDS;
use crate::detect::{self, Choices};
use crate::error::Result;
use crate::repository::Tree;

/// The lists to which a recipe adds. Any other list replaces the detected one.
const ADDED_TO: [&str; 7] = ["packages", "setup", "update", "migrate", "warm", "inputs", "restore"];

impl RecipeText {
    /// The whole recipe, if this one extends what is detected in the project's files.
    pub(crate) fn completed(self, tree: impl FnOnce() -> Result<Tree>) -> Result<Self> {
        let mut own: Table = self.text.parse().expect("it has been parsed before");
        if own.remove("extends").is_none() {
            return Ok(self);
        }
        let suite = own.get("base").and_then(|base| base.get("debian")?.as_str()).map(str::to_owned);
        let detected = detect::recipe(&mut tree()?, Choices { tools: self.recipe.base.tools, suite })?;
        let mut whole: Table = detected.text.parse().expect("it has been parsed before");
        make_way_in_base(&mut whole, &own);
        make_way_in_services(&mut whole, &mut own);
        extend_variables(&whole, &mut own);
        merge(&mut whole, own);
        Ok(Self { warnings: detected.warnings, pins: detected.pins, ..Self::of_table(&whole, self.origin)? })
    }
}

fn merge(whole: &mut Table, own: Table) {
    for (key, value) in own {
        match (whole.get_mut(&key), value) {
            (Some(Value::Table(detected)), Value::Table(own)) => merge(detected, own),
            (Some(Value::Array(detected)), Value::Array(own)) if ADDED_TO.contains(&&*key) => {
                detected.extend(own)
            }
            (_, value) => _ = whole.insert(key, value),
        }
    }
}

/// A base of another kind replaces the detected one.
fn make_way_in_base(whole: &mut Table, own: &Table) {
    let (Some(Value::Table(detected)), Some(own)) = (whole.get_mut("base"), own.get("base")) else { return };
    let Some((own_kind, _)) = KINDS.into_iter().find(|(kind, _)| own.get(kind).is_some()) else { return };
    for (kind, keys) in KINDS.into_iter().filter(|(kind, _)| *kind != own_kind) {
        detected.retain(|key, _| key != kind && !keys.contains(&key));
    }
}

/// A detected service goes if the recipe sets it to `false`, starts it another way, or uses its server under another name.
fn make_way_in_services(whole: &mut Table, own: &mut Table) {
    let Some(Value::Table(own)) = own.get_mut("services") else { return };
    if let Some(Value::Table(detected)) = whole.get_mut("services") {
        detected.retain(|name, service| match own.get(name) {
            Some(Value::Table(change)) => {
                let uses_another = change.get("use").is_some_and(|kind| Some(kind) != service.get("use"));
                !uses_another && !change.contains_key("run")
            }
            Some(_) => false,
            None => {
                service.get("use").is_none_or(|kind| own.values().all(|other| other.get("use") != Some(kind)))
            }
        });
    }
    own.retain(|_, service| service.is_table());
}

/// To a recipe that extends it, the detected recipe is part of the base. So `${base:PATH}` keeps its tools.
fn extend_variables(whole: &Table, own: &mut Table) {
    let Some(Value::Table(variables)) = own.get_mut("env") else { return };
    let detected = |inside: &str| {
        let name = inside.strip_prefix("base:")?.split(':').next()?;
        Some(whole.get("env")?.get(name)?.as_str()?.to_owned())
    };
    for (_, value) in variables.iter_mut() {
        *value = substitute(value.as_str().unwrap_or_default(), detected).into();
    }
}
