//! Anthropic's Messages API.

use std::collections::BTreeMap;

use rewarm_types::model::{Block, Call, Reply, Stop, Usage};
use serde_json::{Value, json};

use crate::decoder::Decoder;
use crate::error::Failure;
use crate::message::Message;
use crate::{Image, Part, Request};

pub(crate) const VERSION: &str = "2023-06-01";

pub(crate) fn body(model: &str, output_tokens: u32, request: Request<'_>) -> Value {
    let cached = json!({ "type": "ephemeral" });
    let mut messages: Vec<_> = request.history.0.iter().map(message).collect();
    // One mark stores this request, and the other finds the last one however many blocks came between.
    for message in messages.iter_mut().rev().filter(|message| message["role"] == "user").take(2) {
        if let Some(block) = message["content"].as_array_mut().and_then(|blocks| blocks.last_mut()) {
            block["cache_control"] = cached.clone();
        }
    }
    let mut body = json!({
        "model": model,
        "max_tokens": output_tokens,
        "stream": true,
        "system": [{ "type": "text", "text": request.system, "cache_control": cached }],
    });
    body["messages"] = messages.into();
    if !request.tools.is_empty() {
        body["tools"] = (request.tools.iter())
            .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema }))
            .collect();
    }
    body
}

fn message(message: &Message) -> Value {
    let (role, content): (_, Vec<_>) = match message {
        Message::User(parts) => ("user", parts.iter().map(part).collect()),
        Message::Assistant(blocks) => ("assistant", blocks.iter().map(block).collect()),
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
            let content: Vec<_> = std::iter::once(text(said)).chain(images.iter().map(picture)).collect();
            json!({ "type": "tool_result", "tool_use_id": call, "is_error": is_error, "content": content })
        }
    }
}

fn block(block: &Block) -> Value {
    match block {
        Block::Text(said) => text(said),
        Block::Call(call) => {
            json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.object() })
        }
        Block::Raw(raw) => raw.clone(),
    }
}

#[derive(Default)]
pub(crate) struct Stream {
    /// By index: each block as it began, and what has been added to each of its fields.
    blocks: BTreeMap<u64, (Value, BTreeMap<String, String>)>,
    stop: Option<Stop>,
    usage: Usage,
}

impl Decoder for Stream {
    fn take(&mut self, event: &Value, on_text: &mut dyn FnMut(&str)) {
        let index = event["index"].as_u64().unwrap_or_default();
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" if event["content_block"].is_object() => {
                self.blocks.insert(index, (event["content_block"].clone(), BTreeMap::new()));
            }
            "content_block_delta" => {
                let Some((_, added)) = self.blocks.get_mut(&index) else { return };
                for field in ["text", "partial_json", "thinking", "signature"] {
                    if let Some(more) = event["delta"][field].as_str() {
                        added.entry(field.to_owned()).or_default().push_str(more);
                    }
                }
                event["delta"]["text"].as_str().map(on_text);
            }
            "message_delta" => {
                self.count(&event["usage"]);
                self.stop = event["delta"]["stop_reason"].as_str().map(stop).or(self.stop);
            }
            _ => {}
        }
    }

    fn finish(self: Box<Self>, has_ended: bool) -> Result<Reply, Failure> {
        let stop = self
            .stop
            .or(has_ended.then_some(Stop::Done))
            .ok_or_else(|| Failure::passing("the reply broke off"))?;
        let blocks = self.blocks.into_values().filter_map(|(mut block, mut added)| {
            let arguments = added.remove("partial_json").filter(|text| !text.is_empty());
            for (field, more) in added {
                block[&field] = format!("{}{more}", block[&field].as_str().unwrap_or_default()).into();
            }
            let field = |name: &str| block[name].as_str().unwrap_or_default().to_owned();
            Some(match &*field("type") {
                "text" => Block::Text(field("text")),
                "tool_use" => {
                    let arguments = arguments.unwrap_or_else(|| block["input"].to_string());
                    Block::Call(Call { id: field("id"), name: field("name"), arguments })
                }
                // Thinking that was cut short has no signature, and would be refused.
                "thinking" if field("signature").is_empty() => return None,
                _ => Block::Raw(block),
            })
        });
        Ok(Reply::new(blocks.collect(), stop, self.usage))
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
