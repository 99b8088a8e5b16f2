//! Carrying out a template's steps in the build's VM.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rewarm_api::{Code, CommandId};
use rewarm_daemon::access::Call;
use rewarm_daemon::{Error, Result};
use rewarm_guest::Event;
use rewarm_guest::protocol::{Command, Options, Tool};
use rewarm_leases::InUse;
use rewarm_machine::Feed;
use rewarm_project::DEFAULT_PATH;

use super::journal::Journal;
use super::steps::{self, Action, Files};
use super::uploads;
use crate::process::keeping_path;
use crate::record::Defaults;

const PROVISION: &str = include_str!("scripts/provision.sh");
/// Functions for root to call, each by its name.
pub(crate) const STEPS: &str = include_str!("scripts/steps.sh");
/// Where an upload is unpacked before it is put in its place.
const STAGING: &str = "/.rewarm-upload";
/// The guest init's status for a command whose user or folder does not exist.
const SETUP_FAILED: u8 = 125;
const READY_LIMIT: Duration = Duration::from_mins(10);
const READY_INTERVAL: Duration = Duration::from_millis(250);
const MAX_READY_OUTPUT_BYTES: usize = 1024;

/// The VM, and what the steps so far have set.
pub(super) struct Shell<'a> {
    call: &'a Call,
    journal: &'a Journal,
    pub(super) workspace: InUse,
    pub(super) defaults: Defaults,
    /// Whether it descends from a built-in image.
    is_built_in: bool,
    variables: BTreeMap<String, String>,
}

impl<'a> Shell<'a> {
    pub(super) fn new(
        call: &'a Call,
        journal: &'a Journal,
        workspace: InUse,
        defaults: Defaults,
        is_built_in: bool,
    ) -> Self {
        let path = [("PATH".to_owned(), DEFAULT_PATH.to_owned())];
        let variables = path.into_iter().chain(workspace.command(["true"]).env).collect();
        Self { call, journal, workspace, defaults, is_built_in, variables }
    }

