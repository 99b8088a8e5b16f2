//! Commands in a guest: starting them, finding them again, and signalling them.

pub(crate) mod files;
pub(crate) mod listening;
pub mod paths;
pub(crate) mod port;
mod relay;
pub(crate) mod testing;
pub(crate) mod whole;

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rewarm_api::{Attachment, Code, Command, CommandId, CommandInfo, Outcome, VmInfo};
use rewarm_guest::protocol::{self, CommandStatus, Options};
use rewarm_guest::{Input, Process};
use rewarm_images::{Workspace, is_runner};
use rewarm_machine::Machine;
use tokio_util::sync::CancellationToken;

use self::relay::{Leaving, Relay};
use self::testing::TestRun;
use crate::http::stream::Peer;
use crate::{Error, Result};

/// How long the agent may take over a request. It answers nothing while it flushes the disk for a snapshot.
const PATIENCE: Duration = Duration::from_secs(300);

/// A request's VM.
pub(crate) struct Visit<'a> {
    pub(crate) vm: VmInfo,
    pub(crate) workspace: &'a Workspace,
    pub(crate) requested: Instant,
    /// Cancelled when the daemon stops, which a leased VM's commands outlive.
    pub(crate) stopping: &'a CancellationToken,
    /// Set if the command is the project's tests, whose failure may show what the recipe lacks.
    pub(crate) tests: Option<TestRun>,
}

/// Runs a command to its end. With a `name`, it can be attached to again.
pub(crate) async fn run(
    visit: Visit<'_>,
    name: Option<CommandId>,
    command: Command,
    mut peer: Peer,
) -> Result<Outcome> {
    let workspace = visit.workspace;
    let restored = Instant::now();
    let machine = workspace.machine();
    let (input, process) = match &visit.tests {
        Some(tests) => tests.start(workspace, &command).await?,
        None => start(workspace, name, &command).await?,
    };
    let vm = machine.id();
    let terminal = command.terminal.is_some();
    let attachment = name.map(|command| Attachment { vm, command, offset: 0, terminal, detached: false });
    let report = peer.report.clone();
    let follow = Relay { visit, process, attachment, leaving: Leaving::Kills }.follow(
        input,
        &mut peer,
        command.timeout,
        restored,
    );
    let outcome = machine.host().telling_of_room(|text| report.note(text), follow).await?;

    for path in &command.copy_out {
        match files::copy_out(workspace, &command, path, &peer).await {
            // A command that failed may well have left no result, and its own status says more.
            Err(failure) if outcome.status != 0 => peer.report.note(failure.message),
            copied => copied?,
        }
    }
    Ok(outcome)
}

async fn start(
    workspace: &Workspace,
    name: Option<CommandId>,
    command: &Command,
) -> Result<(Input, Process)> {
    let machine = workspace.machine();
    let started = machine.guest().start_with(for_guest(workspace, command), options(name, command));
    Ok(machine.checked(started).await?)
}

/// Joins the client to an SSH server. That has a name, so that what it has started outlives a pause or this daemon.
pub(crate) async fn serve_ssh(visit: Visit<'_>, mut peer: Peer) -> Result<Outcome> {
    let machine = visit.workspace.machine();
    let options = Options { name: Some(CommandId::random().into()), ..Options::default() };
    let (input, process) =
        machine.checked(machine.guest().start_with(visit.workspace.ssh_server(), options)).await?;
    let relay = Relay { visit, process, attachment: None, leaving: Leaving::HangsUp };
    relay.follow(input, &mut peer, None, Instant::now()).await
}

pub(crate) async fn attach(visit: Visit<'_>, name: &str, offset: u64, mut peer: Peer) -> Result<Outcome> {
    let machine = visit.workspace.machine();
    let command = parse(name)?;
    let restored = Instant::now();
    let attached = ask(machine, machine.guest().attach(command.into(), offset)).await?;
    let (protocol::Attached { offset: start, terminal, detached }, input, process) =
        attached.ok_or_else(|| unknown(machine, command))?;
    if start > offset {
        peer.report
            .note(format!("the {} bytes of output before offset {start} are no longer kept", start - offset));
    }
    let attachment = Some(Attachment { vm: machine.id(), command, offset: start, terminal, detached });
    Relay { visit, process, attachment, leaving: Leaving::Kills }
        .follow(input, &mut peer, None, restored)
        .await
}

