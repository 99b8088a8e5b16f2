//! Someone else's agent, run in the VM in place of our loop. It speaks version 1 of the Agent Client Protocol.
//!
//! A call is logged together with its result, once the agent reports that. So no call is ever open in the log,
//! however many the agent runs at once.

mod link;

use std::collections::HashMap;

use rewarm_images::CHECKOUT;
use rewarm_types::model::{Block, Call, Reply, Stop};
use rewarm_types::session::{Activity, ActivityKind, Entry};
use serde_json::{Map, Value, json};

use self::link::{Heard, Link, failed};
use super::history::spoken;
use super::{Ending, Turn};
use crate::Result;
use crate::log::State;
use crate::redact::abridged;
use crate::work::{Vm, Work};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_RESULT_BYTES: usize = 64 << 10;
const MAX_OPEN_CALLS: usize = 256;

/// A running agent, and its own id for the conversation.
pub(super) struct Agent {
    link: Link,
    session: Value,
}

/// What the agent has reported, and the log lacks.
#[derive(Default)]
struct Unlogged {
    text: String,
    /// The fields of each call so far.
    calls: HashMap<String, Map<String, Value>>,
}

impl Turn {
    /// Tells the agent what it has yet to hear, and logs its work until it stops.
    pub(super) async fn ask_agent(&mut self) -> Result<Option<Ending>> {
        let vm = self.tools.turn_vm.writable().await?;
        self.pass_on_notices().await?;
        let (mut agent, remembers) = match self.agent.take() {
            Some(agent) => (agent, true),
            None => Agent::start(&self.work, &vm).await?,
        };
        let text = briefing(&self.work.log.state(), remembers);
        let prompt = json!({ "sessionId": agent.session, "prompt": [{ "type": "text", "text": text }] });
        agent.link.ask("session/prompt", prompt).await;

        let work = &*self.work;
        let mut unlogged = Unlogged::default();
        let answer = loop {
            if let Some(ending) = self.spent() {
                return Ok(Some(ending));
            }
            match agent.link.next().await? {
                Heard::Update(update) => unlogged.take(work, update).await?,
                Heard::Permission(id, request) => {
                    let kinds = unlogged.judge(work, &request["toolCall"]).await?;
                    let options = request["options"].as_array().into_iter().flatten();
                    let chosen =
                        kinds.iter().find_map(|kind| options.clone().find(|option| option["kind"] == *kind));
                    agent.link.permit(id, chosen).await;
                }
                Heard::Answer(answer) => break answer.map_err(failed)?,
            }
        };
        let stop = match answer["stopReason"].as_str() {
            Some("refusal") => Stop::Refused,
            Some("max_tokens" | "max_turn_requests") => Stop::Cut,
            _ => Stop::Done,
        };
        work.log.append(unlogged.reply(None, stop)).await?;
        self.agent = Some(agent);
        Ok(None)
    }
}

impl Agent {
    /// Returns whether it remembers the conversation, too. Its own files go back with a rewind.
    async fn start(work: &Work, vm: &Vm) -> Result<(Self, bool)> {
        let name = work.origin.agent.as_deref().unwrap_or_default();
        let mut link = Link::start(vm, work.environment.options.agent(name)?).await?;
        let hello = json!({ "protocolVersion": 1, "clientCapabilities": {} });
        let hello = link.call("initialize", hello).await?.map_err(failed)?;
        if hello["protocolVersion"] != 1 {
            return Err(failed(format!(
                "it speaks version {} of the protocol, not 1",
                hello["protocolVersion"]
            )));
        }
        let earlier = work.log.state().conversation.agent_session.clone();
        if let Some(session) = earlier.filter(|_| hello["agentCapabilities"]["loadSession"] == true) {
            let load = json!({ "sessionId": session, "cwd": CHECKOUT, "mcpServers": [] });
            if link.call("session/load", load).await?.is_ok() {
                return Ok((Self { link, session: session.into() }, true));
            }
        }
        let made =
            link.call("session/new", json!({ "cwd": CHECKOUT, "mcpServers": [] })).await?.map_err(failed)?;
        let id = made["sessionId"].as_str().filter(|id| id.len() <= 1024);
        let id = id.ok_or_else(|| failed("it gave its session no id".to_owned()))?;
        work.log.append(Entry::AgentSession { id: id.to_owned() }).await?;
        Ok((Self { link, session: id.into() }, false))
    }
}

