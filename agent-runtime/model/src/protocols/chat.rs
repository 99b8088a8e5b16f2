//! OpenAI's Chat Completions, as the servers that imitate it speak it too. They cache a prefix unasked.

use rewarm_types::model::{Block, Call, Protocol, Reply, Stop, Usage};
use serde_json::{Map, Value, json};

use super::{Decoder, Draft, Progress, flagged, items_of, other_fields, restore, text_at, with_extra};
use crate::abilities::Feature;
use crate::message::{Message, Said};
use crate::{Activity, Image, Part, Request};

/// Fills in the fields, and returns the messages.
pub(super) fn write(draft: &mut Draft<'_>, request: Request<'_>) -> Vec<Value> {
    draft.fields["max_completion_tokens"] = draft.terms.limits.output_tokens.into();
    draft.fields["stream_options"] = json!({ "include_usage": true });
    // Compatible servers differ too much for a default.
    if let Some(effort) = draft.terms.effort {
        draft.fields["reasoning_effort"] = effort.name().into();
    }
    if !request.tools.is_empty() {
        draft.fields["tools"] = (request.tools.iter())
            .map(|tool| json!({ "name": tool.name, "description": tool.description, "parameters": tool.schema }))
            .map(|function| json!({ "type": "function", "function": function }))
            .collect();
    }
    let mut messages = vec![json!({ "role": "system", "content": request.system })];
    for message in &request.history.messages {
        match message {
            Message::User(parts) => add_parts(parts, &mut messages),
            Message::Assistant(said) => messages.push(reply(draft, said)),
        }
    }
    messages
}

fn picture(image: &Image) -> Value {
    json!({ "type": "image_url", "image_url": { "url": image.data_url() } })
}

/// A tool's message holds only text, so its pictures follow in the user's.
fn add_parts(parts: &[Part], messages: &mut Vec<Value>) {
    let mut texts = Vec::new();
    let mut pictures = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) => texts.push(&**text),
            Part::Image(image) => pictures.push(picture(image)),
            Part::Result { call, text, is_error, images } => {
                messages.push(
                    json!({ "role": "tool", "tool_call_id": call, "content": flagged(text, *is_error) }),
                );
                pictures.extend(images.iter().map(picture));
            }
        }
    }
    if !pictures.is_empty() {
        pictures.extend(texts.iter().map(|text| json!({ "type": "text", "text": text })));
        messages.push(Value::from_iter([("role", "user".into()), ("content", Value::Array(pictures))]));
    } else if !texts.is_empty() {
        messages.push(json!({ "role": "user", "content": texts.join("\n\n") }));
    }
}

