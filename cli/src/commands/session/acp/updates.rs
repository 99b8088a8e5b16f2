//! A session's events as an editor shows them.

use std::io;

use rewarm_api::{Activity, ActivityKind, Call, Effect, Entry, SessionEvent, SessionId, TurnOutcome};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::send;
use crate::commands::session::transcript::title_of;
use crate::commands::session::watch::Sink;

pub(super) struct Updates {
    session: SessionId,
    /// Whether the editor lacks the prompts too.
    is_replay: bool,
    /// What has been sent of a reply that is on its way.
    streamed: String,
    last_reply: u64,
    /// The message of the latest turn to end.
    pub(super) ending: String,
}

fn content(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

impl Updates {
    pub(super) fn new(session: SessionId, is_replay: bool) -> Self {
        Self { session, is_replay, streamed: String::new(), last_reply: 0, ending: String::new() }
    }

    fn update(&self, kind: &str, mut update: Value) -> io::Result<()> {
        update["sessionUpdate"] = kind.into();
        send(json!({ "method": "session/update", "params": { "sessionId": self.session, "update": update } }))
    }

    fn say(&self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            Ok(())
        } else {
            self.update("agent_message_chunk", json!({ "content": content(text) }))
        }
    }

    fn announce(&self, call: &Call) -> io::Result<()> {
        let kind = match &*call.name {
            "shell" | "execute" => "execute",
            "read" => "read",
            "write" | "edit" | "apply_patch" => "edit",
            "fetch" => "fetch",
            "search" => "search",
            _ => "other",
        };
        let input: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
        let call = json!({ "toolCallId": call.id, "title": title_of(call), "kind": kind, "status": "in_progress", "rawInput": input });
        self.update("tool_call", call)
    }
}

impl Sink for Updates {
    fn event(&mut self, json: Box<RawValue>, event: Option<SessionEvent>) -> io::Result<()> {
        let Some(SessionEvent { seq, entry, .. }) = event.or_else(|| serde_json::from_str(json.get()).ok())
        else {
            return Ok(());
        };
        match entry {
            Entry::Prompt(asked) if self.is_replay => {
                self.update("user_message_chunk", json!({ "content": content(&asked.text) }))
            }
            Entry::Reply { reply, .. } => {
                let text = reply.text();
                let streamed = std::mem::take(&mut self.streamed);
                self.last_reply = seq;
                self.say(text.strip_prefix(&streamed).unwrap_or(&text))?;
                reply.calls().try_for_each(|call| self.announce(call))
            }
            Entry::ToolResult { call, text, is_error, effect, .. } => {
                let status = if is_error { "failed" } else { "completed" };
                let shown = json!([{ "type": "content", "content": content(&text) }]);
                self.update(
                    "tool_call_update",
                    json!({ "toolCallId": call, "status": status, "content": shown }),
                )?;
                let Some(Effect::Planned { steps }) = effect else { return Ok(()) };
                let entries = steps.iter().map(|step| {
                    json!({ "content": step.text, "priority": "medium", "status": if step.done { "completed" } else { "pending" } })
                });
                self.update("plan", json!({ "entries": Vec::from_iter(entries) }))
            }
            Entry::Note { text, .. } => {
                self.update("agent_thought_chunk", json!({ "content": content(&format!("{text}\n")) }))
            }
            Entry::Check(check) => self.say(&format!(
                "\n\nCheck {} {}.",
                check.name,
                if check.status == 0 { "passed" } else { "failed" }
            )),
            Entry::Pushed { branch, commit, .. } => {
                self.say(&format!("\n\nPushed {commit:.12} to `{branch}`."))
            }
            Entry::PullRequest { pull_request, .. } => {
                self.say(&format!("\n\nPull request: {}", pull_request.url))
            }
            Entry::TurnEnded {
                outcome: TurnOutcome::Question | TurnOutcome::BudgetSpent, message, ..
            } => self.say(&format!("\n\n{message}")),
            Entry::TurnEnded { message, .. } => {
                self.ending = message;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn activity(&mut self, kind: ActivityKind, Activity { after, offset, text }: Activity) -> io::Result<()> {
        match kind {
            _ if after < self.last_reply => Ok(()),
            ActivityKind::Replying if offset == self.streamed.len() => {
                self.streamed += &text;
                self.say(&text)
            }
            ActivityKind::Thinking => {
                self.update("agent_thought_chunk", json!({ "content": content(&text) }))
            }
            ActivityKind::Replying | ActivityKind::Printing => Ok(()),
        }
    }
}
