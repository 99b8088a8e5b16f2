//! A conversation, in terms that fit both providers. Replies are stored as JSON, so their shape is a format.

use std::sync::Arc;

use rewarm_types::model::{Block, Reply};
use serde_json::Value;

/// What a model is asked.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// With `tools`, the start of what providers cache, so it should not change between requests.
    pub system: &'a str,
    /// What it may call.
    pub tools: &'a [Tool],
    /// The conversation so far.
    pub history: &'a History,
}

/// A tool as the model sees it.
#[derive(Clone, Debug)]
pub struct Tool {
    /// Its name.
    pub name: &'static str,
    /// What it does.
    pub description: &'static str,
    /// The JSON Schema of its arguments.
    pub schema: Value,
}

/// A picture.
#[derive(Clone, Debug)]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: &'static str,
    /// Its bytes.
    pub base64: Arc<str>,
}

/// One piece of what a model is told.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Part {
    /// Text, which is not blank.
    Text(String),
    /// A picture.
    Image(Image),
    /// The result of the call with that id, in the reply before.
    Result { call: String, text: String, is_error: bool, images: Vec<Image> },
}

#[derive(Clone, Debug)]
pub(crate) enum Message {
    User(Vec<Part>),
    Assistant(Vec<Block>),
}

/// Messages whose roles alternate, none of them empty, with results before any other part.
#[derive(Clone, Debug, Default)]
pub struct History(pub(crate) Vec<Message>);

impl History {
    /// Adds what the model is told.
    pub fn tell(&mut self, part: Part) {
        let is_result = |part: &Part| matches!(part, Part::Result { .. });
        match self.0.last_mut() {
            Some(Message::User(parts)) if is_result(&part) => {
                parts.insert(parts.partition_point(is_result), part)
            }
            Some(Message::User(parts)) => parts.push(part),
            _ => self.0.push(Message::User(vec![part])),
        }
    }

    /// Adds what the model said.
    pub fn hear(&mut self, reply: &Reply) {
        match self.0.last_mut() {
            _ if reply.blocks.is_empty() => {}
            Some(Message::Assistant(blocks)) => blocks.extend_from_slice(&reply.blocks),
            _ => self.0.push(Message::Assistant(reply.blocks.clone())),
        }
    }
}
