//! OpenInspect's scripts, and Compose files.

use super::{Draft, read_manifest};
use crate::error::Result;
use crate::repository::Tree;

const SETUP: &str = ".openinspect/setup.sh";
const START: &str = ".openinspect/start.sh";
const COMPOSE_FILES: [&str; 4] = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"];

/// The detected languages' tools stay, since the scripts expect a machine that has them. Returns whether there was a script.
pub(super) fn detect_openinspect(tree: &mut Tree, draft: &mut Draft) -> Result<bool> {
    let [setup, start] = [invocation(tree, SETUP)?, invocation(tree, START)?];
    let has_any = setup.is_some() || start.is_some();
    if let Some(setup) = setup {
        // Such scripts install the dependencies, so they have to follow the lock files.
        draft.update = vec![setup];
        draft.inputs.push(SETUP.to_owned());
    }
    draft.starters.extend(start.map(|start| ("start", start)));
    Ok(has_any)
}

fn invocation(tree: &mut Tree, path: &str) -> Result<Option<String>> {
    let is_marked = tree.read(path, 3)?.is_some_and(|start| start == "\u{feff}".as_bytes());
    Ok(read_manifest(tree, path)?.map(|script| {
        if is_marked || script.contains("\r\n") {
            format!(r#"bash -c "$(LC_ALL=C sed '1s/^\xef\xbb\xbf//; s/\r$//' {path})" {path}"#)
        } else {
            format!("bash {path}")
        }
    }))
}

pub(super) fn detect_compose(tree: &Tree, draft: &mut Draft) {
    if COMPOSE_FILES.iter().any(|name| tree.has(name)) {
        draft.languages.push("Compose");
        (draft.needs_trixie, draft.docker) = (true, true);
        draft.machine.insert("memory", "4GiB".into());
        draft.starters.push(("compose", "docker compose up --build --detach --wait".to_owned()));
    }
}
