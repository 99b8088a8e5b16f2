//! `rewarm run`, and the `vm` commands that reach into a VM.

mod copy;
mod forward;

use std::path::Path;

use anyhow::{Result, bail};
use rewarm_api::{Code, CommandId, CommandInfo, Failure, TerminalSize, routes};

use super::vm;
use crate::arguments::access::{AccessCommand, CommandOptions, Run};
use crate::daemon::Connection;
use crate::output::{Printer, listing, relative};
use crate::{context, copy_out, terminal};

/// The size of a shell whose client has no terminal.
const DEFAULT_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };

pub(super) async fn run(connection: &Connection, printer: Printer, run: Run) -> Result<u8> {
    if let Some(path) = run.copy_out.iter().find(|path| copy_out::destination(Path::new(path)).is_none()) {
        bail!(Failure::new(
            Code::BadRequest,
            format!("--copy-out {path} does not end in a file's or folder's name")
        ));
    }
    let request = rewarm_api::Run {
        context: run.network.within(&connection.context),
        target: context::target(connection.is_remote, &run.target, run.recipe.as_deref())?,
        command: rewarm_api::Command {
            copy_out: run.copy_out,
            ..request(run.command.options, run.command.argv)
        },
    };
    terminal::attach(connection, printer, &routes::RUN, &request).await
}

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: AccessCommand,
) -> Result<u8> {
    match command {
        AccessCommand::Exec { id, detach: false, command } => {
            let request = request(command.options, command.argv);
            return terminal::attach(connection, printer, &routes::EXEC.at(vm::parse(&id)?), &request).await;
        }
        AccessCommand::Exec { id, detach: true, command } => {
            let route = routes::START_COMMAND.at(vm::parse(&id)?);
            let request = request(command.options, command.argv);
            let started = connection.post(&route, &request).await?;
            printer.print(&started, |command: &CommandInfo| command.id.to_string())?;
        }
        AccessCommand::Shell { id, options, argv } => {
            let terminal = Some(terminal::size().unwrap_or(DEFAULT_SIZE));
            let mut request = rewarm_api::Command { terminal, ..request(options, argv) };
            let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".to_owned());
            request.env.entry("TERM".to_owned()).or_insert(kind);
            return terminal::attach(connection, printer, &routes::EXEC.at(vm::parse(&id)?), &request).await;
        }
        AccessCommand::Attach { id, command, offset } => {
            let route = routes::ATTACH.at(vm::parse(&id)?, parse_command(&command)?);
            return terminal::attach(connection, printer, &route, &rewarm_api::Attach { offset }).await;
        }
        AccessCommand::Ps { id } => {
            let commands: Vec<CommandInfo> =
                connection.list(&routes::LIST_COMMANDS.at(vm::parse(&id)?)).await?;
            printer.print(&commands, |commands| {
                listing(
                    ["ID", "STATE", "USER", "STARTED", "OUTPUT BYTES", "COMMAND"],
                    commands.iter().map(row),
                )
            })?;
        }
        AccessCommand::Kill { id, command, signal } => {
            let route = routes::KILL_COMMAND.at(vm::parse(&id)?, parse_command(&command)?);
            let request = rewarm_api::Kill { signal };
            let signalled = connection.post(&route, &request).await?;
            printer.print(&signalled, |_: &CommandInfo| String::new())?;
        }
        AccessCommand::Cp { source, destination, user } => {
            copy::copy(connection, printer, &source, &destination, user).await?;
        }
        AccessCommand::Forward { id, ports } => forward::forward(connection, printer, &id, ports).await?,
    }
    Ok(0)
}

fn request(options: CommandOptions, argv: Vec<String>) -> rewarm_api::Command {
    let CommandOptions { env, user, workdir, timeout } = options;
    rewarm_api::Command {
        argv,
        env: env.into_iter().collect(),
        user,
        workdir,
        timeout,
        ..rewarm_api::Command::default()
    }
}

fn parse_command(id: &str) -> Result<CommandId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::UnknownCommand, error))
}

fn row(command: &CommandInfo) -> [String; 6] {
    [
        command.id.to_string(),
        command.status.map_or_else(|| "running".to_owned(), |status| format!("exited {status}")),
        command.user.clone(),
        relative(command.started),
        command.output_bytes.to_string(),
        if command.line.is_empty() { "(a shell)".to_owned() } else { command.line.clone() },
    ]
}
