//! Running things in a session's VM. Each has a deadline, and bounds what it takes from the guest.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rewarm_guest::protocol::{CHUNK_BYTES, Command, Options, Stream};
use rewarm_guest::{Event, Process};
use rewarm_leases::InUse;
use rewarm_types::VmId;
use rewarm_types::session::Author;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_util::task::AbortOnDropHandle;

use super::Output;
use crate::{Error, Result};

/// How long one of the runtime's own commands may take.
const PATIENCE: Duration = Duration::from_mins(5);
/// The guest ends a command at its timeout. One that has not said so after this much more is hung.
const GRACE: Duration = Duration::from_secs(30);
const MAX_COMPLAINT_BYTES: usize = 4096;
/// What a program behind a pipe may send in all.
const MAX_PIPED_BYTES: usize = 256 << 20;

/// The variables that say whose a commit is.
pub(crate) const AUTHOR_VARIABLES: [&str; 4] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];

/// A VM that is in use, so that it is not paused.
pub(crate) struct Vm {
    pub(crate) workspace: InUse,
    author: Option<Author>,
}

/// How one of the runtime's own scripts ended.
pub(crate) struct Ran {
    pub(crate) status: u8,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

/// A program in the guest, which ends with this.
pub(crate) struct Pipe {
    complaint: Arc<Mutex<Vec<u8>>>,
    _task: AbortOnDropHandle<()>,
}

impl Vm {
    /// Any commit that a command makes is `author`'s.
    pub(crate) fn new(workspace: InUse, author: Option<Author>) -> Self {
        Self { workspace, author }
    }

    pub(crate) fn id(&self) -> VmId {
        self.workspace.machine().id()
    }

    pub(crate) fn command<'a>(&self, argv: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = self.workspace.command(argv);
        let unattended =
            [("GIT_EDITOR", "true"), ("GIT_TERMINAL_PROMPT", "0"), ("DEBIAN_FRONTEND", "noninteractive")];
        command.env.extend(unattended.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if let Some(Author { name, email }) = &self.author {
            let values = [name, email, name, email].map(String::clone);
            command.env.extend(AUTHOR_VARIABLES.map(str::to_owned).into_iter().zip(values));
        }
        command
    }

    /// Starts a command line whose status says whether the work is right, so a failure anywhere in a pipeline counts.
    pub(crate) async fn start_verifying(&self, line: &str, options: Options) -> Result<Process> {
        let script =
            r#"command -v bash >/dev/null && exec bash -o pipefail -c "$0"; exec sh -o pipefail -c "$0""#;
        self.start(["sh", "-c", script, line], options).await
    }

    /// Starts a program with no input.
    pub(crate) async fn start<'a>(
        &self,
        argv: impl IntoIterator<Item = &'a str>,
        options: Options,
    ) -> Result<Process> {
        self.start_command(self.command(argv), options).await
    }

    /// The same, for a [`Self::command`].
    pub(crate) async fn start_command(&self, command: Command, options: Options) -> Result<Process> {
        let machine = self.workspace.machine();
        let (input, process) = machine.checked(machine.guest().start_with(command, options)).await?;
        input.close();
        Ok(process)
    }

    /// Reads a command's output until it ends, which the guest sees to within `timeout`, or has printed too much.
    pub(crate) async fn collect(&self, process: &mut Process, timeout: Duration) -> Result<Output> {
        let collect = async {
            let mut output = Output::default();
            while !output.is_over() {
                output.take(process.next().await?);
            }
            Ok(output)
        };
        self.until_timed_out(timeout, collect).await
    }

    /// Waits for work on a command that the guest ends after `timeout`.
    pub(super) async fn until_timed_out<T>(
        &self,
        timeout: Duration,
        work: impl Future<Output = Result<T, rewarm_guest::Error>>,
    ) -> Result<T> {
        self.within(timeout + GRACE, work).await
    }

    /// Makes a request to the guest init.
    pub(crate) async fn ask<T>(
        &self,
        request: impl Future<Output = Result<T, rewarm_guest::Error>>,
    ) -> Result<T> {
        self.within(PATIENCE, request).await
    }

