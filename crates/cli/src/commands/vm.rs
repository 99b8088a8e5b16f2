//! `rewarm run` and `rewarm vm ...`.

use std::path::Path;

use anyhow::{Result, bail};
use rewarm_machine::VmId;
use rewarm_server::api::{self, Lease, VmInfo, VmLogs, VmState};
use rewarm_server::{Code, Failure};

use crate::arguments::{GuestCommand, Run, VmCommand};
use crate::daemon::Connection;
use crate::output::{Printer, listing, relative};
use crate::{context, copy_out, terminal};

pub(super) async fn run(connection: &Connection, printer: Printer, run: Run) -> Result<u8> {
    if let Some(path) = run.copy_out.iter().find(|path| copy_out::destination(Path::new(path)).is_none()) {
        bail!(Failure::new(
            Code::BadRequest,
            format!("--copy-out {path} does not end in a file's or folder's name")
        ));
    }
    let request = api::Run {
        context: connection.context.clone(),
        target: context::target(&run.target, run.recipe.as_deref())?,
        command: api::Command { copy_out: run.copy_out, ..request(run.command) },
    };
    terminal::attach(connection, printer, "/v1/runs", &request).await
}

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: VmCommand) -> Result<u8> {
    match command {
        VmCommand::Start { target, ttl } => {
            let lease =
                Lease { context: connection.context.clone(), target: context::target(&target, None)?, ttl };
            printer
                .print(&connection.follow("/v1/leases", &lease).await?, |vm: &VmInfo| vm.id.to_string())?;
        }
        VmCommand::Exec { id, command } => {
            return terminal::attach(
                connection,
                printer,
                &format!("{}/exec", route(&id)?),
                &request(command),
            )
            .await;
        }
        VmCommand::Logs { id } => {
            printer.print(&connection.get(&format!("{}/logs", route(&id)?)).await?, logs)?
        }
        VmCommand::Rm { ids } => {
            let mut removed: Vec<VmInfo> = Vec::new();
            for id in ids {
                let route = route(&id)?;
                removed.push(connection.call(async |client| client.delete(&route).await).await?);
            }
            printer.print(&removed, |_| String::new())?;
        }
        VmCommand::List => printer.print(&connection.get("/v1/vms").await?, |vms: &Vec<VmInfo>| {
            listing(["ID", "IMAGE", "ENGINE", "STATE", "STARTED", "LEASE ENDS"], vms.iter().map(row))
        })?,
    }
    Ok(0)
}

/// Parsing the id keeps anything else out of the URL.
fn route(id: &str) -> Result<String, Failure> {
    let id: VmId = id.parse().map_err(|error| Failure::new(Code::UnknownVm, error))?;
    Ok(format!("/v1/vms/{id}"))
}

fn request(command: GuestCommand) -> api::Command {
    let GuestCommand { env, user, workdir, timeout, argv } = command;
    api::Command { argv, env: env.into_iter().collect(), user, workdir, timeout, copy_out: Vec::new() }
}

fn logs(logs: &VmLogs) -> String {
    let services = logs.services.iter().map(|(name, log)| format!("==> service {name}\n{log}"));
    std::iter::once(format!("==> console\n{}", logs.console)).chain(services).collect::<Vec<_>>().join("\n")
}

fn row(vm: &VmInfo) -> [String; 6] {
    let state = match vm.state {
        VmState::Running => "running",
        VmState::Paused => "paused",
        VmState::Stopped => "stopped",
    };
    let lease = vm.deadline.map_or_else(|| "with its command".to_owned(), relative);
    [
        vm.id.to_string(),
        vm.image.to_string(),
        vm.engine.to_string(),
        state.to_owned(),
        relative(vm.created),
        lease,
    ]
}