pub(crate) async fn start_detached(workspace: &Workspace, command: Command) -> Result<CommandInfo> {
    if !command.copy_out.is_empty() {
        return Err(Error::new(Code::BadRequest, "a detached command has no client to copy files out to"));
    }
    let machine = workspace.machine();
    let options = options(Some(CommandId::random()), &command);
    ask(machine, machine.guest().start_detached(for_guest(workspace, &command), options)).await.map(describe)
}

pub(crate) async fn list(machine: &Machine) -> Result<Vec<CommandInfo>> {
    Ok(users_commands(machine).await?.into_iter().map(describe).collect())
}

/// The guest's named commands, without the warm test runner.
pub async fn users_commands(machine: &Machine) -> Result<Vec<CommandStatus>> {
    let mut commands = ask(machine, machine.guest().commands()).await?;
    commands.retain(|command| !is_runner(command));
    Ok(commands)
}

pub(crate) async fn kill(machine: &Machine, name: &str, signal: i32) -> Result<CommandInfo> {
    let command = parse(name)?;
    if !(1..=64).contains(&signal) {
        return Err(Error::new(Code::BadRequest, format!("signal {signal} is not from 1 to 64")));
    }
    let signalled = ask(machine, machine.guest().kill(command.into(), signal)).await?;
    signalled.map(describe).ok_or_else(|| unknown(machine, command))
}

/// A command as the guest takes it, with the image's user, folder and variables.
pub fn for_guest(workspace: &Workspace, request: &Command) -> protocol::Command {
    let mut command = workspace.command(request.argv.iter().map(String::as_str));
    command.env.extend(request.env.clone());
    command.user = request.user.clone().or(command.user);
    if let (Some(checkout), Some(workdir)) = (&mut command.workdir, &request.workdir) {
        *checkout = Path::new(checkout).join(workdir).display().to_string();
    }
    command
}

/// The guest keeps the time too for a command that may outlive this request.
fn options(name: Option<CommandId>, command: &Command) -> Options {
    let timeout_ms = name.and(command.timeout).and_then(|limit| limit.as_millis().try_into().ok());
    Options { name: name.map(Into::into), terminal: command.terminal.map(Into::into), timeout_ms }
}

/// A request that the guest refuses is no failure of the VM.
pub async fn ask<T>(
    machine: &Machine,
    request: impl Future<Output = Result<T, rewarm_guest::Error>>,
) -> Result<T> {
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(Err(rewarm_guest::Error::Refused(cause))) => {
            Err(Error::new(Code::BadRequest, format!("{}: {cause}", machine.id())))
        }
        Ok(result) => Ok(machine.checked(result).await?),
        Err(_) => {
            let seconds = PATIENCE.as_secs();
            Err(Error::new(Code::VmFailed, format!("the guest did not answer within {seconds} s")))
        }
    }
}

fn parse(name: &str) -> Result<CommandId> {
    name.parse().map_err(|error| Error::new(Code::UnknownCommand, error))
}

fn unknown(machine: &Machine, command: CommandId) -> Error {
    Error::new(Code::UnknownCommand, format!("{} has no command {command}", machine.id()))
}

fn describe(command: CommandStatus) -> CommandInfo {
    CommandInfo {
        id: command.name.into(),
        line: printable(&command.line),
        user: printable(&command.user),
        pid: command.pid,
        started: SystemTime::UNIX_EPOCH + Duration::from_secs(command.started_unix_s.into()),
        terminal: command.terminal,
        detached: command.detached,
        status: command.status,
        kept_from: command.kept_from,
        output_bytes: command.output_bytes,
    }
}

/// A guest's text, on its way to a user's terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
