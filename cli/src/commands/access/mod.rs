//! The `vm` commands that reach into a VM.

mod copy;
mod forward;
mod ssh;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use rewarm_api::{Code, CommandId, CommandInfo, Failure, TerminalSize, routes};
use rewarm_types::variables::parse_env_file;

use super::vm;
use crate::arguments::access::{AccessCommand, CommandOptions};
use crate::daemon::Connection;
use crate::output::{Printer, listing, relative};
use crate::{context, terminal};

/// The size of a shell whose client has no terminal.
const DEFAULT_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };

const MAX_ENV_FILE_BYTES: u64 = 128 << 10;

pub(super) async fn dispatch(
    connection: &Connection,
    printer: Printer,
    command: AccessCommand,
) -> Result<u8> {
    match command {
        AccessCommand::Exec { id, detach: false, command } => {
            let request = request(command.options, command.argv)?;
            return terminal::attach(connection, printer, &routes::EXEC.at(vm::parse(&id)?), &request).await;
        }
        AccessCommand::Exec { id, detach: true, command } => {
            let route = routes::START_COMMAND.at(vm::parse(&id)?);
            let request = request(command.options, command.argv)?;
            let started = connection.post(&route, &request).await?;
            printer.print(&started, |command: &CommandInfo| command.id.to_string())?;
        }
        AccessCommand::Shell { id, options, argv } => {
            let terminal = Some(terminal::size().unwrap_or(DEFAULT_SIZE));
            let mut request = rewarm_api::Command { terminal, ..request(options, argv)? };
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
        AccessCommand::Ssh { id, arguments } => return ssh::open(connection, &id, arguments).await,
        AccessCommand::SshConfig => ssh::print_config(connection, printer)?,
        AccessCommand::SshProxy { host } => return ssh::proxy(connection, &host).await,
    }
    Ok(0)
}

pub(super) fn request(options: CommandOptions, argv: Vec<String>) -> Result<rewarm_api::Command> {
    let CommandOptions { env: own, env_file, user, workdir, timeout } = options;
    let mut env = BTreeMap::new();
    for path in &env_file {
        env.extend(
            read_env_file(path).map_err(|error| Failure::new(Code::BadRequest, format!("{error:#}")))?,
        );
    }
    env.extend(own);
    Ok(rewarm_api::Command { argv, env, user, workdir, timeout, ..rewarm_api::Command::default() })
}

/// A name that stands alone takes its value from here, if it has one.
fn read_env_file(path: &Path) -> Result<Vec<(String, String)>> {
    let file = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|opened| opened.take(MAX_ENV_FILE_BYTES + 1).read_to_end(&mut bytes))
        .context(file.clone())?;
    ensure!(
        bytes.len() as u64 <= MAX_ENV_FILE_BYTES,
        "{file} is larger than 128 KiB, the limit for variables"
    );
    let with_value = |(name, value): (String, Option<String>)| {
        value.or_else(|| std::env::var(&name).ok()).map(|value| (name, value))
    };
    let variables = parse_env_file(&context::text_of(bytes, &file)?)
        .map_err(|mistake| anyhow!("{file}:{}: {mistake}", mistake.line))?;
    Ok(variables.into_iter().filter_map(with_value).collect())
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
