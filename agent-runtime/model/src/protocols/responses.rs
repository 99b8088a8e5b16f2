//! OpenAI's Responses API. The provider stores nothing, so its reasoning comes encrypted and goes back with each request.

use rewarm_types::model::{Block, Call, Protocol, Reply, Stop, Usage};
use serde_json::{Value, json};

use super::{Decoder, Draft, Progress, flagged, items_of, other_fields, restore, text_at, with_extra};
use crate::abilities::Feature;
use crate::message::{Message, Said};
use crate::{Activity, Image, Part, Request};

/// Fills in the fields, and returns the input.
pub(super) fn write(draft: &mut Draft<'_>, request: Request<'_>) -> Vec<Value> {
    draft.fields["store"] = false.into();
    draft.fields["instructions"] = request.system.into();
    // Reasoning counts against this limit, so a guess would cut replies short.
    if draft.terms.limits.is_output_known {
        draft.fields["max_output_tokens"] = draft.terms.limits.output_tokens.into();
    }
    if !request.tools.is_empty() {
        // A strict schema could have no optional argument.
        let tools = request.tools.iter().map(|tool| {
            json!({ "type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema, "strict": false })
        });
        draft.fields["tools"] = tools.collect();
    }
    if let Some(effort) = draft.effort() {
        draft.fields["reasoning"]["effort"] = effort.name().into();
    }
    if draft.uses(Feature::ReasoningSummary) {
        draft.fields["reasoning"]["summary"] = "auto".into();
    }
    if draft.uses(Feature::EncryptedReasoning) {
        draft.fields["include"] = json!(["reasoning.encrypted_content"]);
    }

    let mut input = Vec::new();
    for message in &request.history.messages {
        match message {
            Message::User(parts) => input.extend(parts.iter().map(item)),
            Message::Assistant(said) => add_reply(said, &mut input),
        }
    }
    input
}

fn text(text: &str) -> Value {
    json!({ "type": "input_text", "text": text })
}

fn picture(image: &Image) -> Value {
    json!({ "type": "input_image", "image_url": image.data_url(), "detail": "auto" })
}

fn item(part: &Part) -> Value {
    let from_user = |content: Value| json!({ "type": "message", "role": "user", "content": [content] });
    match part {
        Part::Text(said) => from_user(text(said)),
        Part::Image(image) => from_user(picture(image)),
        Part::Result { call, text: said, is_error, images } => {
            let said = flagged(said, *is_error);
            let mut result = json!({ "type": "function_call_output", "call_id": call });
            result["output"] = match images[..] {
                [] => said.into(),
                _ => std::iter::once(text(&said)).chain(images.iter().map(picture)).collect(),
            };
            result
        }
    }
}

fn add_reply(said: &Said, input: &mut Vec<Value>) {
    let mut blocks = said.blocks(Protocol::Responses).peekable();
    while let Some(block) = blocks.next() {
        match block {
            Block::Text(text) => {
                // A message that has the provider's id must have the form of the provider's own.
                let content = match blocks.peek() {
                    Some(Block::Extra(_)) => json!([{ "type": "output_text", "text": text, "annotations": [] }]),
                    _ => json!(text),
                };
                input.push(json!({ "type": "message", "role": "assistant", "content": content }));
            }
            Block::Call(call) => input.push(
                json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.object_text() }),
            ),
            Block::Raw(raw) => input.push(raw.clone()),
            Block::Extra(fields) => restore(input.last_mut(), fields),
        }
    }
}

#[derive(Default)]
pub(super) struct Stream {
    /// The items that are done. Only then is their encrypted reasoning whole.
    items: Vec<Value>,
    stop: Option<Stop>,
    usage: Usage,
}

impl Decoder for Stream {
    fn take(&mut self, mut event: Value, tell: &mut dyn FnMut(Activity<'_>)) -> Progress {
        let delta = text_at(&event["delta"]);
        match text_at(&event["type"]) {
            "response.output_text.delta" | "response.refusal.delta" => tell(Activity::Text(delta)),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                tell(Activity::Thinking(delta))
            }
            "response.reasoning_summary_part.done" => tell(Activity::Thinking("\n\n")),
            "response.output_item.done" if event["item"].is_object() => self.items.push(event["item"].take()),
            "response.completed" | "response.incomplete" => {
                self.end(&event["response"]);
                return Progress::Whole;
            }
            _ => {}
        }
        Progress::Partial
    }

    fn has_stop(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(self: Box<Self>) -> Reply {
        let mut parts = self.items.iter().flat_map(|item| items_of(&item["content"]));
        let is_refusal = parts.any(|part| part["type"] == "refusal");
        let stop = if is_refusal { Stop::Refused } else { self.stop.unwrap_or(Stop::Done) };
        Reply::new(
            self.items.into_iter().flat_map(blocks_of).collect(),
            stop,
            self.usage,
            Protocol::Responses,
        )
    }
}

impl Stream {
    fn end(&mut self, response: &Value) {
        if self.items.is_empty() {
            self.items = items_of(&response["output"]).to_vec();
        }
        self.stop = Some(match response["incomplete_details"]["reason"].as_str() {
            Some("content_filter") => Stop::Refused,
            None if response["status"] != "incomplete" => Stop::Done,
            _ => Stop::Cut,
        });
        let count = |pointer| response.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        let cache_read_tokens = count("/usage/input_tokens_details/cached_tokens");
        let cache_write_tokens = count("/usage/input_tokens_details/cache_write_tokens");
        let cached_tokens = cache_read_tokens.saturating_add(cache_write_tokens);
        self.usage = Usage {
            input_tokens: count("/usage/input_tokens").saturating_sub(cached_tokens),
            output_tokens: count("/usage/output_tokens"),
            cache_read_tokens,
            cache_write_tokens,
        };
    }
}

fn blocks_of(item: Value) -> Vec<Block> {
    let field = |name: &str| text_at(&item[name]).to_owned();
    match &*field("type") {
        "message" => {
            let parts = items_of(&item["content"]).iter();
            let text = parts.filter_map(|part| part["text"].as_str().or(part["refusal"].as_str())).collect();
            with_extra(Block::Text(text), other_fields(item, &["type", "role", "content"]))
        }
        "function_call" => {
            let call = Call { id: field("call_id"), name: field("name"), arguments: field("arguments") };
            with_extra(Block::Call(call), other_fields(item, &["type", "call_id", "name", "arguments"]))
        }
        _ => vec![Block::Raw(item)],
    }
}
