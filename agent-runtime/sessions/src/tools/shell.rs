//! Commands and background jobs. Each has a name in the guest, by which a later daemon finds it again.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use rewarm_fleet::Claim;
use rewarm_guest::Process;
use rewarm_guest::protocol::{Command, Options};
use rewarm_images::Reporter;
use rewarm_types::image::Progress;
use rewarm_types::model::Call;
use rewarm_types::session::Effect;
use rewarm_types::{CommandId, VmId};
use serde::Deserialize;

use super::{Done, Tools, interrupted, invalid, parse};
use crate::redact::MAX_SECRET_BYTES;
use crate::work::{AUTHOR_VARIABLES, Output, Vm, Work};
use crate::{Result, Sessions};

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;
const MAX_TIMEOUT_SECONDS: u64 = 3600;
const SIGKILL: i32 = 9;
const TIMED_OUT: u8 = 124;
/// How much of a job's latest output is returned.
const JOB_TAIL_BYTES: usize = 8 << 10;

/// `shell.bash` on one line.
static WRAPPER: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("shell.bash").lines().filter(|line| !line.starts_with('#'));
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
});

#[derive(Deserialize)]
struct Shell {
    command: String,
    timeout_seconds: Option<u64>,
    background: Option<bool>,
    verifies: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Job {
    id: CommandId,
    wait_seconds: Option<u64>,
    kill: Option<bool>,
}

impl Shell {
    fn timeout(&self) -> Duration {
        Duration::from_secs(
            self.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(1, MAX_TIMEOUT_SECONDS),
        )
    }
}

/// A command that is killed when this is dropped, unless that is because the daemon is stopping or the session moving.
struct Followed<'a>(Process, &'a Work);

impl Drop for Followed<'_> {
    fn drop(&mut self) {
        if self.1.sessions.stopping.is_cancelled() || self.1.log.claim.get().is_some_and(Claim::is_leaving) {
            self.0.release();
        }
    }
}

impl Tools {
    pub(super) async fn shell(&self, call: &Call) -> Result<Done> {
        let shell: Shell = parse(call)?;
        if shell.command.contains('\0') {
            return Err(invalid("a command cannot hold a NUL"));
        }
        let vm = self.turn_vm.writable().await?;
        let name = CommandId::random();
        self.begin(call, Some(name), Vec::new()).await?;
        let options = Options { name: Some(name.into()), ..Options::default() };
        let command = self.in_kept_shell(&vm, &shell);
        if shell.background == Some(true) {
            vm.ask(vm.workspace.machine().guest().start_detached(command, options)).await?;
            return Ok(started(name));
        }
        let options = Options { timeout_ms: shell.timeout().as_millis().try_into().ok(), ..options };
        let process = vm.start_command(command, options).await?;
        self.follow(&vm, shell, process).await
    }

    /// The command, with the folder and the variables that the one before it left.
    fn in_kept_shell(&self, vm: &Vm, shell: &Shell) -> Command {
        let mode = match shell {
            Shell { background: Some(true), .. } => "background",
            Shell { verifies: Some(true), .. } => "verifying",
            _ => "plain",
        };
        // A child's VM is a copy of its parent's, and its shell starts afresh.
        let file = format!("rewarm-shell-{}", self.work.origin.ancestors.len());
        let mut fresh = vm.workspace.secret_names();
        fresh.extend(AUTHOR_VARIABLES.map(str::to_owned));
        let mut command = vm.command(["bash", "-c", &WRAPPER, "bash", &shell.command, &file]);
        let is_word = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let names = command.env.iter().map(|(name, _)| &**name).filter(is_word);
        let kept: Vec<_> = names.filter(|name| !fresh.iter().any(|other| other == name)).collect();
        let rest = [kept.join(" "), fresh.join(" "), mode.to_owned()];
        command.argv.extend(rest.map(String::into_bytes));
        command
    }

    pub(super) async fn rejoin_shell(&self, call: &Call, name: CommandId) -> Result<Done> {
        let shell = parse(call)?;
        let vm = self.turn_vm.writable().await?;
        let (attached, input, process) =
            vm.ask(vm.workspace.machine().guest().attach(name.into(), 0)).await?.ok_or_else(interrupted)?;
        input.close();
        if attached.detached { Ok(started(name)) } else { self.follow(&vm, shell, process).await }
    }

