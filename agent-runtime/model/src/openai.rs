//! OpenAI's Chat Completions, as the servers that imitate it speak it too. They cache a prefix unasked.

use rewarm_types::model::{Block, Call, Reply, Stop, Usage, text_of};
use serde_json::{Value, json};

use crate::decoder::Decoder;
use crate::error::Failure;
use crate::message::Message;
use crate::{Image, Part, Request};

pub(crate) fn body(model: &str, output_tokens: u32, request: Request<'_>) -> Value {
    let mut messages = vec![json!({ "role": "system", "content": request.system })];
    for message in &request.history.0 {
        match message {
            Message::User(parts) => tell(parts, &mut messages),
            Message::Assistant(blocks) => messages.push(said(blocks)),
        }
    }
    let mut body = json!({
        "model": model,
        "max_completion_tokens": output_tokens,
        "stream": true,
        "stream_options": { "include_usage": true },
    });
    body["messages"] = messages.into();
    if !request.tools.is_empty() {
        body["tools"] = (request.tools.iter())
            .map(|tool| json!({ "name": tool.name, "description": tool.description, "parameters": tool.schema }))
            .map(|function| json!({ "type": "function", "function": function }))
            .collect();
    }
    body
}

fn picture(image: &Image) -> Value {
    json!({ "type": "image_url", "image_url": { "url": format!("data:{};base64,{}", image.media_type, image.base64) } })
}

/// A tool's message holds only text, so its pictures follow in the user's.
fn tell(parts: &[Part], messages: &mut Vec<Value>) {
    let mut texts = Vec::new();
    let mut pictures = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) => texts.push(&**text),
            Part::Image(image) => pictures.push(picture(image)),
            Part::Result { call, text, is_error, images } => {
                let content = if *is_error { format!("Error: {text}") } else { text.clone() };
                messages.push(json!({ "role": "tool", "tool_call_id": call, "content": content }));
                pictures.extend(images.iter().map(picture));
            }
        }
    }
    if !pictures.is_empty() {
        pictures.extend(texts.iter().map(|text| json!({ "type": "text", "text": text })));
        messages.push(json!({ "role": "user", "content": pictures }));
    } else if !texts.is_empty() {
        messages.push(json!({ "role": "user", "content": texts.join("\n\n") }));
    }
}

fn said(blocks: &[Block]) -> Value {
    let call = |block: &Block| {
        let Block::Call(call) = block else { return None };
        let function = json!({ "name": call.name, "arguments": call.object().to_string() });
        Some(json!({ "id": call.id, "type": "function", "function": function }))
    };
    let calls: Vec<_> = blocks.iter().filter_map(call).collect();
    let mut message = json!({ "role": "assistant", "content": text_of(blocks) });
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

#[derive(Default)]
pub(crate) struct Stream {
    text: String,
    /// Each after its index.
    calls: Vec<(u64, Call)>,
    stop: Option<Stop>,
    is_refusal: bool,
    usage: Usage,
}

impl Decoder for Stream {
    fn take(&mut self, event: &Value, on_text: &mut dyn FnMut(&str)) {
        let choice = &event["choices"][0];
        let usage = &event["usage"];
        if let Some(prompt_tokens) = usage["prompt_tokens"].as_u64() {
            let cache_read_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
            self.usage = Usage {
                input_tokens: prompt_tokens.saturating_sub(cache_read_tokens),
                output_tokens: usage["completion_tokens"].as_u64().unwrap_or(0),
                cache_read_tokens,
                cache_write_tokens: 0,
            };
        }
        let [content, refusal] =
            ["content", "refusal"].map(|name| choice["delta"][name].as_str().unwrap_or_default());
        self.is_refusal |= !refusal.is_empty();
        for text in [content, refusal].into_iter().filter(|text| !text.is_empty()) {
            self.text.push_str(text);
            on_text(text);
        }
        choice["delta"]["tool_calls"].as_array().into_iter().flatten().for_each(|piece| self.join(piece));
        match choice["finish_reason"].as_str() {
            None => {}
            Some("length") => self.stop = Some(Stop::Cut),
            Some("content_filter") => self.stop = Some(Stop::Refused),
            Some(_) => self.stop = Some(Stop::Done),
        }
    }

    fn finish(self: Box<Self>, has_ended: bool) -> Result<Reply, Failure> {
        let stop = self
            .stop
            .or(has_ended.then_some(Stop::Done))
            .ok_or_else(|| Failure::passing("the reply broke off"))?;
        let blocks = std::iter::once(Block::Text(self.text))
            .chain(self.calls.into_iter().map(|(_, call)| Block::Call(call)));
        Ok(Reply::new(blocks.collect(), if self.is_refusal { Stop::Refused } else { stop }, self.usage))
    }
}

impl Stream {
    /// Some servers repeat the id and the name in every piece, and some give all calls one index or none.
    fn join(&mut self, piece: &Value) {
        let [id, name, arguments] =
            [&piece["id"], &piece["function"]["name"], &piece["function"]["arguments"]]
                .map(|part| part.as_str().unwrap_or_default());
        let index = piece["index"].as_u64().unwrap_or(0);
        let is_same = |call: &Call| id.is_empty() || name.is_empty() || call.id == id;
        match self.calls.iter_mut().rfind(|(other, _)| *other == index).filter(|(_, call)| is_same(call)) {
            Some((_, call)) => {
                if call.name.is_empty() {
                    call.name.push_str(name);
                }
                call.arguments.push_str(arguments);
            }
            None => self.calls.push((
                index,
                Call { id: id.to_owned(), name: name.to_owned(), arguments: arguments.to_owned() },
            )),
        }
    }
}