    async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, rewarm_guest::Error>>,
    ) -> Result<T> {
        let Some(result) = self.workspace.machine().host().within(limit, work).await else {
            self.workspace.machine().stop().await;
            return Err(Error::Unresponsive);
        };
        Ok(self.workspace.machine().checked(result).await?)
    }

    /// Runs a script of the runtime's own, in which `arguments` are only ever data. It is stopped, with status 255,
    /// once it has printed more than `limit` bytes.
    pub(crate) async fn attempt(
        &self,
        script: &str,
        arguments: &[&str],
        input: &[u8],
        limit: usize,
    ) -> Result<Ran> {
        let command = self.command(["sh", "-c", script, "sh"].into_iter().chain(arguments.iter().copied()));
        let options = Options { timeout_ms: PATIENCE.as_millis().try_into().ok(), ..Options::default() };
        let run = async {
            let (mut stdin, mut process) = self.workspace.machine().guest().start_with(command, options)?;
            let feed = async move {
                stdin.write(input).await;
                stdin.close();
                std::future::pending().await
            };
            let read = async {
                let mut stdout = Vec::new();
                let mut stderr = Vec::new();
                let status = loop {
                    match process.next().await? {
                        Event::Output(Stream::Stdout, bytes) => stdout.extend(bytes),
                        Event::Output(Stream::Stderr, bytes) => keep_end(&mut stderr, &bytes),
                        Event::Exited(status) => break status,
                    }
                    if stdout.len() > limit {
                        break u8::MAX;
                    }
                };
                Ok(Ran { status, stdout, stderr: String::from_utf8_lossy(&stderr).trim().to_owned() })
            };
            tokio::select! {
                ran = read => ran,
                never = feed => never,
            }
        };
        self.within(PATIENCE + GRACE, run).await
    }

    /// Starts a program, and returns its standard input and output as one stream.
    pub(crate) async fn pipe(&self, command: Command) -> Result<(DuplexStream, Pipe)> {
        let machine = self.workspace.machine();
        let (mut input, mut process) = machine.checked(machine.guest().start(command)).await?;
        let (ours, theirs) = tokio::io::duplex(CHUNK_BYTES);
        let (mut reader, mut writer) = tokio::io::split(ours);
        let complaint = Arc::<Mutex<Vec<u8>>>::default();
        let kept = Arc::clone(&complaint);
        let inward = async move {
            let mut chunk = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = reader.read(&mut chunk).await {
                input.write(&chunk[..length]).await;
            }
        };
        let outward = async move {
            let mut total = 0;
            while let Ok(Event::Output(stream, bytes)) = process.next().await {
                total += bytes.len();
                if stream == Stream::Stderr {
                    keep_end(&mut kept.lock().unwrap_or_else(PoisonError::into_inner), &bytes);
                } else if total > MAX_PIPED_BYTES || writer.write_all(&bytes).await.is_err() {
                    return;
                }
            }
        };
        let task = tokio::spawn(async move {
            tokio::select! {
                () = inward => {}
                () = outward => {}
            }
        });
        Ok((theirs, Pipe { complaint, _task: AbortOnDropHandle::new(task) }))
    }
}

impl Ran {
    /// The output of a script that had to succeed at `what`.
    pub(crate) fn output(self, what: &'static str) -> Result<Vec<u8>> {
        match self.status {
            0 => Ok(self.stdout),
            u8::MAX => Err(Error::Guest { what, said: "its result is over the limit".to_owned() }),
            status => Err(Error::Guest { what, said: format!("{} (status {status})", self.stderr) }),
        }
    }
}

impl Pipe {
    /// The end of its standard error.
    pub(crate) fn complaint(&self) -> String {
        String::from_utf8_lossy(&self.complaint.lock().unwrap_or_else(PoisonError::into_inner))
            .trim()
            .to_owned()
    }
}

fn keep_end(kept: &mut Vec<u8>, bytes: &[u8]) {
    kept.extend_from_slice(bytes);
    kept.drain(..kept.len().saturating_sub(MAX_COMPLAINT_BYTES));
}
