//! The recipe's keys, defaults and limits.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB, TIB};
use rewarm_network::HostPattern;

use super::document::{Document, Result, Schema, Table, Value};
use super::{
    BaseSection, BuildSection, HooksSection, MachineSection, NetworkSection, Recipe, base, devcontainer,
    services,
};

const MAX_CPUS: u8 = 64;

const ROOT: Schema = Schema {
    section: "",
    keys: &[
        "extends",
        "base",
        "tools",
        "machine",
        "env",
        "build",
        "hooks",
        "services",
        "network",
        "checks",
        "test",
        "devcontainer",
    ],
};
const MACHINE: Schema = Schema { section: "machine", keys: &["cpus", "memory", "disk", "user", "workspace"] };
const BUILD: Schema =
    Schema { section: "build", keys: &["setup", "update", "migrate", "warm", "inputs", "timeout"] };
const HOOKS: Schema = Schema { section: "hooks", keys: &["restore"] };
const NETWORK: Schema = Schema { section: "network", keys: &["allow"] };
const TEST: Schema = Schema { section: "test", keys: &["run"] };
const SECTIONS: [&Schema; 6] = [&MACHINE, &base::SCHEMA, &BUILD, &HOOKS, &NETWORK, &services::SCHEMA];

pub(super) fn read(document: &Document) -> Result<Recipe> {
    let root = document.root().table(&ROOT, &SECTIONS)?;
    let section = |schema: &Schema| root.or_default(schema.section, |value| value.table(schema, &SECTIONS));
    let is_partial = root.get("extends", extends)?.is_some();
    let mut recipe = Recipe {
        base: BaseSection {
            tools: root.or_default("tools", base::tools)?,
            ..base::read(&section(&base::SCHEMA)?)?
        },
        machine: machine(&section(&MACHINE)?)?,
        env: root.or_default("env", Value::environment)?,
        build: build(&section(&BUILD)?)?,
        hooks: HooksSection { restore: section(&HOOKS)?.or_default("restore", Value::commands)? },
        services: Vec::new(),
        network: NetworkSection { allow: section(&NETWORK)?.get("allow", |hosts| hosts.list(host))? },
        checks: root.or_default("checks", checks)?,
        test: section(&TEST)?.or_default("run", Value::command_or_commands)?,
        devcontainer: root.get("devcontainer", devcontainer::read)?,
    };
    recipe.services.extend(recipe.base.docker.then(services::docker));
    root.get("services", |value| {
        if is_partial { services::check_parts(value) } else { services::add(value, &mut recipe) }
    })?;
    Ok(recipe)
}

fn extends(value: &Value) -> Result<()> {
    if value.text()? == "auto" { Ok(()) } else { Err(value.refuse(r#"can only be "auto""#)) }
}

fn workspace(value: &Value) -> Result<String> {
    let path = value.text()?;
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let is_within_default = parts.len() > 1 && parts[0] == "workspace";
    if !path.starts_with('/')
        || parts.is_empty()
        || parts.contains(&"..")
        || parts.contains(&".")
        || is_within_default
    {
        return Err(value.refuse("must be an absolute path, and neither / nor within /workspace"));
    }
    Ok(format!("/{}", parts.join("/")))
}

fn machine(table: &Table) -> Result<MachineSection> {
    let cpus = |value: &Value| {
        let cpus = u8::try_from(value.integer()?).ok().filter(|cpus| (1..=MAX_CPUS).contains(cpus));
        cpus.ok_or_else(|| value.refuse(format!("must be from 1 to the limit of {MAX_CPUS} vCPUs")))
    };
    let memory = table.get("memory", |value| size_within(value, 128 * MIB, 512 * GIB))?.unwrap_or(GIB);
    let disk = table.get("disk", |value| size_within(value, MIB, 16 * TIB))?.unwrap_or(16 * GIB);
    Ok(MachineSection {
        cpus: table.get("cpus", cpus)?.unwrap_or(2),
        memory: memory.next_multiple_of(2 * MIB),
        disk: disk.next_multiple_of(MIB),
        user: table.get("user", Value::user)?,
        workspace: table.get("workspace", workspace)?,
    })
}

fn size_within(value: &Value, min_bytes: u64, max_bytes: u64) -> Result<u64> {
    match value.size_bytes()? {
        bytes if bytes < min_bytes => {
            Err(value.refuse(format!("must be at least {:.0}", ByteSize(min_bytes))))
        }
        bytes if bytes > max_bytes => {
            Err(value.refuse(format!("is over the limit of {:.0}", ByteSize(max_bytes))))
        }
        bytes => Ok(bytes),
    }
}

fn build(table: &Table) -> Result<BuildSection> {
    Ok(BuildSection {
        setup: table.or_default("setup", Value::commands)?,
        update: table.or_default("update", Value::commands)?,
        migrate: table.or_default("migrate", Value::commands)?,
        warm: table.or_default("warm", Value::commands)?,
        inputs: table.or_default("inputs", |inputs| inputs.list(input))?,
        timeout: table.get("timeout", Value::duration)?.unwrap_or(Duration::from_mins(30)),
    })
}

pub(super) fn input(value: &Value) -> Result<String> {
    let path = value.text()?;
    if path.is_empty() || path.starts_with('/') || path.split('/').any(|part| part == "..") {
        return Err(value.refuse(format!("takes paths inside the project, and {path:?} is not one")));
    }
    if path.contains('*') {
        return Err(
            value.refuse(format!("takes no patterns such as {path:?}; name the files, or their folder"))
        );
    }
    Ok(path)
}

fn host(value: &Value) -> Result<HostPattern> {
    value.text()?.parse().map_err(|error| value.refuse(format!("is wrong: {error}")))
}

fn checks(value: &Value) -> Result<BTreeMap<String, String>> {
    value.entries()?.into_iter().map(|(name, check)| Ok((name.to_owned(), check.command()?))).collect()
}