    async fn follow(&self, vm: &Vm, shell: Shell, process: Process) -> Result<Done> {
        let mut followed = Followed(process, &self.work);
        let output = self.work.follow_output(vm, &mut followed.0, shell.timeout()).await?;
        drop(followed);
        let ending = match output.status {
            Some(TIMED_OUT) => {
                format!("exit status {TIMED_OUT}, as after its timeout of {} s", shell.timeout().as_secs())
            }
            Some(status) => format!("exit status {status}"),
            None => "stopped, since it printed too much".to_owned(),
        };
        let text =
            format!("{}\n{}[{ending}]", output.shown(vm, &self.work.log).await?.trim_end(), denials(vm));
        let verified = Effect::Verified { command: shell.command, status: output.status.unwrap_or(u8::MAX) };
        Ok(Done {
            effect: (shell.verifies == Some(true)).then_some(verified),
            ..Done::saying(text.trim_start_matches('\n'))
        })
    }

    pub(super) async fn job(&self, Job { id, wait_seconds, kill }: Job) -> Result<Done> {
        let vm = self.turn_vm.writable().await?;
        let unknown = || invalid(format!("there is no job {id}"));
        let guest = vm.workspace.machine().guest();
        let status = vm
            .ask(guest.kill(id.into(), if kill == Some(true) { SIGKILL } else { 0 }))
            .await?
            .ok_or_else(unknown)?;
        // The start of what is read may lie within a secret, and is then dropped.
        let offset = status
            .output_bytes
            .saturating_sub((JOB_TAIL_BYTES + MAX_SECRET_BYTES) as u64)
            .max(status.kept_from);
        let (_, _, mut process) = vm.ask(guest.attach(id.into(), offset)).await?.ok_or_else(unknown)?;
        let mut output = Output::default();
        let due = status.output_bytes.saturating_sub(offset);
        let backlog = async {
            while !output.is_over()
                && ((output.total_bytes as u64) < due || status.status.is_some() || kill == Some(true))
            {
                output.take(process.next().await?);
            }
            Ok(())
        };
        vm.ask(backlog).await?;
        let more = async {
            while !output.is_over() {
                output.take(process.next().await?);
            }
            Ok(())
        };
        if let Ok(result) = tokio::time::timeout(
            Duration::from_secs(wait_seconds.unwrap_or(0).min(MAX_TIMEOUT_SECONDS)),
            more,
        )
        .await
        {
            vm.workspace.machine().checked(result).await?;
        }
        process.release();
        let shown = output.shown(&vm, &self.work.log).await?;
        let shown = &shown[shown.ceil_char_boundary(if offset > 0 { MAX_SECRET_BYTES } else { 0 })..];
        let ending =
            output.status.map_or("still running".to_owned(), |status| format!("exit status {status}"));
        Ok(Done::saying(format!("{}\n[{ending}]", shown.trim_end()).trim_start()))
    }
}

/// Ends a command with all its processes, if the VM is there to do that.
pub(crate) async fn kill(sessions: &Sessions, vm: VmId, command: CommandId) {
    if let Ok((_, workspace)) = sessions.runtime.use_vm(vm).await {
        let vm = Vm::new(workspace, None);
        _ = vm.ask(vm.workspace.machine().guest().kill(command.into(), SIGKILL)).await;
    }
}

fn started(name: CommandId) -> Done {
    Done::saying(format!("Started as job {name}."))
}

/// A line for each connection that the network policy has newly refused.
pub(super) fn denials(vm: &Vm) -> String {
    let lines = Arc::new(Mutex::new(String::new()));
    let written = Arc::clone(&lines);
    vm.workspace.report_denials(&Reporter::new(move |progress| {
        if let Progress::Note(denial) = progress {
            *written.lock().unwrap_or_else(PoisonError::into_inner) += &format!("[{denial}]\n");
        }
    }));
    lines.lock().unwrap_or_else(PoisonError::into_inner).clone()
}
