//! The recipe's services, and the order in which they start.

use std::time::Duration;

use super::Service;
use super::document::{Result, Schema, Value};

const MAX_SERVICES: usize = 256;

pub(super) const SCHEMA: Schema = Schema {
    section: "services.NAME",
    keys: &["run", "ready", "ready_timeout", "restart_on_sync", "after", "user", "env"],
};

/// Returns the services in the file's order, except that each waits for those in its `after`.
pub(super) fn read(value: &Value) -> Result<Vec<Service>> {
    let entries = value.entries()?;
    if entries.len() > MAX_SERVICES {
        return Err(value.refuse(format!("is over the limit of {MAX_SERVICES} services")));
    }
    let names: Vec<_> = entries.iter().map(|(name, _)| *name).collect();
    let mut waiting = Vec::new();
    for (name, value) in &entries {
        waiting.push((service(name, value, &names)?, value));
    }

    let mut started: Vec<Service> = Vec::new();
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
    Ok(Service {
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
    })
}
