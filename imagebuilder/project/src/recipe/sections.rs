//! The recipe's keys, defaults and limits.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB, TIB};
use rewarm_network::HostPattern;

use super::document::{Document, Result, Schema, Table, Value};
use super::{BuildSection, HooksSection, MachineSection, NetworkSection, Recipe, base, services};

const MAX_CPUS: u8 = 64;

const ROOT: Schema = Schema {
    section: "",
    keys: &["base", "machine", "env", "build", "hooks", "services", "network", "checks"],
};
const MACHINE: Schema = Schema { section: "machine", keys: &["cpus", "memory", "disk", "user"] };
const BUILD: Schema =
    Schema { section: "build", keys: &["setup", "update", "migrate", "warm", "inputs", "timeout"] };
const HOOKS: Schema = Schema { section: "hooks", keys: &["restore"] };
const NETWORK: Schema = Schema { section: "network", keys: &["allow"] };
const SECTIONS: [&Schema; 6] = [&MACHINE, &base::SCHEMA, &BUILD, &HOOKS, &NETWORK, &services::SCHEMA];

pub(super) fn read(document: &Document) -> Result<Recipe> {
    let root = document.root().table(&ROOT, &SECTIONS)?;
    let section = |schema: &Schema| root.or_default(schema.section, |value| value.table(schema, &SECTIONS));
    let base = base::read(&section(&base::SCHEMA)?)?;
    let given = Vec::from_iter(base.docker.then(services::docker));
    Ok(Recipe {
        base,
        machine: machine(&section(&MACHINE)?)?,
        env: root.or_default("env", Value::environment)?,
        build: build(&section(&BUILD)?)?,
        hooks: HooksSection { restore: section(&HOOKS)?.or_default("restore", Value::commands)? },
        services: root.get("services", |value| services::read(value, given.clone()))?.unwrap_or(given),
        network: NetworkSection { allow: section(&NETWORK)?.get("allow", |hosts| hosts.list(host))? },
        checks: root.or_default("checks", checks)?,
    })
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
