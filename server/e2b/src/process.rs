//! `process.Process`: commands and terminals. A client that leaves never ends one.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{self, Request};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::TryStreamExt;
use rewarm_api::{Code, Command};
use rewarm_daemon::command::{ask, for_guest, users_commands};
use rewarm_daemon::{Error, Result};
use rewarm_guest::protocol::{self, CommandStatus, MAX_RUNNING_COMMANDS, Options, Stream, TerminalSize};
use rewarm_guest::{Event, Input, Process};
use rewarm_leases::InUse;
use rewarm_machine::lock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connect::{self, Outbox};
use crate::entrance::Sandbox;
use crate::unsupported;

/// The most that is kept of how a command was started. A larger one is listed by the start of its line.
const MAX_NOTE_BYTES: usize = 16 << 10;
/// The guest init's status for a command that it has killed at its timeout.
const TIMED_OUT: u8 = 124;
/// A login shell's profile replaces the image's `PATH`, and this puts that first again.
const RESTORE_PATH: &str = "PATH=$REWARM_PATH:$PATH; unset REWARM_PATH PROMPT_COMMAND";

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
struct Pty {
    size: Size,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

impl From<Pty> for TerminalSize {
    fn from(Pty { size }: Pty) -> Self {
        Self { rows: size.rows, columns: size.cols }
    }
}

/// Any request about a command that runs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct About {
    process: Selector,
    pty: Option<Pty>,
    input: BTreeMap<String, String>,
    signal: Value,
}

#[derive(Default, Deserialize)]
struct Selector {
    pid: Option<i32>,
    tag: Option<String>,
}

#[derive(Deserialize)]
struct StreamedInput {
    start: Option<About>,
    data: Option<About>,
}

/// A client of a command.
struct Joined {
    workspace: InUse,
    status: CommandStatus,
    process: Kept,
}

struct Kept(Process);

impl Drop for Kept {
    fn drop(&mut self) {
        self.0.release();
    }
}

pub(crate) async fn serve(
    sandbox: Sandbox,
    extract::Path(method): extract::Path<String>,
    request: Request,
) -> Result<Response> {
    let call = sandbox.call.clone();
    let limit = connect::timeout(request.headers());
    let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    let joined = match &*method {
        "Start" => start(&sandbox, connect::only(&call, request).await?, limit).await?,
        "Connect" => join(&sandbox, &connect::only::<About>(&call, request).await?.process).await?.1,
        "StreamInput" => return call.attend(stream_input(&sandbox, request)).await,
        "List" => {
            return list(&sandbox)
                .await
                .map(|processes| Json(json!({ "processes": processes })).into_response());
        }
        _ => {
            call.attend(change(&sandbox, &method, connect::whole(&call, request).await?)).await?;
            return Ok(Json(json!({})).into_response());
        }
    };
    Ok(connect::stream(call, (limit, json!({ "event": { "keepalive": {} } })), |outbox| {
        follow(sandbox, joined, deadline, outbox)
    }))
}

async fn start(sandbox: &Sandbox, request: Start, limit: Option<Duration>) -> Result<Joined> {
    let Start { process: config, pty, tag, stdin } = request;
    let workspace = sandbox.use_vm().await?;
    let home = sandbox.home().await?;
    let note = json!({ "config": config, "tag": tag });
    let cwd = config.cwd.unwrap_or_default();
    let cwd = if cwd == "~" { "" } else { cwd.strip_prefix("~/").unwrap_or(&cwd) };
    let request = Command {
        argv: [config.cmd].into_iter().chain(config.args).collect(),
        env: sandbox.record.env.clone().into_iter().chain(config.envs).collect(),
        user: sandbox.user(),
        workdir: Some(Path::new(&home).join(cwd).display().to_string()),
        ..Command::default()
    };
    let name = rewarm_api::CommandId::random().into();
    let machine = workspace.machine();
    let timeout_ms = limit.and_then(|limit| limit.as_millis().try_into().ok());
    let options = Options { name: Some(name), terminal: pty.map(Into::into), timeout_ms };
    let started = machine.guest().start_with(keeping_path(for_guest(&workspace, &request)), options);
    let (input, process) = machine.checked(started).await?;
    if stdin == Some(false) && pty.is_none() {
        input.close();
    }
    // Signal 0 only asks.
    let status = ask(machine, machine.guest().kill(name, 0)).await?;
    let status =
        status.ok_or_else(|| Error::new(Code::QuotaExceeded, "the guest cannot start another command"))?;

    let mut notes = lock(&sandbox.memory.notes);
    let commands = &mut notes.entry(sandbox.id).or_default().commands;
    if commands.len() < MAX_RUNNING_COMMANDS && note.to_string().len() <= MAX_NOTE_BYTES {
        commands.insert(name, note);
    }
    Ok(Joined { workspace, status, process: Kept(process) })
}

pub(crate) fn keeping_path(mut command: protocol::Command) -> protocol::Command {
    let Some((_, path)) = command.env.iter().rfind(|(name, _)| name == "PATH").cloned() else {
        return command;
    };
    match &mut command.argv[..] {
        [_, login, inline, script] if login == b"-l" && inline == b"-c" => {
            script.splice(..0, format!("{RESTORE_PATH}; ").into_bytes());
        }
        [_, interactive, login] if interactive == b"-i" && login == b"-l" => {
            command.env.push(("PROMPT_COMMAND".to_owned(), RESTORE_PATH.to_owned()));
        }
        _ => return command,
    }
    command.env.push(("REWARM_PATH".to_owned(), path));
    command
}

