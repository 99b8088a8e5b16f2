//! `rewarm vm ...`: leases.

use anyhow::Result;
use rewarm_api::{
    Code, Failure, Fork, HolderKind, Lease, NewPreview, Nothing, Preview, Renew, Resume, Rollback,
    RolledBack, SnapshotInfo, Target, VmHolder, VmId, VmInfo, VmLogs, VmState, routes,
};

use super::{access, snapshot};
use crate::arguments::VmCommand;
use crate::context;
use crate::daemon::{Connection, Pipes};
use crate::output::{Printer, listing, relative};
use crate::working_tree::{self, Named, Packed};

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: VmCommand) -> Result<u8> {
    match command {
        VmCommand::Start { target, ttl, idle, reboot, network } => {
            let context = network.within(&connection.context);
            let named = Named { target: &target, ..Named::default() };
            let vm = if !reboot
                && let Some(Packed { image, tree, upload, .. }) =
                    working_tree::pack(connection, named).await?
            {
                let lease = Lease { context, target: Target::Image(image), tree: Some(tree), ttl, idle };
                connection
                    .exchange(&routes::LEASE, &lease, Pipes { input: Some(upload), output: None })
                    .await?
            } else {
                let target = if reboot {
                    Target::Reboot(snapshot::parse(&target)?)
                } else {
                    context::target(connection.is_remote, &target, None)?
                };
                connection.follow(&routes::LEASE, &Lease { context, target, tree: None, ttl, idle }).await?
            };
            printer.print(&vm, |vm: &VmInfo| vm.id.to_string())?;
        }
        VmCommand::Snapshot { id } => {
            let taken: SnapshotInfo =
                connection.follow(&routes::SNAPSHOT_VM.at(parse(&id)?), &Nothing {}).await?;
            printer.print(&taken, |taken| taken.id.to_string())?;
        }
        VmCommand::Fork { id, count, ttl } => {
            let forks: Vec<VmInfo> =
                connection.follow(&routes::FORK_VM.at(parse(&id)?), &Fork { count, ttl }).await?;
            printer.print(&forks, |forks| forks.iter().map(|vm| format!("{}\n", vm.id)).collect())?;
        }
        VmCommand::Pause { id } => {
            let vm: VmInfo = connection.follow(&routes::PAUSE_VM.at(parse(&id)?), &Nothing {}).await?;
            printer.print(&vm, |_| String::new())?;
        }
        VmCommand::Resume { id, reboot } => {
            let resume = Resume { context: connection.context.clone(), reboot };
            let vm: VmInfo = connection.follow(&routes::RESUME_VM.at(parse(&id)?), &resume).await?;
            printer.print(&vm, |_| String::new())?;
        }
        VmCommand::Rollback { id, snapshot } => {
            let rollback = Rollback { snapshot: snapshot::parse(&snapshot)? };
            let done: RolledBack =
                connection.follow(&routes::ROLL_BACK_VM.at(parse(&id)?), &rollback).await?;
            printer.print(&done, |done| done.previous.id.to_string())?;
        }
        VmCommand::Renew { id, ttl } => {
            let vm: VmInfo = connection.post(&routes::RENEW_LEASE.at(parse(&id)?), &Renew { ttl }).await?;
            printer.print(&vm, |_| String::new())?;
        }
        VmCommand::Preview { id, port, ttl } => {
            let preview =
                connection.post(&routes::CREATE_PREVIEW.at(parse(&id)?), &NewPreview { port, ttl }).await?;
            printer.print(&preview, |preview: &Preview| preview.url.clone())?;
        }
        VmCommand::Access(command) => return access::dispatch(connection, printer, command).await,
        VmCommand::Logs { id } => {
            printer.print(&connection.get(&routes::GET_VM_LOGS.at(parse(&id)?)).await?, logs)?
        }
        VmCommand::Rm { ids } => {
            let mut removed: Vec<VmInfo> = Vec::new();
            for id in ids {
                removed.extend(connection.remove(&routes::REMOVE_VM.at(parse(&id)?), &id).await?);
            }
            printer.print(&removed, |_| String::new())?;
        }
        VmCommand::List => {
            printer.print(&connection.list(&routes::LIST_VMS).await?, |vms: &Vec<VmInfo>| {
                let host = if vms.iter().any(|vm| vm.host.is_some()) { "HOST" } else { "" };
                listing(
                    ["ID", "IMAGE", "ENGINE", "STATE", "STARTED", "LEASE ENDS", "HOLDER", host],
                    vms.iter().map(row),
                )
            })?
        }
    }
    Ok(0)
}

pub(super) fn parse(id: &str) -> Result<VmId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::UnknownVm, error))
}

fn logs(logs: &VmLogs) -> String {
    let services = logs.services.iter().map(|(name, log)| format!("==> service {name}\n{log}"));
    std::iter::once(format!("==> console\n{}", logs.console)).chain(services).collect::<Vec<_>>().join("\n")
}

fn row(vm: &VmInfo) -> [String; 8] {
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
        vm.holder.as_ref().map(holder).unwrap_or_default(),
        vm.host.map(|host| host.to_string()).unwrap_or_default(),
    ]
}

/// Such as `dev`, `dev, sandbox` or `dev, ses0123456789ab`.
fn holder(VmHolder { kind, user, session, .. }: &VmHolder) -> String {
    let purpose = match kind {
        HolderKind::Lease | HolderKind::Run => None,
        HolderKind::Sandbox => Some("sandbox".to_owned()),
        HolderKind::Session => session.map(String::from),
    };
    user.clone().map(String::from).into_iter().chain(purpose).collect::<Vec<_>>().join(", ")
}
