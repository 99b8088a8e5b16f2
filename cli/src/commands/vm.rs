//! `rewarm vm ...`: leases.

use anyhow::Result;
use rewarm_daemon::api::{
    Fork, Lease, NewPreview, Preview, Renew, Resume, Rollback, RolledBack, SnapshotInfo, Target, VmId,
    VmInfo, VmLogs, VmState,
};
use rewarm_daemon::{Code, Failure};
use serde_json::json;

use super::{access, snapshot};
use crate::arguments::VmCommand;
use crate::context;
use crate::daemon::Connection;
use crate::output::{Printer, listing, relative};

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: VmCommand) -> Result<u8> {
    match command {
        VmCommand::Start { target, ttl, idle, reboot, network } => {
            let target = if reboot {
                Target::Reboot(snapshot::parse(&target)?)
            } else {
                context::target(connection.is_remote, &target, None)?
            };
            let lease = Lease { context: network.within(&connection.context), target, ttl, idle };
            printer
                .print(&connection.follow("/v1/leases", &lease).await?, |vm: &VmInfo| vm.id.to_string())?;
        }
        VmCommand::Snapshot { id } => {
            let taken: SnapshotInfo =
                connection.follow(&format!("{}/snapshot", route(&id)?), &json!({})).await?;
            printer.print(&taken, |taken| taken.id.to_string())?;
        }
        VmCommand::Fork { id, count, ttl } => {
            let forks: Vec<VmInfo> =
                connection.follow(&format!("{}/fork", route(&id)?), &Fork { count, ttl }).await?;
            printer.print(&forks, |forks| forks.iter().map(|vm| format!("{}\n", vm.id)).collect())?;
        }
        VmCommand::Pause { id } => {
            let vm: VmInfo = connection.follow(&format!("{}/pause", route(&id)?), &json!({})).await?;
            printer.print(&vm, |_| String::new())?;
        }
        VmCommand::Resume { id, reboot } => {
            let resume = Resume { context: connection.context.clone(), reboot };
            let vm: VmInfo = connection.follow(&format!("{}/resume", route(&id)?), &resume).await?;
            printer.print(&vm, |_| String::new())?;
        }
        VmCommand::Rollback { id, snapshot } => {
            let rollback = Rollback { snapshot: snapshot::parse(&snapshot)? };
            let done: RolledBack = connection.follow(&format!("{}/rollback", route(&id)?), &rollback).await?;
            printer.print(&done, |done| done.previous.id.to_string())?;
        }
        VmCommand::Renew { id, ttl } => {
            let vm: VmInfo = connection.post(&format!("{}/renew", route(&id)?), &Renew { ttl }).await?;
            printer.print(&vm, |_| String::new())?;
        }
        VmCommand::Preview { id, port, ttl } => {
            let preview =
                connection.post(&format!("{}/previews", route(&id)?), &NewPreview { port, ttl }).await?;
            printer.print(&preview, |preview: &Preview| preview.url.clone())?;
        }
        VmCommand::Access(command) => return access::dispatch(connection, printer, command).await,
        VmCommand::Logs { id } => {
            printer.print(&connection.get(&format!("{}/logs", route(&id)?)).await?, logs)?
        }
        VmCommand::Rm { ids } => {
            let mut removed: Vec<VmInfo> = Vec::new();
            for id in ids {
                removed.extend(connection.remove::<VmInfo>(&route(&id)?, &id).await?);
            }
            printer.print(&removed, |_| String::new())?;
        }
        VmCommand::List => printer.print(&connection.list("/v1/vms").await?, |vms: &Vec<VmInfo>| {
            let host = if vms.iter().any(|vm| vm.host.is_some()) { "HOST" } else { "" };
            listing(["ID", "IMAGE", "ENGINE", "STATE", "STARTED", "LEASE ENDS", host], vms.iter().map(row))
        })?,
    }
    Ok(0)
}

pub(super) fn parse(id: &str) -> Result<VmId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::UnknownVm, error))
}

/// Parsing the id keeps anything else out of the URL.
pub(super) fn route(id: &str) -> Result<String, Failure> {
    Ok(format!("/v1/vms/{}", parse(id)?))
}

fn logs(logs: &VmLogs) -> String {
    let services = logs.services.iter().map(|(name, log)| format!("==> service {name}\n{log}"));
    std::iter::once(format!("==> console\n{}", logs.console)).chain(services).collect::<Vec<_>>().join("\n")
}

fn row(vm: &VmInfo) -> [String; 7] {
    let state = match vm.state {
        VmState::Running => "running",
        VmState::Paused => "paused",
        VmState::Stopped => "stopped",
    };
    let lease = match vm.deadline {
        None => "with its command".to_owned(),
        Some(deadline) if vm.state == VmState::Running => relative(deadline),
        Some(_) => String::new(),
    };
    [
        vm.id.to_string(),
        vm.image.to_string(),
        vm.engine.to_string(),
        state.to_owned(),
        relative(vm.created),
        lease,
        vm.host.clone().unwrap_or_default(),
    ]
}
