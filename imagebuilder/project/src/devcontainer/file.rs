//! `devcontainer.json`, as a recipe.

use std::collections::BTreeMap;

use serde_json::Value;
use toml::Table;

use super::compose;
use super::feature::requests_in;
use super::keys::{self, Keys, folder_of, start_script, within_project, word};
use crate::RecipeError;
use crate::detect::{Draft, Edition, Folder};
use crate::error::Result;
use crate::repository::Tree;

const FOLDER: &str = ".devcontainer";

/// Keys for an editor, and rights that a container must ask for and a VM has anyway.
const WITHOUT_EFFECT: [&str; 18] = [
    "$schema",
    "appPort",
    "capAdd",
    "customizations",
    "extensions",
    "forwardPorts",
    "init",
    "name",
    "otherPortsAttributes",
    "overrideCommand",
    "portsAttributes",
    "postAttachCommand",
    "privileged",
    "securityOpt",
    "settings",
    "shutdownAction",
    "updateRemoteUserUID",
    "waitFor",
];

/// Fills `draft` and returns the file's path, unless there is no such file or it names no base.
pub(crate) fn detect(tree: &mut Tree, draft: &mut Draft) -> Result<Option<String>> {
    let checkout = format!("/workspaces/{}", tree.name());
    let root = &mut Folder::open(tree, "")?;
    let mut paths = vec![format!("{FOLDER}/devcontainer.json"), format!("{FOLDER}.json")];
    paths.extend(root.list(FOLDER)?.iter().map(|name| format!("{FOLDER}/{name}/devcontainer.json")));
    for file in paths {
        let Some(bytes) = root.bytes(&file, Edition::Committed)? else { continue };
        // The edited file's mistakes are named too, although the image is built from the committed one.
        keys::parse(&root.bytes(&file, Edition::Edited)?.unwrap_or_default(), &file)?;
        let mut keys = Keys::new(keys::parse(&bytes, &file)?, &file, &checkout);
        let mut section = Table::new();
        let folder = keys.text(&["workspaceFolder"])?;
        let mount = if keys.rest.contains_key("dockerComposeFile") {
            compose::add(&mut keys, root, draft, &mut section)?
        } else {
            add_base(&mut keys, draft)?;
            keys.text(&["workspaceMount"])?.and_then(|mount| target_of(&mount))
        };
        if draft.base.is_empty() {
            draft.warnings.push(format!(
                "{file} is ignored: it has no `image`, `build.dockerfile` or `dockerComposeFile`"
            ));
            return Ok(None);
        }
        place_checkout(&mut keys, mount, folder);
        add_machine(&mut keys, draft)?;
        add_commands(&mut keys, draft, &mut section)?;
        add_features(&mut keys, &mut section)?;
        draft.devcontainer = Some(section);
        draft.warnings.extend(ignored(keys));
        return Ok(Some(file));
    }
    Ok(None)
}

/// Paths in the file are relative to its folder.
pub(super) fn project_path(keys: &Keys, path: &str) -> Result<String, RecipeError> {
    let found = match path.strip_prefix(&keys.checkout) {
        Some(rest) => within_project("", rest),
        None => within_project(folder_of(&keys.file), path),
    };
    found.ok_or_else(|| keys.refuse(format!("{path:?} is outside the project")))
}

fn add_base(keys: &mut Keys, draft: &mut Draft) -> Result<(), RecipeError> {
    let mut set = |key: &str, value: toml::Value| _ = draft.base.insert(key.to_owned(), value);
    let Some(dockerfile) = keys.text(&["build.dockerfile", "dockerFile"])? else {
        keys.text(&["image"])?.into_iter().for_each(|image| set("oci", image.into()));
        return Ok(());
    };
    let context = keys.text(&["build.context", "context"])?.unwrap_or_default();
    set("dockerfile", project_path(keys, &dockerfile)?.into());
    set("context", project_path(keys, &context)?.into());
    keys.text(&["build.target"])?.into_iter().for_each(|target| set("target", target.into()));
    let args = keys.variables("build.args", &BTreeMap::new())?;
    if !args.is_empty() {
        set("args", args.into());
    }
    Ok(())
}

/// Reads `source=...,target=...,type=bind`.
fn target_of(mount: &str) -> Option<String> {
    let target = |part: &str| {
        ["target=", "dst=", "destination="]
            .iter()
            .find_map(|key| part.trim().strip_prefix(key).map(str::to_owned))
    };
    mount.split(',').find_map(target)
}

