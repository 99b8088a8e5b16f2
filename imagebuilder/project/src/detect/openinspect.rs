//! OpenInspect's scripts.

use super::Draft;
use super::folder::{Edition, Folder};
use crate::error::Result;

const SETUP: &str = ".openinspect/setup.sh";
const START: &str = ".openinspect/start.sh";

/// The detected languages' tools stay, since the scripts expect a machine that has them. Returns whether there was a script.
pub(super) fn detect(root: &mut Folder, draft: &mut Draft) -> Result<bool> {
    let setup = invocation(root, SETUP)?;
    let start = invocation(root, START)?;
    let has_any = setup.is_some() || start.is_some();
    if let Some(setup) = setup {
        // Such scripts install the dependencies, so they have to follow the lock files.
        draft.update = vec![setup];
        draft.inputs.push(SETUP.to_owned());
    }
    draft.starters.extend(start.map(|start| ("start", start)));
    Ok(has_any)
}

fn invocation(root: &mut Folder, path: &str) -> Result<Option<String>> {
    Ok(root.bytes(path, Edition::Committed)?.map(|script| {
        if script.starts_with("\u{feff}".as_bytes()) || script.windows(2).any(|pair| pair == b"\r\n") {
            format!(r#"bash -c "$(LC_ALL=C sed '1s/^\xef\xbb\xbf//; s/\r$//' {path})" {path}"#)
        } else {
            format!("bash {path}")
        }
    }))
}
