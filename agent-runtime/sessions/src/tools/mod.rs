//! The model's tools: running a call once, and logging its result.

mod browser;
mod children;
mod definitions;
mod files;
mod mcp;
mod memory;
mod shell;

use std::sync::Arc;

use rewarm_types::model::Call;
use rewarm_types::session::{Effect, Entry, Step};
use rewarm_types::{CommandId, SessionId};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use self::definitions::DEFINITIONS;
pub(crate) use self::shell::kill;
use crate::log::OpenCall;
use crate::redact::abridged;
use crate::work::{TurnVm, Work};
use crate::{Error, Result};

const MAX_RESULT_BYTES: usize = 64 << 10;

/// What one turn's calls share.
pub(crate) struct Tools {
    work: Arc<Work>,
    pub(crate) turn_vm: TurnVm,
    servers: mcp::Servers,
    browser: Option<browser::InGuest>,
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
struct Describe {
    title: String,
}

#[derive(Deserialize)]
struct Ask {
    question: String,
}

impl Tools {
    pub(crate) fn new(work: &Arc<Work>, turn_vm: TurnVm) -> Self {
        Self { work: Arc::clone(work), turn_vm, servers: mcp::Servers::default(), browser: None }
    }

    /// Gives a call its result. What the model can do something about is a result too, and no failure.
    pub(crate) async fn answer(&mut self, open: OpenCall) -> Result<()> {
        let result = match &open {
            OpenCall { is_whole: false, .. } => {
                Err(invalid("the call was not run, since your reply was cut short"))
            }
            OpenCall { is_redacted: true, call, .. } if ["shell", "write", "edit"].contains(&&*call.name) => {
                Err(invalid(
                    "the call was not run, since it held a secret's value; use the secret's variable in its place",
                ))
            }
            OpenCall { has_started: false, call, .. } => self.run(call).await,
            OpenCall { command: Some(command), call, .. } => self.rejoin_shell(call, *command).await,
            OpenCall { children, .. } if !children.is_empty() => self.gather(children).await,
            _ => Err(interrupted()),
        };
        let Done { mut text, is_error, images, effect } = match result {
            Err(error)
                if error.is_loss_of_vm() || matches!(error, Error::Unprepared(_) | Error::HeldUp(_)) =>
            {
                return Err(error);
            }
            Err(error) => Done { is_error: true, ..Done::saying(error.to_string()) },
            Ok(done) => done,
        };
        self.work.log.redactor().redact(&mut text);
        let text =
            if text.trim().is_empty() { "[no output]".to_owned() } else { abridged(&text, MAX_RESULT_BYTES) };
        self.work
            .log
            .append(Entry::ToolResult { call: open.call.id, text, is_error, images, effect })
            .await
            .map(drop)
    }

    async fn run(&mut self, call: &Call) -> Result<Done> {
        if !self.work.environment.options.hooks.is_empty() {
            self.work.pass_hooks(&call.name, &parse(call)?).await?;
        }
        match &*call.name {
            "shell" => self.shell(call).await,
            "job" => self.job(parse(call)?).await,
            "read" => self.read(parse(call)?).await,
            "write" => self.write(call).await,
            "edit" => self.edit(call).await,
            "search" => self.search(parse(call)?).await,
            "delegate" => self.delegate(call).await,
            "memory" => self.memory(call).await,
            "mcp" => self.mcp(call).await,
            "browser" => self.browse(call).await,
            "plan" => Ok(Done::saying("The plan is noted.")
                .with(Effect::Planned { steps: parse::<Plan>(call)?.steps })),
            "describe" => {
                let words: Vec<_> =
                    parse::<Describe>(call)?.title.split_whitespace().map(str::to_owned).collect();
                let title = format!("{:.120}", words.join(" ").replace(char::is_control, ""));
                if title.is_empty() {
                    Err(invalid("the title is empty"))
                } else {
                    Ok(Done::saying("Noted.").with(Effect::Titled { title }))
                }
            }
            "ask" => Ok(Done::saying("The answer comes as the next prompt.")
                .with(Effect::Asked { question: parse::<Ask>(call)?.question })),
            other => {
                let names: Vec<_> = DEFINITIONS.iter().map(|tool| tool.name).collect();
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
        let name = format!("{label}-{}.{extension}", self.work.log.state().len());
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