/// All since the agent last stopped or, if it remembers nothing, the whole conversation.
fn briefing(state: &State, remembers: bool) -> String {
    let mut parts = Vec::new();
    for position in &state.conversation.positions {
        match &state.event(*position).entry {
            Entry::TurnStarted { prompt, .. } => parts.push(spoken(state, *prompt)),
            Entry::Told { topic: None, text } => parts.push(format!("<runtime>\n{text}\n</runtime>")),
            Entry::Reply { reply, .. } if reply.calls().next().is_none() && remembers => parts.clear(),
            Entry::Reply { reply, .. } if reply.calls().next().is_none() => {
                parts.push(format!("<your_earlier_reply>\n{}\n</your_earlier_reply>", reply.text()));
            }
            _ => {}
        }
    }
    parts.join("\n\n")
}

impl Unlogged {
    async fn take(&mut self, work: &Work, update: Value) -> Result<()> {
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") if self.text.len() < MAX_TEXT_BYTES => {
                let text = abridged(update["content"]["text"].as_str().unwrap_or_default(), MAX_TEXT_BYTES);
                let after = work.log.state().len();
                let offset = self.text.len();
                self.text += &text;
                work.log.show(ActivityKind::Replying, Activity { after, offset, text });
            }
            Some("tool_call" | "tool_call_update") => {
                let (call, fields) = self.merge(&update)?;
                if let Some(status @ ("completed" | "failed")) = update["status"].as_str() {
                    self.calls.remove(&call.id);
                    let is_error = status == "failed";
                    let text = result_of(&fields, work);
                    let result = Entry::ToolResult {
                        call: call.id.clone(),
                        text,
                        is_error,
                        images: Vec::new(),
                        effect: None,
                    };
                    let entries = [self.reply(Some(call), Stop::Done), result];
                    work.log.append_all(entries.map(|entry| (work.log.now(), entry)).into()).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The kinds of option to choose for a call that asks for permission, the best first.
    async fn judge(&mut self, work: &Work, update: &Value) -> Result<[&'static str; 2]> {
        let (call, fields) = self.merge(update)?;
        match work.pass_hooks(&call.name, &fields["rawInput"]).await {
            Ok(()) => Ok(["allow_once", "allow_always"]),
            Err(blocked) => {
                work.log.note(blocked.to_string()).await.map(|()| ["reject_once", "reject_always"])
            }
        }
    }

    /// An update has only the fields that changed. Returns the call as it now stands, and all its fields.
    fn merge(&mut self, update: &Value) -> Result<(Call, Value)> {
        let id = format!("{:.128}", update["toolCallId"].as_str().unwrap_or_default());
        if self.calls.len() == MAX_OPEN_CALLS {
            return Err(failed(format!("it has {MAX_OPEN_CALLS} calls open, the limit")));
        }
        let fields = self.calls.entry(id.clone()).or_default();
        let changed = update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        fields.extend(changed.map(|(name, value)| (name.clone(), value.clone())));
        let fields = Value::Object(fields.clone());
        let arguments = match fields["rawInput"].to_string() {
            input if fields["rawInput"].is_object() && input.len() <= MAX_TEXT_BYTES => input,
            _ => json!({ "title": format!("{:.1024}", fields["title"].as_str().unwrap_or_default()) })
                .to_string(),
        };
        Ok((
            Call { id, name: format!("{:.64}", fields["kind"].as_str().unwrap_or("other")), arguments },
            fields,
        ))
    }

    fn reply(&mut self, call: Option<Call>, stop: Stop) -> Entry {
        let text = Some(std::mem::take(&mut self.text)).filter(|text| !text.is_empty());
        let blocks = text.map(Block::Text).into_iter().chain(call.map(Block::Call)).collect();
        Entry::Reply {
            reply: Reply { blocks, stop, usage: Default::default(), protocol: None },
            cost: None,
            redacted_calls: Vec::new(),
        }
    }
}

fn result_of(fields: &Value, work: &Work) -> String {
    let parts = fields["content"].as_array().into_iter().flatten();
    let parts = parts.filter_map(|part| part["content"]["text"].as_str().or(part["path"].as_str()));
    let mut text = match parts.collect::<Vec<_>>().join("\n") {
        text if text.is_empty() => fields.get("rawOutput").map_or("[no output]".to_owned(), Value::to_string),
        text => text,
    };
    work.log.redactor().redact(&mut text);
    abridged(&text, MAX_RESULT_BYTES)
}
