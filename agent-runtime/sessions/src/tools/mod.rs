//! The model's tools: running a call once, and logging its result.

mod browser;
mod children;
mod definitions;
mod excerpt;
mod fetch;
mod files;
mod forge;
mod mcp;
mod memory;
mod patch;
mod review;
mod search;
mod shell;

use std::sync::Arc;

use futures_util::future::join_all;
use rewarm_types::model::Call;
use rewarm_types::session::{Effect, Entry, Step};
use rewarm_types::{CommandId, SessionId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

pub(crate) use self::definitions::definitions;
pub(crate) use self::shell::kill;
use crate::log::OpenCall;
use crate::redact::abridged;
use crate::work::{Output, TurnVm, Work};
use crate::{Error, Result, digest};

const MAX_RESULT_BYTES: usize = 64 << 10;

/// The tools that change nothing, so that several calls of them can run at once.
const LOOKUPS: [&str; 4] = ["read", "search", "fetch", "forge"];
const MAX_LOOKUPS_AT_ONCE: usize = 8;
/// The tools that would do harm with a secret's stand-in where the model wrote its value.
const LITERAL: [&str; 4] = ["shell", "write", "edit", "apply_patch"];

/// What one turn's calls share.
pub(crate) struct Tools {
    work: Arc<Work>,
    pub(crate) turn_vm: TurnVm,
    servers: mcp::Servers,
    browser: Option<browser::InGuest>,
    is_on_forge: OnceCell<bool>,
}

/// A call's result.
#[derive(Default)]
struct Done {
    text: String,
    is_error: bool,
    images: Vec<String>,
    effect: Option<Effect>,
}

impl Done {
    fn saying(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn with(self, effect: Effect) -> Self {
        Self { effect: Some(effect), ..self }
    }
}

#[derive(Deserialize)]
struct Plan {
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Ask {
    question: String,
}

impl Tools {
    pub(crate) fn new(work: &Arc<Work>, turn_vm: TurnVm) -> Self {
        Self {
            work: Arc::clone(work),
            turn_vm,
            servers: mcp::Servers::default(),
            browser: None,
            is_on_forge: OnceCell::new(),
        }
    }

    /// Gives the first open call its result and, if it is a lookup, those that follow it too.
    pub(crate) async fn answer(&mut self, open: OpenCall) -> Result<()> {
        let lookups: Vec<_> = {
            let calls = &self.work.log.state().conversation.open_calls;
            let lookups =
                calls.iter().take_while(|open| open.is_whole && LOOKUPS.contains(&&*open.call.name));
            lookups.take(MAX_LOOKUPS_AT_ONCE).map(|open| open.call.clone()).collect()
        };
        if !lookups.is_empty() {
            let results = join_all(lookups.iter().map(|call| self.look_up(call))).await;
            for (call, result) in lookups.into_iter().zip(results) {
                self.log_result(call, result).await?;
            }
            return Ok(());
        }
        let result = match &open {
            OpenCall { is_whole: false, .. } => {
                Err(invalid("the call was not run, since your reply was cut short"))
            }
            OpenCall { is_redacted: true, call, .. } if LITERAL.contains(&&*call.name) => Err(invalid(
                "the call was not run, since it held a secret's value; use the secret's variable in its place",
            )),
            OpenCall { has_started: false, call, .. } => self.run(call).await,
            OpenCall { command: Some(command), call, .. } => self.rejoin_shell(call, *command).await,
            OpenCall { children, .. } if !children.is_empty() => self.gather(children).await,
            _ => Err(interrupted()),
        };
        self.log_result(open.call, result).await
    }

    /// What the model can do something about is a result too, and no failure.
    async fn log_result(&self, call: Call, result: Result<Done>) -> Result<()> {
        let Done { mut text, is_error, images, effect } = match result {
            Err(error)
                if error.is_loss_of_vm() || matches!(error, Error::Unprepared(_) | Error::HeldUp(_)) =>
            {
                return Err(error);
            }
            Err(error) => Done { is_error: true, ..Done::saying(error.to_string()) },
            Ok(done) => done,
        };
        *self.work.printed() = Output::default();
        self.work.log.redactor().redact(&mut text);
        let text =
            if text.trim().is_empty() { "[no output]".to_owned() } else { abridged(&text, MAX_RESULT_BYTES) };
        self.work
            .log
            .append(Entry::ToolResult { call: call.id, text, is_error, images, effect })
            .await
            .map(drop)
    }

    async fn pass_hooks(&self, call: &Call) -> Result<()> {
        if self.work.environment.options.hooks.is_empty() {
            return Ok(());
        }
        self.work.pass_hooks(&call.name, &parse(call)?).await
    }

    async fn look_up(&self, call: &Call) -> Result<Done> {
        self.pass_hooks(call).await?;
        match &*call.name {
            "read" => self.read(parse(call)?).await,
            "search" => self.search(parse(call)?).await,
            "fetch" => self.fetch(parse(call)?).await,
            _ => self.forge(call).await,
        }
    }

    async fn run(&mut self, call: &Call) -> Result<Done> {
        self.pass_hooks(call).await?;
        match &*call.name {
            "shell" => self.shell(call).await,
            "job" => self.job(parse(call)?).await,
            "write" => self.write(call).await,
            "edit" => self.edit(call).await,
            "apply_patch" => self.apply_patch(call).await,
            "delegate" => self.delegate(call).await,
            "memory" => self.memory(call).await,
            "forge" => self.forge(call).await,
            "mcp" => self.mcp(call).await,
            "browser" => self.browse(call).await,
            "plan" => Ok(Done::saying("The plan is noted.")
                .with(Effect::Planned { steps: parse::<Plan>(call)?.steps })),
            "describe" => self.describe(parse(call)?).await,
            "ask" => Ok(Done::saying("The answer comes as the next prompt.")
                .with(Effect::Asked { question: parse::<Ask>(call)?.question })),
            other => {
                let names = self.usable().await?;
                Err(invalid(format!("there is no tool `{other}`; there are {}", names.join(", "))))
            }
        }
    }

    /// Comes before anything that must not happen twice.
    async fn begin(&self, call: &Call, command: Option<CommandId>, children: Vec<SessionId>) -> Result<()> {
        self.work.log.append(Entry::ToolStarted { call: call.id.clone(), command, children }).await.map(drop)
    }

    /// Keeps a PNG or a JPEG with the session, and returns its name.
    async fn keep_image(&self, label: &str, bytes: Vec<u8>) -> Result<String> {
        let extension = crate::pictures::extension(&bytes)?;
        let name = format!("{label}-{:.12}.{extension}", digest(&bytes));
        self.work.log.keep_artifact(&name, bytes).await?;
        Ok(name)
    }

    /// Ends the servers and the browser, and keeps the browser's video.
    pub(crate) async fn put_down(&mut self) -> Result<()> {
        self.servers = mcp::Servers::default();
        if let Some(video) = self.browser.take().and_then(browser::InGuest::into_video) {
            let name = format!("video-{}.webm", self.work.log.state().len());
            self.work.log.keep_artifact(&name, video).await?;
            self.work.log.append(Entry::Evidence { name }).await?;
        }
        Ok(())
    }
}

/// Some servers send nothing at all for a call with no arguments.
fn parse<T: DeserializeOwned>(call: &Call) -> Result<T> {
    let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
    serde_json::from_str(arguments)
        .map_err(|error| invalid(format!("the arguments of `{}` are not valid: {error}", call.name)))
}

fn invalid(text: impl Into<String>) -> Error {
    Error::Invalid(text.into())
}

fn interrupted() -> Error {
    invalid(
        "the runtime was restarted during this call, and did not run it again; check whether it took effect",
    )
}
