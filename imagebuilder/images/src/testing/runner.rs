//! The warm runner: a Python process in the image's snapshot that has imported pytest and the project's dependencies.
//!
//! It is an ordinary named command of the guest init, which waits on its standard input. `rewarm test` attaches to it
//! and sends the arguments, and the process becomes that run of pytest. Each VM is a copy, so each has its own.

use std::time::Duration;

use rewarm_guest::protocol::{Command, CommandId, CommandStatus, Options, Stream};
use rewarm_guest::{Event, Input, Process};
use tokio::time::timeout;

use super::Tests;
use crate::digest::digest_of;
use crate::report::keep_tail;
use crate::{Reporter, Result, Workspace};

pub(super) const SOURCE: &str = include_str!("runner.py");
/// The source comes in a variable, so that `ps` shows one short line.
pub(super) const SOURCE_VARIABLE: &str = "REWARM_TEST_RUNNER";
const BOOTSTRAP: &str =
    r#"-c 'exec(__import__("os").environ.pop("REWARM_TEST_RUNNER"), {"__name__": "rewarm_test_runner"})'"#;
/// How a runner's command line starts.
const MARK: &str = ": rewarm-test-runner;";

/// The requests that `runner.py` reads.
pub(super) const CHECK: u8 = b'c';
pub(super) const RUN: u8 = b'r';

const START_LIMIT: Duration = Duration::from_mins(10);
const ANSWER_LIMIT: Duration = Duration::from_mins(2);

/// A shell could make another command or other arguments of any of these.
const SPECIAL: &[char] =
    &['$', '`', '*', '?', '[', '{', '~', '#', ';', '&', '|', '<', '>', '(', ')', '\\', '\n'];

/// Whether a command of the guest's is a warm runner, which users did not start and need not see.
pub fn is_runner(command: &CommandStatus) -> bool {
    command.line.strip_prefix("sh -c ").is_some_and(|script| script.starts_with(MARK))
}

/// The script that starts a runner in place of `script`. `None` unless that is one plain call of pytest.
pub(super) fn runner_script(script: &str, collects: bool) -> Option<String> {
    let (folder, call) = match script.split_once(" && ") {
        Some((cd, call)) if cd.starts_with("cd ") && !cd.contains(SPECIAL) => (format!("{cd} && "), call),
        _ => (String::new(), script),
    };
    let (environment, call) = match call.strip_prefix(rewarm_project::FIND_ENVIRONMENT) {
        Some(call) => (format!("export {} && ", rewarm_project::FIND_ENVIRONMENT), call),
        None => (String::new(), call),
    };
    let call = call.strip_suffix(super::ARGUMENTS).unwrap_or(call).trim();
    let words = shlex::split(call).filter(|_| !call.contains(SPECIAL))?;
    let interpreter = match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [python @ ("python" | "python3"), "-m", "pytest", ..] => python,
        ["pytest", ..] => r#"$(sed -n '1s/^#!//p' "$(command -v pytest)")"#,
        _ => return None,
    };
    let depth = if collects { "collect" } else { "pytest" };
    Some(format!(
        r#"{MARK} top=$PWD && {folder}{environment}exec {interpreter} {BOOTSTRAP} "$top" {depth} {call}"#
    ))
}

impl Workspace {
    /// Leaves the machine with a runner for `tests` if they can have one, and with no other.
    pub(crate) async fn prepare_runner(&self, tests: Option<&Tests>, report: &Reporter) -> Result<()> {
        let wanted = tests.and_then(|tests| self.runner(tests.0[0].trim_end(), &self.shell("")));
        let guest = self.machine.guest();
        for present in self.runners().await? {
            if wanted.as_ref().is_none_or(|(name, _)| *name != present.name) {
                self.machine.checked(guest.kill(present.name, nix::libc::SIGKILL).await).await?;
            } else if let Some((mut input, process)) = self.attach(&present).await? {
                input.write(&request(CHECK, &[])).await;
                if self.keep_if_ready(process, ANSWER_LIMIT).await?.is_ok() {
                    return Ok(());
                }
            }
        }
        let Some((name, command)) = wanted else { return Ok(()) };
        report.step("Starting a warm test runner");
        let options = Options { name: Some(name), ..Options::default() };
        let (_input, process) = self.machine.checked(guest.start_with(command, options)).await?;
        if let Err(reason) = self.keep_if_ready(process, START_LIMIT).await? {
            report.output(format!("The tests will start cold: {reason}\n").as_bytes());
        }
        Ok(())
    }

