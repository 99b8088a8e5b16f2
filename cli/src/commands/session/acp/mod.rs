//! `rewarm acp`: sessions for an editor, by version 1 of the Agent Client Protocol.

mod updates;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rewarm_api::{
    Accepted, NewPrompt, NewSession, Nothing, Outline, Prompt, SessionId, Subject, TurnOutcome, routes,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use self::updates::Updates;
use super::parse;
use super::watch::{Until, follow};
use crate::arguments::Acp;
use crate::daemon::Connection;
use crate::{context, identity};

const PARSE_ERROR: i32 = -32700;
const UNKNOWN_METHOD: i32 = -32601;
const FAILED: i32 = -32603;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    id: Value,
    method: String,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    session_id: String,
    cwd: PathBuf,
    prompt: Vec<Value>,
}

struct Agent<'a> {
    connection: &'a Connection,
    options: Acp,
    /// The editor's folder for each session and, until its first prompt has made it, what it will work on.
    open: RefCell<HashMap<SessionId, (PathBuf, Option<Subject>)>>,
    /// Those whose current prompt has been cancelled, perhaps before the daemon had it.
    cancelled: RefCell<HashSet<SessionId>>,
}

fn send(mut message: Value) -> std::io::Result<()> {
    message["jsonrpc"] = "2.0".into();
    std::io::Write::write_all(&mut std::io::stdout(), format!("{message}\n").as_bytes())
}

/// Until the editor closes its end. Turns that are under way go on.
pub(in crate::commands) async fn serve(connection: &Connection, options: Acp) -> Result<u8> {
    let agent = Agent { connection, options, open: RefCell::default(), cancelled: RefCell::default() };
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let mut requests = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(sent) = requests.next() => sent?,
            line = lines.next_line() => match line? {
                Some(line) if line.trim().is_empty() => {}
                Some(line) => requests.push(agent.take(line)),
                None => return Ok(0),
            },
        }
    }
}

impl Agent<'_> {
    async fn take(&self, line: String) -> std::io::Result<()> {
        let refuse = |id, code: i32, message: String| {
            send(json!({ "id": id, "error": { "code": code, "message": message } }))
        };
        let Message { id, method, params } = match serde_json::from_str(&line) {
            Ok(message) => message,
            Err(error) => {
                return refuse(
                    serde_json::from_str::<Value>(&line).unwrap_or_default()["id"].clone(),
                    PARSE_ERROR,
                    error.to_string(),
                );
            }
        };
        let result = match &*method {
            "initialize" => Ok(json!({
                "protocolVersion": 1,
                "agentInfo": { "name": "rewarm", "version": env!("CARGO_PKG_VERSION") },
                "agentCapabilities": { "loadSession": true, "promptCapabilities": { "embeddedContext": true } },
                "authMethods": [],
            })),
            "session/new" => self.open(params.cwd),
            "session/load" => self.load(params).await,
            "session/prompt" => self.prompt(params).await,
            "session/cancel" => self.cancel(params).await,
            _ if id.is_null() => return Ok(()),
            _ => return refuse(id, UNKNOWN_METHOD, format!("rewarm has no method `{method}`")),
        };
        match result {
            _ if id.is_null() => Ok(()),
            Ok(result) => send(json!({ "id": id, "result": result })),
            Err(error) => refuse(id, FAILED, format!("{error:#}")),
        }
    }

    fn open(&self, folder: PathBuf) -> Result<Value> {
        let target = match &self.options.target {
            Some(target) => target,
            None if self.connection.is_remote => {
                bail!("with --server, name an image or a git URL: `rewarm acp IMAGE`")
            }
            None => folder.to_str().context("the folder's name is not UTF-8")?,
        };
        let id = SessionId::random();
        let subject = context::subject(self.connection.is_remote, target, None)?;
        self.open.borrow_mut().insert(id, (folder, Some(subject)));
        Ok(json!({ "sessionId": id }))
    }

    async fn load(&self, Params { session_id, cwd, .. }: Params) -> Result<Value> {
        let id = parse(&session_id)?;
        follow(self.connection, &self.connection.caller(), id, 0, Until::Now, &mut Updates::new(id, true))
            .await?;
        self.open.borrow_mut().insert(id, (cwd, None));
        Ok(json!({}))
    }

    async fn prompt(&self, Params { session_id, prompt, .. }: Params) -> Result<Value> {
        let id = parse(&session_id)?;
        let connection = self.connection;
        let caller = self.connection.caller();
        let (folder, subject) = self.open.borrow().get(&id).cloned().context("that session is not open")?;
        self.cancelled.borrow_mut().remove(&id);
        let Acp { model, agent, who, .. } = &self.options;
        let text = prompt.iter().map(|block| text_of(block, &folder)).collect::<Result<_>>()?;
        let prompt = Prompt {
            author: who.user.is_none().then(|| identity::git_author(Some(&folder))).flatten(),
            model: model.clone(),
            ..Prompt::new(identity::user(who.clone())?, text)
        };
        let first = NewPrompt { caller: caller.clone(), prompt };
        let Accepted { prompt, .. } = match subject {
            Some(subject) => {
                let outline = Outline { id: Some(id), agent: agent.clone(), ..subject.into() };
                connection
                    .post(&routes::CREATE_SESSION, &NewSession { outline, shared: false, first })
                    .await?
            }
            None => connection.post(&routes::PROMPT.at(id), &first).await?,
        };
        self.open.borrow_mut().insert(id, (folder, None));
        if self.cancelled.borrow().contains(&id) {
            self.end_turn(id).await;
        }
        let mut updates = Updates::new(id, false);
        let reason =
            match follow(connection, &caller, id, prompt, Until::TurnOf(prompt), &mut updates).await? {
                _ if self.cancelled.borrow().contains(&id) => "cancelled",
                Some(TurnOutcome::Delivered | TurnOutcome::Answered | TurnOutcome::Question) => "end_turn",
                Some(TurnOutcome::BudgetSpent) => "max_turn_requests",
                Some(TurnOutcome::Cancelled) | None => "cancelled",
                Some(TurnOutcome::Failed) => bail!("{}", updates.ending),
            };
        Ok(json!({ "stopReason": reason }))
    }

    async fn cancel(&self, params: Params) -> Result<Value> {
        let id = parse(&params.session_id)?;
        self.cancelled.borrow_mut().insert(id);
        self.end_turn(id).await;
        Ok(Value::Null)
    }

    /// Cancels the session's turn, if it has one.
    async fn end_turn(&self, id: SessionId) {
        _ = self.connection.post(&routes::CANCEL_TURN.at(id), &Nothing {}).await;
    }
}

/// A file of the editor's folder is named as the checkout has it.
fn text_of(block: &Value, folder: &Path) -> Result<String> {
    let name = |uri: &Value| {
        let uri = uri.as_str().unwrap_or_default();
        let path = url::Url::parse(uri).ok().and_then(|url| url.to_file_path().ok());
        path.and_then(|path| Some(path.strip_prefix(folder).ok()?.display().to_string()))
            .unwrap_or_else(|| uri.to_owned())
    };
    match (block["type"].as_str(), block["text"].as_str().or(block["resource"]["text"].as_str())) {
        (Some("text"), Some(text)) => Ok(text.to_owned()),
        (Some("resource"), Some(text)) => {
            Ok(format!("\n<file name={:?}>\n{text}\n</file>\n", name(&block["resource"]["uri"])))
        }
        (Some("resource_link"), _) => Ok(format!("`{}`", name(&block["uri"]))),
        _ => bail!("a prompt can hold only text, text files and links"),
    }
}