fn reply(draft: &mut Draft<'_>, said: &Said) -> Value {
    let mut message = json!({ "role": "assistant" });
    let mut texts = Vec::new();
    let mut calls = Vec::new();
    for block in said.blocks(Protocol::Chat) {
        match block {
            Block::Text(text) => texts.push(&**text),
            Block::Call(call) => {
                let function = json!({ "name": call.name, "arguments": call.object_text() });
                calls.push(json!({ "id": call.id, "type": "function", "function": function }));
            }
            Block::Raw(Value::Object(fields)) if draft.uses(Feature::ReturnedFields) => {
                restore(Some(&mut message), fields)
            }
            Block::Extra(fields) if draft.uses(Feature::ReturnedFields) => restore(calls.last_mut(), fields),
            Block::Raw(_) | Block::Extra(_) => {}
        }
    }
    message["content"] = texts.join("\n").into();
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

#[derive(Default)]
pub(super) struct Stream {
    text: String,
    /// The message's other fields, such as `reasoning_content`.
    fields: Map<String, Value>,
    calls: Vec<GrowingCall>,
    stop: Option<Stop>,
    is_refusal: bool,
    usage: Usage,
}

struct GrowingCall {
    index: u64,
    call: Call,
    /// Its other fields, such as Gemini's `extra_content`.
    fields: Map<String, Value>,
}

impl Decoder for Stream {
    fn take(&mut self, event: Value, tell: &mut dyn FnMut(Activity<'_>)) -> Progress {
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        self.count(&event["usage"]);
        let thinking = delta["reasoning_content"].as_str().or(delta["reasoning"].as_str());
        thinking.filter(|text| !text.is_empty()).inspect(|text| tell(Activity::Thinking(text)));
        let refusal = text_at(&delta["refusal"]);
        self.is_refusal |= !refusal.is_empty();
        for text in [text_at(&delta["content"]), refusal].into_iter().filter(|text| !text.is_empty()) {
            self.text.push_str(text);
            tell(Activity::Text(text));
        }
        items_of(&delta["tool_calls"]).iter().for_each(|piece| self.join(piece));
        grow(&mut self.fields, other_fields(delta.clone(), &["role", "content", "refusal", "tool_calls"]));
        match choice["finish_reason"].as_str() {
            None => {}
            Some("length") => self.stop = Some(Stop::Cut),
            Some("content_filter") => self.stop = Some(Stop::Refused),
            Some(_) => self.stop = Some(Stop::Done),
        }
        Progress::Partial
    }

    fn has_stop(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(self: Box<Self>) -> Reply {
        let stop = if self.is_refusal { Stop::Refused } else { self.stop.unwrap_or(Stop::Done) };
        let fields =
            Some(self.fields).filter(|fields| !fields.is_empty()).map(|fields| Block::Raw(fields.into()));
        let calls = self.calls.into_iter().flat_map(|each| with_extra(Block::Call(each.call), each.fields));
        let blocks = fields.into_iter().chain([Block::Text(self.text)]).chain(calls);
        Reply::new(blocks.collect(), stop, self.usage, Protocol::Chat)
    }
}

impl Stream {
    fn count(&mut self, usage: &Value) {
        let Some(prompt_tokens) = usage["prompt_tokens"].as_u64() else { return };
        let cache_read_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
        self.usage = Usage {
            input_tokens: prompt_tokens.saturating_sub(cache_read_tokens),
            output_tokens: usage["completion_tokens"].as_u64().unwrap_or(0),
            cache_read_tokens,
            cache_write_tokens: 0,
        };
    }

    /// Some servers repeat the id and the name in every piece, and some give all calls one index or none.
    fn join(&mut self, piece: &Value) {
        let id = text_at(&piece["id"]);
        let name = text_at(&piece["function"]["name"]);
        let arguments = text_at(&piece["function"]["arguments"]);
        let index = piece["index"].as_u64().unwrap_or(0);
        let fields = other_fields(piece.clone(), &["index", "id", "type", "function"]);
        let is_same = |call: &Call| id.is_empty() || name.is_empty() || call.id == id;
        match self.calls.iter_mut().rfind(|each| each.index == index).filter(|each| is_same(&each.call)) {
            Some(growing) => {
                if growing.call.name.is_empty() {
                    growing.call.name.push_str(name);
                }
                growing.call.arguments.push_str(arguments);
                grow(&mut growing.fields, fields);
            }
            None => {
                let call = Call { id: id.to_owned(), name: name.to_owned(), arguments: arguments.to_owned() };
                self.calls.push(GrowingCall { index, call, fields });
            }
        }
    }
}

/// Adds the next pieces of some fields. Text and lists get longer, and anything else is replaced.
fn grow(fields: &mut Map<String, Value>, pieces: Map<String, Value>) {
    for (name, piece) in pieces {
        match (fields.entry(name).or_insert(Value::Null), piece) {
            (Value::String(text), Value::String(more)) => text.push_str(&more),
            (Value::Array(list), Value::Array(more)) => list.extend(more),
            (Value::Object(object), Value::Object(more)) => grow(object, more),
            (field, piece) => *field = piece,
        }
    }
}