    /// Takes on what a step sets for those after it. A step that a cached layer stands for needs only this.
    pub(super) fn take_on(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::User(user) => self.defaults.user = Some(user.clone()),
            Action::Workdir(path) => self.defaults.workdir = Some(self.absolute(path)),
            Action::Env(pairs) => {
                for (name, value) in pairs {
                    let mut known = self.variables.clone();
                    known.entry("HOME".to_owned()).or_insert_with(|| self.home());
                    self.variables.insert(name.clone(), steps::expand(value, &known));
                    steps::check_size(&self.variables)?;
                }
            }
            Action::Run { .. } | Action::Copy(_) => {}
        }
        Ok(())
    }

    /// Does what a step does to the machine.
    pub(super) async fn carry_out(&self, action: &Action) -> Result<()> {
        match action {
            Action::Run { command, user } => self.run_as(command, user.as_deref()).await,
            Action::Copy(files) => self.copy(files).await,
            Action::Workdir(path) => self.helper(&["make_folder", &self.absolute(path), &self.user()]).await,
            Action::User(user) => self.helper(&["add_user", user]).await,
            Action::Env(_) => Ok(()),
        }
    }

    pub(super) async fn provision(&self) -> Result<()> {
        let status = self.run(self.as_root(["sh", "-c", PROVISION]), None).await?;
        self.require_success("failed to prepare the image", status)
    }

    /// Starts `start`, which stays running, and waits until `ready` succeeds.
    pub(super) async fn start(&self, start: Option<&str>, ready: Option<&str>) -> Result<()> {
        let Some(start) = start else { return self.wait_until(ready).await };
        self.journal.say("info", &format!("Running the start command: {start}"));
        let machine = self.workspace.machine();
        let options = Options { name: Some(CommandId::random().into()), terminal: None, timeout_ms: None };
        let (input, mut process) =
            machine.checked(machine.guest().start_with(self.login(start, None), options)).await?;
        input.close();
        let follow = async {
            loop {
                match machine.checked(process.next().await).await? {
                    Event::Output(_, bytes) => self.journal.output(&bytes),
                    // It may have left a server in the background.
                    Event::Exited(0) => std::future::pending().await,
                    Event::Exited(status) => return self.require_success("the start command failed", status),
                }
            }
        };
        tokio::select! {
            biased;
            failed = follow => failed?,
            ready = self.wait_until(ready) => ready?,
        }
        process.release();
        Ok(())
    }

    async fn wait_until(&self, ready: Option<&str>) -> Result<()> {
        let Some(ready) = ready else { return Ok(()) };
        self.journal.say("info", &format!("Waiting for the ready command: {ready}"));
        let wait = async {
            let mut last_output = Vec::new();
            loop {
                let mut output = Vec::new();
                let keep =
                    |_, bytes: &[u8]| output.extend(bytes.iter().take(MAX_READY_OUTPUT_BYTES - output.len()));
                if self.workspace.machine().run(self.login(ready, None), None, keep).await? == 0 {
                    return Ok(());
                } else if output != last_output {
                    self.journal.output(&output);
                    last_output = output;
                }
                tokio::time::sleep(READY_INTERVAL).await;
            }
        };
        let limit = humantime::format_duration(READY_LIMIT);
        let too_slow = |_| self.failure(&format!("the ready command did not succeed within {limit}"));
        tokio::time::timeout(READY_LIMIT, wait).await.map_err(too_slow)?
    }

    /// The failures are worded as E2B's are, since programs look for those words.
    async fn run_as(&self, script: &str, user: Option<&str>) -> Result<()> {
        let status = self.run(self.login(script, user), None).await?;
        let what = format!("failed to run command '{script:.500}'");
        if status == SETUP_FAILED
            && let Some(user) = user
            && self.workspace.machine().run(self.as_root(["id", "--", user]), None, |_, _| {}).await? != 0
        {
            return Err(
                self.failure(&format!("{what}: command failed: unauthenticated: invalid username: '{user}'"))
            );
        }
        self.require_success(&what, status)
    }

    async fn copy(&self, files: &Files) -> Result<()> {
        let archive = uploads::feed(self.call, &files.hash).await?;
        self.helper(&["make_folder", STAGING, "0:0"]).await?;
        let unpack = Command { workdir: Some(STAGING.to_owned()), ..Command::new(Tool::Unpack.argv()) };
        self.require_success("failed to unpack the files", self.run(unpack, Some(archive)).await?)?;
        let owner = files.owner.clone().unwrap_or_else(|| self.user());
        let mode = files.mode.as_deref().unwrap_or_default();
        self.helper(&[
            "place",
            STAGING,
            &files.source,
            &files.root(),
            &self.absolute(&files.target),
            &owner,
            mode,
        ])
        .await
    }

    /// Calls a function of `steps.sh`. The template's variables are left out, since its `PATH` may lack the tools.
    async fn helper(&self, arguments: &[&str]) -> Result<()> {
        let command = Command::new(["sh", "-c", STEPS, "sh"].iter().chain(arguments).copied());
        self.require_success("the step failed", self.run(command, None).await?)
    }

    async fn run(&self, command: Command, input: Option<Feed>) -> Result<u8> {
        let status =
            self.workspace.machine().run(command, input, |_, bytes| self.journal.output(bytes)).await?;
        self.workspace.report_denials(&self.journal.reporter());
        Ok(status)
    }

    fn require_success(&self, what: &str, status: u8) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.failure(&format!("{what}: exit status {status}"))) }
    }

    fn failure(&self, message: &str) -> Error {
        Error::new(Code::BuildFailed, format!("{message}\n{}", self.journal.tail()).trim_end())
    }

    /// A script as a sandbox's own commands run it.
    fn login(&self, script: &str, user: Option<&str>) -> Command {
        keeping_path(Command {
            env: self.variables.clone().into_iter().collect(),
            workdir: Some(self.defaults.home(user, self.is_built_in).to_owned()),
            user: Some(user.map_or_else(|| self.user(), str::to_owned)),
            ..Command::new(["/bin/bash", "-l", "-c", script])
        })
    }

    fn as_root<const N: usize>(&self, argv: [&str; N]) -> Command {
        Command { user: None, workdir: None, ..self.workspace.command(argv) }
    }

    fn user(&self) -> String {
        let of_image = || self.workspace.command(["true"]).user;
        self.defaults.user.clone().or_else(of_image).unwrap_or_else(|| "root".to_owned())
    }

    /// What `$HOME` stands for in a variable's value.
    fn home(&self) -> String {
        match &*self.user() {
            "root" => "/root".to_owned(),
            user => format!("/home/{user}"),
        }
    }

    /// Keeps a final slash, which says that a target is a folder.
    fn absolute(&self, path: &str) -> String {
        Path::new(self.defaults.home(None, self.is_built_in)).join(path).display().to_string()
    }
}
