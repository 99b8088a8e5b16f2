//! Holds docs/configuration.md against the types that read `config.toml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use rewarm_types::session::Budget;
use serde_json::Value;

use crate::settings::config::Config;

const PAGE: &str = include_str!("../../../../docs/configuration.md");
const EXAMPLE_MARK: &str = "# example";

/// The lines of all the page's TOML blocks, which together are one file.
fn lines() -> Vec<&'static str> {
    PAGE.split("```toml\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines()).collect()
}

fn parse(lines: &[&str]) -> Config {
    Config::parse(&lines.join("\n"), Path::new("/config.toml")).unwrap()
}

/// The JSON pointer of each table in `value`.
fn tables(value: &Value, pointer: String) -> Vec<String> {
    let (own, children): (_, Vec<_>) = match value {
        Value::Object(table) => {
            (Some(pointer.clone()), table.iter().map(|(key, child)| (key.clone(), child)).collect())
        }
        Value::Array(items) => {
            (None, items.iter().enumerate().map(|(at, child)| (at.to_string(), child)).collect())
        }
        _ => return Vec::new(),
    };
    let below = children
        .into_iter()
        .flat_map(|(key, child)| tables(child, format!("{pointer}/{}", key.replace('/', "~1"))));
    own.into_iter().chain(below).collect()
}

/// The keys that a table takes, as the error for an unknown one lists them. `None` for a table whose keys are names.
fn accepted_keys(file: &Value, pointer: &str) -> Option<BTreeSet<String>> {
    let mut probe = file.clone();
    probe.pointer_mut(pointer).unwrap()["no_such_key"] = true.into();
    let message = serde_json::from_value::<Config>(probe).err()?.to_string();
    let (_, listed) = message.split_once("unknown field `no_such_key`, expected")?;
    Some(listed.split('`').skip(1).step_by(2).map(str::to_owned).collect())
}

#[test]
fn the_page_shows_every_key_and_no_other() {
    let lines = lines();
    parse(&lines);
    let file: Value = toml::from_str(&lines.join("\n")).unwrap();
    // Several tables may be of one type, and share its keys between them.
    let mut shown_by_type = BTreeMap::<BTreeSet<String>, BTreeSet<String>>::new();
    for pointer in tables(&file, String::new()) {
        if let Some(accepted) = accepted_keys(&file, &pointer) {
            let shown = file.pointer(&pointer).unwrap().as_object().unwrap().keys().cloned();
            shown_by_type.entry(accepted).or_default().extend(shown);
        }
    }
    assert!(shown_by_type.len() >= 20, "serde's message has changed: {shown_by_type:?}");
    // A key that excludes another in its table is shown in a comment.
    let is_in_comment = |key: &&String| lines.iter().any(|line| line.starts_with(&format!("# {key} = ")));
    for (accepted, shown) in &shown_by_type {
        let missing: Vec<_> = accepted.difference(shown).filter(|key| !is_in_comment(key)).collect();
        assert!(missing.is_empty(), "the table with {shown:?} lacks {missing:?}");
    }
}

#[test]
fn each_value_that_is_no_example_is_the_default() {
    let mut is_in_example_table = false;
    let mut defaults = lines();
    defaults.retain(|line| {
        if line.starts_with('[') {
            is_in_example_table = line.ends_with(EXAMPLE_MARK);
        }
        !is_in_example_table && !line.ends_with(EXAMPLE_MARK)
    });
    assert!(defaults.contains(&"[leases]"));
    let mut shown = parse(&defaults);
    // A budget that is left out has no values of its own. Its limits show in what it cuts another to.
    let unlimited = Budget { steps: Some(u32::MAX), time: Some(Duration::MAX), cost: None };
    assert_eq!(std::mem::take(&mut shown.sessions.budget), unlimited.within(Budget::default()));
    assert_eq!(shown, parse(&[]));
}
