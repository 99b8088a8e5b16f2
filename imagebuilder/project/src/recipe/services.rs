//! The recipe's services, and the order in which they start.

use std::time::Duration;

use super::document::{Result, Schema, Table, Value};
use super::{Recipe, Service, servers};

const MAX_SERVICES: usize = 256;

pub(super) const SCHEMA: Schema = Schema {
    section: "services.NAME",
    keys: &[
        "run",
        "ready",
        "ready_timeout",
        "restart_on_sync",
        "once",
        "after",
        "user",
        "env",
        "use",
        "version",
        "password",
        "database",
        "port",
    ],
};

/// The keys that go only with `run`, and those that go only with `use`.
const OWN_KEYS: [&str; 5] = ["run", "ready", "restart_on_sync", "once", "after"];
const READY_MADE_KEYS: [&str; 4] = ["version", "password", "database", "port"];

/// Containers are made inside the workload's cgroup, so that they are frozen and thawed with it. The socket belongs
/// to the group of whoever owns the checkout.
const DOCKERD: &str = "exec dockerd --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent /workload/docker \
                       --group $(stat -c %g .)";

/// What `[base] docker` runs.
pub(super) fn docker() -> Service {
    Service {
        name: "docker".to_owned(),
        run: DOCKERD.to_owned(),
        ready: Some("[ -S /run/docker.sock ] && docker version".to_owned()),
        ready_timeout: Duration::from_mins(10),
        restart_on_sync: false,
        after: Vec::new(),
        user: Some("root".to_owned()),
        env: Default::default(),
        is_ready_made: false,
    }
}

/// Checks what can be checked of services that change or remove those of the detected recipe.
pub(super) fn check_parts(value: &Value) -> Result<()> {
    for (name, value) in value.entries()?.into_iter().filter(|(_, value)| value.boolean() != Ok(false)) {
        value.check_name(name)?;
        let table = value.table(&SCHEMA, &[])?;
        table.get("use", servers::kind)?;
        table.get("version", Value::versions)?;
    }
    Ok(())
}

/// Adds the ready-made services, and then the others in the file's order, except that each waits for those in its `after`.
pub(super) fn add(value: &Value, recipe: &mut Recipe) -> Result<()> {
    let entries = value.entries()?;
    if entries.len() > MAX_SERVICES {
        return Err(value.refuse(format!("is over the limit of {MAX_SERVICES} services")));
    }
    let given: Vec<_> = recipe.services.iter().map(|service| service.name.clone()).collect();
    let names: Vec<_> =
        given.iter().map(String::as_str).chain(entries.iter().map(|(name, _)| *name)).collect();
    let mut waiting = Vec::new();
    for (name, value) in &entries {
        if given.iter().any(|given| given == name) {
            return Err(value.refuse("is started by `[base] docker` already"));
        }
        value.check_name(name)?;
        let table = value.table(&SCHEMA, &[])?;
        if table.has("use") {
            refuse_any(&table, &OWN_KEYS, "does not go with `use`")?;
            servers::add(name, value, &table, recipe)?;
        } else {
            refuse_any(&table, &READY_MADE_KEYS, "goes with `use` only")?;
            waiting.push((service(name, value, &table, &names)?, value));
        }
    }

    let started = &mut recipe.services;
    while let Some((_, first)) = waiting.first() {
        let has_started = |name: &String| started.iter().any(|service| service.name == *name);
        let Some(next) = waiting.iter().position(|(service, _)| service.after.iter().all(has_started)) else {
            let stuck: Vec<_> = waiting.iter().map(|(service, _)| service.name.as_str()).collect();
            return Err(
                first.refuse(format!("can never start: `after` forms a cycle among {}", stuck.join(", ")))
            );
        };
        started.push(waiting.remove(next).0);
    }
    Ok(())
}

fn refuse_any(table: &Table, keys: &[&str], problem: &str) -> Result<()> {
    keys.iter().try_for_each(|key| table.get::<()>(key, |value| Err(value.refuse(problem))).map(drop))
}

fn service(name: &str, value: &Value, table: &Table, names: &[&str]) -> Result<Service> {
    let other_service = |value: &Value| match value.text()? {
        other if names.contains(&other.as_str()) => Ok(other),
        other => Err(value.refuse(format!("names {other:?}, but the services are {}", names.join(", ")))),
    };
    let service = Service {
        name: name.to_owned(),
        run: table
            .get("run", Value::command)?
            .ok_or_else(|| value.refuse("needs `run`, the command that starts it, or `use`"))?,
        ready: table.get("ready", Value::command)?,
        ready_timeout: table.get("ready_timeout", Value::duration)?.unwrap_or(Duration::from_mins(2)),
        restart_on_sync: table.get("restart_on_sync", Value::boolean)?.unwrap_or(true),
        after: table.or_default("after", |after| after.list(other_service))?,
        user: table.get("user", Value::user)?,
        env: table.or_default("env", Value::environment)?,
        is_ready_made: false,
    };
    Ok(if table.or_default("once", Value::boolean)? { run_once(service) } else { service })
}

/// A process stays in the command's place, and its id shows that this run has succeeded, not an earlier one.
pub(crate) fn run_once(service: Service) -> Service {
    let mark = format!("/dev/shm/rewarm-{}.pid", service.name);
    let check = service.ready.as_deref().unwrap_or("true");
    Service {
        run: format!("({}\n) && echo $$ >{mark} && exec sleep {}", service.run, i32::MAX),
        ready: Some(format!("[ -s {mark} ] && read -r pid <{mark} && [ -d /proc/$pid ] && ({check}\n)")),
        ..service
    }
}
