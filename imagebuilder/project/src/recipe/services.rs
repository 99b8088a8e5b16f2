//! The recipe's services, and the order in which they start.

use std::time::Duration;

use super::Service;
use super::document::{Result, Schema, Value};

const MAX_SERVICES: usize = 256;

pub(super) const SCHEMA: Schema = Schema {
    section: "services.NAME",
    keys: &["run", "ready", "ready_timeout", "restart_on_sync", "once", "after", "user", "env"],
};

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
    }
}

/// Returns those that are `started` already, and then the file's in its order, except that each waits for those in
/// its `after`.
pub(super) fn read(value: &Value, mut started: Vec<Service>) -> Result<Vec<Service>> {
    let entries = value.entries()?;
    if entries.len() > MAX_SERVICES {
        return Err(value.refuse(format!("is over the limit of {MAX_SERVICES} services")));
    }
    let given: Vec<_> = started.iter().map(|service| service.name.clone()).collect();
    let names: Vec<_> =
        given.iter().map(String::as_str).chain(entries.iter().map(|(name, _)| *name)).collect();
    let mut waiting = Vec::new();
    for (name, value) in &entries {
        if given.iter().any(|given| given == name) {
            return Err(value.refuse("is started by `[base] docker` already"));
        }
        waiting.push((service(name, value, &names)?, value));
    }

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
    Ok(started)
}

fn service(name: &str, value: &Value, names: &[&str]) -> Result<Service> {
    value.check_name(name)?;
    let table = value.table(&SCHEMA, &[])?;
    let other_service = |value: &Value| match value.text()? {
        other if names.contains(&other.as_str()) => Ok(other),
        other => Err(value.refuse(format!("names {other:?}, but the services are {}", names.join(", ")))),
    };
    let service = Service {
        name: name.to_owned(),
        run: table
            .get("run", Value::command)?
            .ok_or_else(|| value.refuse("needs `run`, the command that starts it"))?,
        ready: table.get("ready", Value::command)?,
        ready_timeout: table.get("ready_timeout", Value::duration)?.unwrap_or(Duration::from_mins(2)),
        restart_on_sync: table.get("restart_on_sync", Value::boolean)?.unwrap_or(true),
        after: table.or_default("after", |after| after.list(other_service))?,
        user: table.get("user", Value::user)?,
        env: table.or_default("env", Value::environment)?,
    };
    Ok(if table.or_default("once", Value::boolean)? { run_once(service) } else { service })
}

/// A process stays in the command's place, and its id shows that this run has succeeded, not an earlier one.
fn run_once(service: Service) -> Service {
    let mark = format!("/dev/shm/rewarm-{}.pid", service.name);
    let check = service.ready.as_deref().unwrap_or("true");
    Service {
        run: format!("({}\n) && echo $$ >{mark} && exec sleep {}", service.run, i32::MAX),
        ready: Some(format!("[ -s {mark} ] && read -r pid <{mark} && [ -d /proc/$pid ] && ({check}\n)")),
        ..service
    }
}