    /// Makes the runner that stands for `script` run it, if there is one.
    pub(super) async fn hand_to_runner(
        &self,
        script: &str,
        arguments: &[String],
        like: &Command,
    ) -> Result<Option<(Input, Process)>> {
        let Some((name, _)) = self.runner(script, like) else { return Ok(None) };
        let Some(runner) = self.runners().await?.into_iter().find(|runner| runner.name == name) else {
            return Ok(None);
        };
        if arguments.iter().any(|argument| argument.contains('\0')) {
            return Ok(None);
        }
        let Some((mut input, process)) = self.attach(&runner).await? else { return Ok(None) };
        input.write(&request(RUN, arguments)).await;
        Ok(Some((input, process)))
    }

    /// The name and the command of the runner for `script`. The name is a digest of all that the process starts
    /// with, so a request for another user, folder or variable finds no runner.
    fn runner(&self, script: &str, like: &Command) -> Option<(CommandId, Command)> {
        // Collecting the tests runs the project's code, which a build does only if its recipe does so too.
        let collects = self.recipe.build.warm.iter().any(|step| step.contains("pytest"));
        let argv = Command::new(["sh", "-c", &runner_script(script, collects)?]).argv;
        let mut command = Command { argv, ..like.clone() };
        command.env.push((SOURCE_VARIABLE.to_owned(), SOURCE.to_owned()));
        let name = u64::from_str_radix(&digest_of(&command)[..12], 16).ok()?;
        Some((CommandId(name), command))
    }

    async fn runners(&self) -> Result<Vec<CommandStatus>> {
        let mut commands = self.machine.patiently(self.machine.guest().commands()).await?;
        commands.retain(|command| command.status.is_none() && is_runner(command));
        Ok(commands)
    }

    async fn attach(&self, runner: &CommandStatus) -> Result<Option<(Input, Process)>> {
        let attached = self.machine.patiently(self.machine.guest().attach(runner.name, runner.output_bytes));
        Ok(attached.await?.map(|(_, input, process)| (input, process)))
    }

    /// A runner that is ready prints a byte, and is let go of. Any other is ended, and the inner error says why.
    async fn keep_if_ready(&self, mut process: Process, limit: Duration) -> Result<Result<(), String>> {
        let mut complaints = Vec::new();
        let answer = async {
            loop {
                match self.machine.checked(process.next().await).await? {
                    Event::Output(Stream::Stdout, bytes) if bytes.ends_with(b"\0") => return Ok(true),
                    Event::Output(_, bytes) => keep_tail(&mut complaints, &bytes),
                    Event::Exited(_) => return Result::<_>::Ok(false),
                }
            }
        };
        if timeout(limit, answer).await.ok().transpose()? == Some(true) {
            process.release();
            return Ok(Ok(()));
        }
        let complaints = String::from_utf8_lossy(&complaints);
        Ok(Err(complaints.lines().next_back().unwrap_or("the runner did not answer").to_owned()))
    }
}

/// The kind, the length of the rest, and each argument with a NUL after it.
pub(super) fn request(kind: u8, arguments: &[String]) -> Vec<u8> {
    let body: String = arguments.iter().flat_map(|argument| [argument, "\0"]).collect();
    [&[kind][..], &(body.len() as u64).to_le_bytes(), body.as_bytes()].concat()
}
