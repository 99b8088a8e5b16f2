//! Node projects.

use rewarm_conda::Tool;
use serde_json::Value;

use super::folder::{Edition, Folder};
use super::pins::Pin;
use super::ranges::Tilde;
use super::{Draft, OWN_PREFIX, needs};
use crate::error::Result;

/// How to use one package manager.
struct Manager {
    /// What npm installs to get it, with a version.
    package: Option<String>,
    install: &'static str,
    test: &'static str,
    /// For a workspace whose root has no test of its own.
    test_members: &'static str,
}

pub(super) fn is_in(folder: &Folder) -> bool {
    folder.has("package.json")
}

pub(super) fn detect(folder: &mut Folder, draft: &mut Draft) -> Result<()> {
    let edited = folder.json("package.json", Edition::Edited)?;
    let manifest = folder.json("package.json", Edition::Committed)?;
    let script = |name: &str| manifest["scripts"][name].as_str();
    // That is the test which `npm init` writes.
    let has_test = script("test").is_some_and(|test| !test.contains("no test specified"));
    let members = members(folder, &manifest)?;
    // Projects in other languages often have a package.json only for a formatter.
    if folder.is_top()
        && !draft.languages.is_empty()
        && !has_test
        && script("build").is_none()
        && members.is_empty()
    {
        return Ok(());
    }
    let volta = Pin::of_range(folder, "package.json", edited["volta"]["node"].as_str(), Tilde::Patches);
    let engines = Pin::of_range(folder, "package.json", edited["engines"]["node"].as_str(), Tilde::Patches);
    draft.want(Tool::Node, folder, volta.or(engines))?;
    for manifest in members.iter().chain([&edited]) {
        let tables = ["dependencies", "devDependencies", "peerDependencies"]
            .into_iter()
            .filter_map(|key| manifest[key].as_object());
        draft.add_needs(needs::NODE, tables.flat_map(|table| table.keys()));
    }
    // node-gyp is a Python program.
    draft.add_packages(["python3"]);
    draft.set_env([
        ("npm_config_prefix", OWN_PREFIX),
        ("npm_config_update_notifier", "false"),
        ("YARN_NODE_LINKER", "node-modules"),
    ]);

    let manager = choose_manager(folder, manifest["packageManager"].as_str().unwrap_or_default())?;
    if let Some(package) = &manager.package {
        draft.add_setup(&format!("npm install --global --force {package}"));
    }
    draft.update.push(folder.command(manager.install));
    if has_test {
        draft.tests.push(folder.command(manager.test));
    } else if !members.is_empty() {
        draft.tests.push(folder.command(manager.test_members));
    }
    Ok(())
}

/// The `package.json` of each member of a workspace.
fn members(folder: &mut Folder, manifest: &Value) -> Result<Vec<Value>> {
    let own = manifest["workspaces"].as_array().or(manifest["workspaces"]["packages"].as_array());
    let pnpm = folder.yaml("pnpm-workspace.yaml", Edition::Committed)?;
    let of_pnpm = pnpm["packages"].as_sequence().into_iter().flatten().filter_map(|pattern| pattern.as_str());
    let mut members = Vec::new();
    for pattern in own.into_iter().flatten().filter_map(Value::as_str).chain(of_pnpm) {
        for path in folder.matching(pattern)? {
            members.push(folder.json(&format!("{path}/package.json"), Edition::Edited)?);
        }
    }
    members.retain(Value::is_object);
    Ok(members)
}

/// `pinned` is such as `pnpm@9.1.0+sha512.0f`. Managers come from npm's registry, since mirrors carry no other site.
fn choose_manager(folder: &mut Folder, pinned: &str) -> Result<Manager> {
    let (pinned_name, pinned_version) =
        pinned.split('+').next().unwrap_or_default().split_once('@').unwrap_or_default();
    let is_version = pinned_version.split('.').all(|part| part.parse::<u32>().is_ok());
    let version = |by_lock: &'static str| if is_version { pinned_version } else { by_lock };
    let uses =
        |name: &str, locks: &[&str]| pinned_name == name || pinned_name.is_empty() && folder.has_any(locks);

    Ok(if uses("pnpm", &["pnpm-lock.yaml", "pnpm-workspace.yaml"]) {
        let lock = folder.text_or_empty("pnpm-lock.yaml")?;
        let format = lock
            .split_once("lockfileVersion:")
            .map_or("", |(_, rest)| rest.trim_start_matches([' ', '\'', '"']));
        let by_lock = match format.chars().next() {
            Some('5') => "7",
            Some('6') => "8",
            _ => "10",
        };
        Manager {
            package: Some(format!("pnpm@{}", version(by_lock))),
            install: if lock.is_empty() {
                "CI=true pnpm install --no-lockfile"
            } else {
                "CI=true pnpm install --frozen-lockfile"
            },
            test: "pnpm test",
            test_members: "pnpm --recursive test",
        }
    } else if uses("yarn", &["yarn.lock"]) {
        let version =
            version(if folder.text_or_empty("yarn.lock")?.contains("__metadata:") { "4" } else { "1" });
        if version.split('.').next() == Some("1") {
            Manager {
                package: Some(format!("yarn@{version}")),
                install: "yarn install --pure-lockfile --non-interactive",
                test: "yarn test",
                test_members: "yarn workspaces run test",
            }
        } else {
            Manager {
                package: Some(format!("@yarnpkg/cli-dist@{version}")),
                install: "yarn install",
                test: "yarn test",
                test_members: "yarn workspaces foreach --all run test",
            }
        }
    } else if uses("bun", &["bun.lock", "bun.lockb"]) {
        Manager {
            package: Some(format!("bun@{}", version("1"))),
            install: "bun install --no-save",
            test: "bun run test",
            test_members: "bun run --filter '*' test",
        }
    } else {
        Manager {
            package: (pinned_name == "npm" && is_version).then(|| format!("npm@{pinned_version}")),
            // Unlike `npm ci`, this keeps what is installed and accepts a lock file that lags behind package.json.
            install: "npm install --no-save --no-audit --no-fund",
            test: "npm test --",
            test_members: "npm test --workspaces --if-present --",
        }
    })
}
