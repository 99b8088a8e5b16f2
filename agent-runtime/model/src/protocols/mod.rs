//! Writing a request and reading a reply, in each protocol.

mod chat;
mod messages;
mod responses;

use std::collections::BTreeSet;

use rewarm_types::model::{Block, Effort, Protocol, Reply};
use serde_json::{Map, Value};

use crate::abilities::Feature;
use crate::{Activity, Limits, Request};

/// All that shapes a request, beside its conversation.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub(crate) protocol: Protocol,
    pub(crate) model: &'a str,
    pub(crate) limits: Limits,
    /// The one that someone chose.
    pub(crate) effort: Option<Effort>,
    pub(crate) lacks: &'a BTreeSet<Feature>,
}

/// A request that is being written.
struct Draft<'a> {
    terms: Terms<'a>,
    /// Every field but the conversation.
    fields: Value,
    features: Vec<Feature>,
}

impl Draft<'_> {
    /// Whether to send `feature`, which is then noted as sent.
    fn uses(&mut self, feature: Feature) -> bool {
        let is_usable = !self.terms.lacks.contains(&feature);
        self.features.extend(is_usable.then_some(feature));
        is_usable
    }

    fn effort(&mut self) -> Option<Effort> {
        self.terms.effort.or_else(|| self.uses(Feature::DefaultEffort).then_some(Effort::High))
    }
}

/// The body of a request, and the features that it uses.
///
/// The conversation comes last. So a request starts with the one before it, byte for byte, up to the closing brackets.
pub(crate) fn encode(terms: Terms<'_>, request: Request<'_>) -> (String, Vec<Feature>) {
    let fields = serde_json::json!({ "model": terms.model, "stream": true });
    let mut draft = Draft { terms, fields, features: Vec::new() };
    let (name, conversation) = match terms.protocol {
        Protocol::Messages => ("messages", messages::write(&mut draft, request)),
        Protocol::Responses => ("input", responses::write(&mut draft, request)),
        Protocol::Chat => ("messages", chat::write(&mut draft, request)),
    };
    let mut start = draft.fields.to_string();
    start.pop();
    (format!("{start},\"{name}\":{}}}", Value::Array(conversation)), draft.features)
}

/// Where requests are posted, under the base URL.
pub(crate) fn route(protocol: Protocol) -> &'static [&'static str] {
    match protocol {
        Protocol::Messages => &["v1", "messages"],
        Protocol::Responses => &["responses"],
        Protocol::Chat => &["chat", "completions"],
    }
}

pub(crate) fn decoder(protocol: Protocol) -> Box<dyn Decoder> {
    match protocol {
        Protocol::Messages => Box::<messages::Stream>::default(),
        Protocol::Responses => Box::<responses::Stream>::default(),
        Protocol::Chat => Box::<chat::Stream>::default(),
    }
}

/// Whether a stream has had its last event.
#[derive(PartialEq)]
pub(crate) enum Progress {
    Partial,
    Whole,
}

/// One protocol's stream of events.
pub(crate) trait Decoder: Send {
    fn take(&mut self, event: Value, tell: &mut dyn FnMut(Activity<'_>)) -> Progress;
    /// Whether the server has said why the reply ends, after which nothing but its usage can be missing.
    fn has_stop(&self) -> bool;
    fn finish(self: Box<Self>) -> Reply;
}

/// The fields of `object` that are neither `known` nor null.
fn other_fields(object: Value, known: &[&str]) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    fields.retain(|name, value| !known.contains(&&**name) && !value.is_null());
    fields
}

/// A block, followed by its other fields if it has any.
fn with_extra(block: Block, fields: Map<String, Value>) -> Vec<Block> {
    if fields.is_empty() { vec![block] } else { vec![block, Block::Extra(fields)] }
}

/// Puts other fields back into the object that they came from.
fn restore(object: Option<&mut Value>, fields: &Map<String, Value>) {
    if let Some(Value::Object(object)) = object {
        object.extend(fields.clone());
    }
}

fn text_at(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items_of(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A result's text, for a protocol that has no flag for a failure.
fn flagged(text: &str, is_error: bool) -> String {
    if is_error { format!("Error: {text}") } else { text.to_owned() }
}