async fn follow(
    sandbox: Sandbox,
    Joined { workspace, status, mut process }: Joined,
    deadline: Option<Instant>,
    outbox: Outbox,
) -> Result<()> {
    outbox.send(json!({ "event": { "start": { "pid": status.pid } } })).await;
    loop {
        match workspace.machine().checked(process.0.next().await).await? {
            Event::Output(stream, bytes) => {
                let field = match stream {
                    _ if status.terminal => "pty",
                    Stream::Stdout => "stdout",
                    Stream::Stderr => "stderr",
                };
                outbox.send(json!({ "event": { "data": { field: STANDARD.encode(bytes) } } })).await;
            }
            Event::Exited(code) => {
                lock(&sandbox.memory.notes)
                    .entry(sandbox.id)
                    .and_modify(|notes| _ = notes.commands.remove(&status.name));
                // The guest keeps the time too, and may be the first to notice.
                if code == TIMED_OUT && deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                    return Err(connect::timed_out());
                }
                let mut end =
                    json!({ "exitCode": code, "exited": true, "status": format!("exit status {code}") });
                if code != 0 {
                    end["error"] = end["status"].clone();
                }
                outbox.send(json!({ "event": { "end": end } })).await;
                return Ok(());
            }
        }
    }
}

/// Each command that runs, and how it is listed.
async fn running(sandbox: &Sandbox, workspace: &InUse) -> Result<Vec<(CommandStatus, Value)>> {
    let all = users_commands(workspace.machine()).await?;
    let mut notes = lock(&sandbox.memory.notes);
    let notes = &mut notes.entry(sandbox.id).or_default().commands;
    let (live, ended): (Vec<_>, Vec<_>) = all.into_iter().partition(|command| command.status.is_none());
    ended.iter().for_each(|command| _ = notes.remove(&command.name));
    let listed = |command: CommandStatus| {
        let mut entry =
            notes.get(&command.name).cloned().unwrap_or_else(|| json!({ "config": { "cmd": command.line } }));
        entry["pid"] = command.pid.into();
        (command, entry)
    };
    Ok(live.into_iter().map(listed).collect())
}

async fn list(sandbox: &Sandbox) -> Result<Vec<Value>> {
    Ok(running(sandbox, &sandbox.use_vm().await?).await?.into_iter().map(|(_, entry)| entry).collect())
}

/// From the end of its output so far.
async fn join(sandbox: &Sandbox, Selector { pid, tag }: &Selector) -> Result<(Input, Joined)> {
    let workspace = sandbox.use_vm().await?;
    let unknown = || Error::new(Code::UnknownCommand, "that process is not running");
    let is_it = |(status, entry): &(CommandStatus, Value)| {
        *pid == Some(status.pid) || tag.as_ref().is_some_and(|tag| entry["tag"] == *tag)
    };
    let (status, _) = running(sandbox, &workspace).await?.into_iter().find(is_it).ok_or_else(unknown)?;
    let attached =
        ask(workspace.machine(), workspace.machine().guest().attach(status.name, status.output_bytes))
            .await?;
    let (_, input, process) = attached.ok_or_else(unknown)?;
    Ok((input, Joined { workspace, status, process: Kept(process) }))
}

async fn change(sandbox: &Sandbox, method: &str, about: About) -> Result<()> {
    let (mut input, mut joined) = join(sandbox, &about.process).await?;
    match method {
        "SendInput" => return joined.passing_output(write(&mut input, about)).await,
        "CloseStdin" => input.close(),
        "Update" => about.pty.into_iter().for_each(|pty| joined.process.0.controller().resize(pty.into())),
        "SendSignal" => {
            let signals = [("SIGNAL_SIGKILL", 9), ("SIGNAL_SIGTERM", 15)];
            let signal =
                signals.into_iter().find(|(name, number)| about.signal == *name || about.signal == *number);
            let (_, signal) = signal.ok_or_else(|| unsupported("that signal"))?;
            let machine = joined.workspace.machine();
            ask(machine, machine.guest().kill(joined.status.name, signal)).await?;
        }
        _ => return Err(unsupported("this call")),
    }
    Ok(())
}

async fn write(input: &mut Input, about: About) -> Result<()> {
    for text in about.input.values() {
        input.write(&STANDARD.decode(text).map_err(Error::malformed)?).await;
    }
    Ok(())
}

async fn stream_input(sandbox: &Sandbox, request: Request) -> Result<Response> {
    let mut messages = connect::messages::<StreamedInput>(request.into_body());
    let first = messages.try_next().await?.and_then(|first| first.start);
    let (mut input, mut joined) =
        join(sandbox, &first.ok_or_else(|| Error::malformed("it names no process"))?.process).await?;
    let feed = async {
        while let Some(message) = messages.try_next().await? {
            write(&mut input, message.data.unwrap_or_default()).await?;
        }
        Ok(())
    };
    joined.passing_output(feed).await.map(|()| connect::acknowledgement())
}

impl Joined {
    /// A command waits for its slowest client, so one that only writes must still take the output.
    async fn passing_output(&mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let pass = async {
            while let Event::Output(..) =
                self.workspace.machine().checked(self.process.0.next().await).await?
            {}
            Ok(())
        };
        tokio::select! {
            result = work => result,
            ended = pass => ended,
        }
    }
}
