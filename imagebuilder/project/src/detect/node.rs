//! Node projects.
//!
//! npm comes from corepack, because Debian's `npm` is several hundred packages.

use serde_json::Value;

use super::{CERTIFICATES, Draft, read_manifest};
use crate::error::Result;
use crate::repository::Tree;

/// Enough of a lock file to hold the version of its format.
const LOCK_HEADER_BYTES: u64 = 1024;

pub(super) fn detect(tree: &mut Tree, draft: &mut Draft) -> Result<()> {
    let Some(manifest) = read_manifest(tree, "package.json")? else {
        return Ok(());
    };
    let manifest: Value = serde_json::from_str(&manifest).unwrap_or_default();
    // Projects in other languages often have a package.json only for a formatter.
    if !draft.languages.is_empty() && manifest.pointer("/scripts/test").is_none() {
        return Ok(());
    }
    draft.languages.push("Node");
    draft.needs_trixie = true;
    draft.packages.extend(["nodejs", "node-corepack"]);
    draft.set_env([
        ("NODE_EXTRA_CA_CERTS", CERTIFICATES.to_owned()),
        ("COREPACK_ENABLE_AUTO_PIN", "0".to_owned()),
        // `npm test` is to work in a project that pins another manager.
        ("COREPACK_ENABLE_STRICT", "0".to_owned()),
        ("YARN_NODE_LINKER", "node-modules".to_owned()),
        ("COREPACK_DEFAULT_TO_LATEST", "0".to_owned()),
        ("npm_config_update_notifier", "false".to_owned()),
    ]);

    draft.setup.push("corepack enable --install-directory /usr/local/bin npm pnpm".to_owned());
    draft.setup.push("corepack install --global npm@10".to_owned());
    let (setup, install) = choose_manager(tree, manifest["packageManager"].as_str().unwrap_or_default())?;
    draft.setup.extend(setup.map(str::to_owned));
    draft.update.push(install.to_owned());
    Ok(())
}

/// Returns the command that installs the project's manager, unless that is npm, and the one that runs it.
fn choose_manager(tree: &mut Tree, pinned: &str) -> Result<(Option<&'static str>, &'static str)> {
    let mut header = |name| -> Result<_> {
        Ok(tree.read(name, LOCK_HEADER_BYTES)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    };
    let is_allowed = |manager| pinned.is_empty() || pinned.starts_with(manager);
    if let Some(lock) = header("pnpm-lock.yaml")?.filter(|_| is_allowed("pnpm@")) {
        let format =
            lock.split_once("lockfileVersion:").map(|(_, rest)| rest.trim_start_matches([' ', '\'', '"']));
        let setup = match format.and_then(|format| format.chars().next()) {
            Some('5') => "corepack install --global pnpm@7",
            Some('6') => "corepack install --global pnpm@8",
            _ => "corepack install --global pnpm@10",
        };
        return Ok((Some(setup), "CI=true pnpm install --frozen-lockfile"));
    }
    // corepack would fetch Yarn from a site of its own, which package mirrors do not carry.
    if let Some(lock) = header("yarn.lock")?.filter(|_| is_allowed("yarn@")) {
        return Ok(if lock.contains("__metadata:") {
            (Some("npm install --global --prefix /usr/local @yarnpkg/cli-dist@4"), "yarn install")
        } else {
            (
                Some("npm install --global --prefix /usr/local yarn@1"),
                "yarn install --pure-lockfile --non-interactive",
            )
        });
    }
    // Unlike `npm ci`, this keeps what is installed and accepts a lock file that lags behind package.json.
    Ok((None, "npm install --no-save --no-audit --no-fund"))
}