/// `mount` is where the project is mounted, and `folder` where its commands run, which is usually the same.
fn place_checkout(keys: &mut Keys, mount: Option<String>, folder: Option<String>) {
    let tidy =
        |path: Option<String>| Some(path?.trim_end_matches('/').to_owned()).filter(|path| !path.is_empty());
    let checkout = tidy(mount).unwrap_or(keys.checkout.clone());
    keys.folder = tidy(folder).unwrap_or(checkout.clone());
    let is_within = keys.folder.starts_with(&format!("{checkout}/"));
    keys.checkout = if is_within { checkout } else { keys.folder.clone() };
}

fn add_machine(keys: &mut Keys, draft: &mut Draft) -> Result<(), RecipeError> {
    keys.add_environment(&mut draft.env)?;
    let mut set = |key: &str, value: toml::Value| _ = draft.machine.insert(key.to_owned(), value);
    keys.text(&["remoteUser"])?.into_iter().for_each(|user| set("user", user.into()));
    set("workspace", keys.checkout.clone().into());
    if let Some(cpus) = keys.rest.remove("hostRequirements.cpus") {
        // JSON does not tell 2 from 2.0.
        let whole =
            word(&cpus).parse::<f64>().ok().and_then(|cpus| cpus.ceil().to_string().parse::<i64>().ok());
        set("cpus", whole.ok_or_else(|| keys.refuse("`hostRequirements.cpus` must be a number"))?.into());
    }
    for (theirs, ours) in [("hostRequirements.memory", "memory"), ("hostRequirements.storage", "disk")] {
        // Its `gb` is 1,024 `mb`, and a bare number is bytes.
        let size = keys.text(&[theirs])?.map(|size| match size.parse::<u64>() {
            Ok(bytes) => format!("{bytes}B"),
            Err(_) => size.to_uppercase().replace("IB", "B").replace('B', "iB"),
        });
        size.into_iter().for_each(|size| set(ours, size.into()));
    }
    Ok(())
}

fn add_commands(keys: &mut Keys, draft: &mut Draft, section: &mut Table) -> Result<(), RecipeError> {
    draft.setup.extend(keys.command("onCreateCommand")?);
    draft.update.extend(keys.command("postCreateCommand")?);
    let start = start_script(&Vec::from_iter(keys.command("postStartCommand")?));
    draft.starters.extend(start.map(|start| ("start", start)));
    let own = [
        ("container_user", keys.text(&["containerUser"])?.map(toml::Value::from)),
        ("user_env_probe", keys.text(&["userEnvProbe"])?.map(toml::Value::from)),
        ("update_content", keys.command("updateContentCommand")?.map(|command| vec![command].into())),
    ];
    section.extend(own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    Ok(())
}

fn add_features(keys: &mut Keys, section: &mut Table) -> Result<(), RecipeError> {
    let in_recipe = |keys: &Keys, id: &str| {
        if id.starts_with('.') {
            project_path(keys, id).map(|folder| format!("./{folder}"))
        } else {
            Ok(id.to_owned())
        }
    };
    let wanted = keys.rest.remove("features").unwrap_or(Value::Null);
    let mut features = Table::new();
    for request in requests_in(&wanted).map_err(|problem| keys.refuse(format!("`features` {problem}")))? {
        let options = request.options.into_iter().map(|(name, value)| (name, keys.expand(&value, |_| None)));
        let options = BTreeMap::from_iter(options);
        features.insert(in_recipe(keys, &request.id)?, options.into());
    }
    let order = keys.texts("overrideFeatureInstallOrder");
    let order = order.iter().map(|id| in_recipe(keys, id)).collect::<Result<Vec<_>, _>>()?;
    section.extend((!order.is_empty()).then(|| ("feature_order".to_owned(), order.into())));
    section.extend((!features.is_empty()).then(|| ("features".to_owned(), features.into())));
    Ok(())
}

fn ignored(Keys { file, rest, withheld, .. }: Keys) -> Option<String> {
    let unused = rest.into_iter().map(|(key, _)| key).filter(|key| !WITHOUT_EFFECT.contains(&&**key));
    let mut names: Vec<_> = withheld.into_iter().chain(unused).collect();
    names.sort();
    names.dedup();
    (!names.is_empty()).then(|| format!("ignored in {file}: {}", names.join(", ").escape_debug()))
}
