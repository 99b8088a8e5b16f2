//! Anthropic's Messages API.

use std::collections::BTreeMap;

use rewarm_types::model::{Block, Call, Effort, Protocol, Reply, Stop, Usage};
use serde_json::{Value, json};

use super::{Decoder, Draft, Progress, other_fields, restore, text_at, with_extra};
use crate::abilities::Feature;
use crate::message::{Message, Said};
use crate::{Activity, Image, Part, Request};

/// The smallest budget for thinking that the API takes.
const MIN_THINKING_TOKENS: u32 = 1024;
const MAX_THINKING_TOKENS: u32 = 16_000;

/// Fills in the fields, and returns the messages.
pub(super) fn write(draft: &mut Draft<'_>, request: Request<'_>) -> Vec<Value> {
    let cached = json!({ "type": "ephemeral" });
    draft.fields["max_tokens"] = draft.terms.limits.output_tokens.into();
    draft.fields["system"] = json!([{ "type": "text", "text": request.system, "cache_control": cached }]);
    if !request.tools.is_empty() {
        draft.fields["tools"] = (request.tools.iter())
            .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema }))
            .collect();
    }
    ask_for_thinking(draft);

    let mut messages: Vec<_> = request.history.messages.iter().map(message).collect();
    if draft.uses(Feature::AutomaticCaching) {
        draft.fields["cache_control"] = cached;
        return messages;
    }
    // One mark stores this request, and the other finds the last one however many blocks came between.
    for message in messages.iter_mut().rev().filter(|message| message["role"] == "user").take(2) {
        if let Some(block) = message["content"].as_array_mut().and_then(|blocks| blocks.last_mut()) {
            block["cache_control"] = cached.clone();
        }
    }
    messages
}

fn ask_for_thinking(draft: &mut Draft<'_>) {
    let effort = match draft.effort() {
        Some(Effort::None) => return draft.fields["thinking"] = json!({ "type": "disabled" }),
        Some(Effort::Minimal) => Some(Effort::Low),
        effort => effort,
    };
    if let Some(effort) = effort {
        draft.fields["output_config"] = json!({ "effort": effort });
    }
    let budget = (draft.terms.limits.output_tokens / 2).min(MAX_THINKING_TOKENS);
    if draft.uses(Feature::AdaptiveThinking) {
        draft.fields["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
    } else if budget >= MIN_THINKING_TOKENS && draft.uses(Feature::BudgetedThinking) {
        draft.fields["thinking"] = json!({ "type": "enabled", "budget_tokens": budget });
    }
}

fn message(message: &Message) -> Value {
    let (role, content) = match message {
        Message::User(parts) => ("user", parts.iter().map(part).collect()),
        Message::Assistant(said) => ("assistant", blocks(said)),
    };
    Value::from_iter([("role", role.into()), ("content", Value::Array(content))])
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn picture(image: &Image) -> Value {
    json!({ "type": "image", "source": { "type": "base64", "media_type": image.media_type, "data": &*image.base64 } })
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text(said) => text(said),
        Part::Image(image) => picture(image),
        Part::Result { call, text: said, is_error, images } => {
            let mut result = json!({ "type": "tool_result", "tool_use_id": call, "is_error": is_error });
            result["content"] = std::iter::once(text(said)).chain(images.iter().map(picture)).collect();
            result
        }
    }
}

fn blocks(said: &Said) -> Vec<Value> {
    let mut blocks = Vec::new();
    for block in said.blocks(Protocol::Messages) {
        match block {
            Block::Text(said) => blocks.push(text(said)),
            Block::Call(call) => blocks.push(
                json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.object() }),
            ),
            Block::Raw(raw) => blocks.push(raw.clone()),
            Block::Extra(fields) => restore(blocks.last_mut(), fields),
        }
    }
    blocks
}

#[derive(Default)]
pub(super) struct Stream {
    /// By index.
    blocks: BTreeMap<u64, Growing>,
    stop: Option<Stop>,
    /// Why the model declined, if the provider says.
    explanation: Option<String>,
    usage: Usage,
}

/// A block as it began, and the text that has been added to each of its fields.
struct Growing {
    start: Value,
    added: BTreeMap<String, String>,
}

impl Decoder for Stream {
    fn take(&mut self, mut event: Value, tell: &mut dyn FnMut(Activity<'_>)) -> Progress {
        let index = event["index"].as_u64().unwrap_or_default();
        let delta = &event["delta"];
        match text_at(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" if event["content_block"].is_object() => {
                self.blocks
                    .insert(index, Growing { start: event["content_block"].take(), added: BTreeMap::new() });
            }
            "content_block_delta" => {
                let Some(block) = self.blocks.get_mut(&index) else { return Progress::Partial };
                for (field, more) in delta.as_object().into_iter().flatten() {
                    if let Some(more) = more.as_str().filter(|_| field != "type") {
                        block.added.entry(field.clone()).or_default().push_str(more);
                    }
                }
                delta["text"].as_str().inspect(|text| tell(Activity::Text(text)));
                delta["thinking"].as_str().inspect(|text| tell(Activity::Thinking(text)));
            }
            "message_delta" => {
                self.count(&event["usage"]);
                self.stop = delta["stop_reason"].as_str().map(stop).or(self.stop);
                self.explanation = delta["stop_details"]["explanation"].as_str().map(str::to_owned);
            }
            "message_stop" => return Progress::Whole,
            _ => {}
        }
        Progress::Partial
    }

    fn has_stop(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(self: Box<Self>) -> Reply {
        let blocks =
            self.blocks.into_values().flat_map(Growing::finish).chain(self.explanation.map(Block::Text));
        Reply::new(blocks.collect(), self.stop.unwrap_or(Stop::Done), self.usage, Protocol::Messages)
    }
}

impl Growing {
    fn finish(self) -> Vec<Block> {
        let Self { start: mut block, mut added } = self;
        let arguments = added.remove("partial_json").filter(|text| !text.is_empty());
        for (field, more) in added {
            block[&field] = format!("{}{more}", text_at(&block[&field])).into();
        }
        let field = |name: &str| text_at(&block[name]).to_owned();
        match &*field("type") {
            "text" => with_extra(Block::Text(field("text")), other_fields(block, &["type", "text"])),
            "tool_use" => {
                let arguments = arguments.unwrap_or_else(|| block["input"].to_string());
                let call = Call { id: field("id"), name: field("name"), arguments };
                with_extra(Block::Call(call), other_fields(block, &["type", "id", "name", "input"]))
            }
            // Thinking that was cut short has no signature, and would be refused.
            "thinking" if field("signature").is_empty() => Vec::new(),
            _ => vec![Block::Raw(block)],
        }
    }
}

impl Stream {
    /// Each count is of the whole reply so far.
    fn count(&mut self, usage: &Value) {
        let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = &mut self.usage;
        for (count, name) in [
            (input_tokens, "input_tokens"),
            (output_tokens, "output_tokens"),
            (cache_read_tokens, "cache_read_input_tokens"),
            (cache_write_tokens, "cache_creation_input_tokens"),
        ] {
            *count = usage[name].as_u64().unwrap_or(*count);
        }
    }
}

fn stop(reason: &str) -> Stop {
    match reason {
        "max_tokens" => Stop::Cut,
        "model_context_window_exceeded" => Stop::Full,
        "pause_turn" => Stop::Paused,
        "refusal" => Stop::Refused,
        _ => Stop::Done,
    }
}
