//! A conversation, in terms that fit every protocol.

use std::collections::HashMap;
use std::sync::Arc;

pub use rewarm_types::model::Tool;
use rewarm_types::model::{Block, Effort, Protocol, Reply};

/// What a model is asked.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// With `tools`, the start of what providers cache and bind thinking to, so it must not change between requests.
    pub system: &'a str,
    /// What it may call.
    pub tools: &'a [Tool],
    /// The conversation so far.
    pub history: &'a History,
    /// By default the operator's choice, or else high.
    pub effort: Option<Effort>,
}

/// A picture.
#[derive(Clone, Debug)]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: &'static str,
    /// Its bytes.
    pub base64: Arc<str>,
}

impl Image {
    pub(crate) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64)
    }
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

/// How much of a reply its provider would take back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recall {
    /// All of it: the model is the same, and so is everything before the reply.
    Whole,
    /// Something before it has changed. Anthropic then refuses its thinking, and the others still need theirs.
    AfterChange,
    /// Only its text and its calls, as when another model made it.
    WordsOnly,
}

#[derive(Clone, Debug)]
pub(crate) enum Message {
    User(Vec<Part>),
    Assistant(Said),
}

/// One reply.
#[derive(Clone, Debug)]
pub(crate) struct Said {
    blocks: Vec<Block>,
    /// The protocol in which its provider's own blocks and fields may go back.
    native: Option<Protocol>,
}

impl Said {
    /// Its blocks, as far as `protocol` can take them.
    pub(crate) fn blocks(&self, protocol: Protocol) -> impl Iterator<Item = &Block> {
        let is_native = self.native == Some(protocol);
        self.blocks.iter().filter(move |block| is_native || is_portable(block))
    }
}

fn is_portable(block: &Block) -> bool {
    matches!(block, Block::Text(_) | Block::Call(_))
}

/// Messages of which none is empty, with results before any other part.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(crate) messages: Vec<Message>,
    /// The new id of each call in the last reply, if those have been replaced.
    new_ids: HashMap<String, String>,
    replaced_ids: usize,
}

impl History {
    /// Adds what the model is told.
    pub fn tell(&mut self, mut part: Part) {
        if let Part::Result { call, .. } = &mut part
            && let Some(id) = self.new_ids.get(call)
        {
            call.clone_from(id);
        }
        let is_result = |part: &Part| matches!(part, Part::Result { .. });
        match self.messages.last_mut() {
            Some(Message::User(parts)) if is_result(&part) => {
                parts.insert(parts.partition_point(is_result), part)
            }
            Some(Message::User(parts)) => parts.push(part),
            _ => self.messages.push(Message::User(vec![part])),
        }
    }

    /// Adds what the model said.
    pub fn hear(&mut self, reply: &Reply, recall: Recall) {
        let native = reply.protocol.filter(|protocol| match recall {
            Recall::Whole => true,
            Recall::AfterChange => *protocol != Protocol::Messages,
            Recall::WordsOnly => false,
        });
        let mut blocks = reply.blocks.clone();
        blocks.retain(|block| native.is_some() || is_portable(block));
        self.new_ids.clear();
        if recall == Recall::WordsOnly {
            blocks.iter_mut().for_each(|block| self.replace_id(block));
        }
        match self.messages.last_mut() {
            _ if blocks.is_empty() => {}
            Some(Message::Assistant(said)) if said.native == native => said.blocks.extend(blocks),
            _ => self.messages.push(Message::Assistant(Said { blocks, native })),
        }
    }

    /// Providers differ in the ids that they take. Nine letters and digits suit all.
    fn replace_id(&mut self, block: &mut Block) {
        if let Block::Call(call) = block {
            self.replaced_ids += 1;
            let id = format!("call{:05}", self.replaced_ids);
            self.new_ids.insert(std::mem::replace(&mut call.id, id.clone()), id);
        }
    }
}
