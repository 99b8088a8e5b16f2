//! The records of a host that the first release filled, without its blocks, and what that release listed of them.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

pub(crate) const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/host-1.tar.gz");

/// What a daemon works out from the time or from its own host.
const PASSING: [&str; 2] = ["next", "pid"];

pub(crate) fn unpacked() -> (Sandbox, Value) {
    let sandbox = Sandbox::new(env!("CARGO_BIN_EXE_rewarm").as_ref());
    std::fs::copy(ARCHIVE, sandbox.path("host.tar.gz")).unwrap();
    let listed = sandbox.sh(r#"tar xf host.tar.gz; mv data "$REWARM_DATA_DIR"; cat listed.json"#);
    (sandbox, serde_json::from_str(&listed).unwrap())
}

/// The output of each command that shows what a host has, by that command.
pub(crate) fn listings(sandbox: &Sandbox) -> Value {
    let session = sandbox.json(&["session", "list"])[0]["id"].as_str().unwrap().to_owned();
    let lists = ["disk", "image", "snapshot", "vm", "session", "token", "secret", "memory"]
        .map(|kind| format!("{kind} list"));
    let others =
        ["image schedule".to_owned(), "image logs app".to_owned(), format!("session events {session}")];
    let output = |command: String| {
        let output = sandbox.json(&command.split(' ').collect::<Vec<_>>());
        assert_ne!(output, json!([]), "{command}");
        (command, output)
    };
    lists.into_iter().chain(others).map(output).collect()
}

/// The host must list all that it did `before`. It may say more about each thing.
#[track_caller]
pub(crate) fn assert_listed(sandbox: &Sandbox, before: &Value) {
    let mut differences = Vec::new();
    compare("", before, &listings(sandbox), &mut differences);
    assert!(differences.is_empty(), "{differences:#?}");
    let found = sandbox.json(&["session", "list", "gO", "--person", "ada", "--state", "pushed"]);
    assert_eq!(found[0]["id"], before["session list"][0]["id"]);
}

fn compare(path: &str, before: &Value, after: &Value, differences: &mut Vec<String>) {
    match (before, after) {
        (Value::Object(fields), Value::Object(_)) => {
            for (name, value) in fields.iter().filter(|(name, _)| !PASSING.contains(&name.as_str())) {
                compare(&format!("{path}/{name}"), value, &after[name], differences);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| compare(path, old, new, differences));
        }
        // A daemon has a lease's deadline more exactly in memory than in its row.
        (Value::String(old), Value::String(new)) if path.ends_with("deadline") && old[..23] == new[..23] => {}
        _ if before == after => {}
        _ => differences.push(format!("{path} was {before}, and is {after}")),
    }
}
