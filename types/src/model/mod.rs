//! Models, and what they reply.

mod effort;
mod name;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::effort::{BadEffort, Effort};
pub use self::name::{Address, BadModelName, Keys, ModelName, Provider};

/// One piece of what a model said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    /// Text.
    Text(String),
    /// A tool call.
    Call(Call),
    /// Something that only its provider understands, such as thinking. It goes back unchanged.
    Raw(Value),
    /// The provider's other fields of the text or the call before it. They go back unchanged.
    Extra(Map<String, Value>),
}

/// How requests and replies are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ModelProtocol")]
pub enum Protocol {
    /// Anthropic's Messages API.
    Messages,
    /// OpenAI's Responses API.
    Responses,
    /// OpenAI's Chat Completions, which most compatible servers speak.
    Chat,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Messages => "Messages",
            Self::Responses => "Responses",
            Self::Chat => "Chat Completions",
        })
    }
}

/// A tool as the model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ModelTool")]
pub struct Tool {
    /// Its name.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub schema: Value,
}

/// A tool call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call {
    /// Unique within its reply.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// As the model wrote them, which need not be JSON.
    pub arguments: String,
}

impl Call {
    /// The arguments as a JSON object, or an empty one. Providers refuse a history with anything else.
    pub fn object(&self) -> Value {
        Value::Object(serde_json::from_str(&self.arguments).unwrap_or_default())
    }

    /// The text of [`Self::object`], as the model wrote it.
    pub fn object_text(&self) -> &str {
        let is_object = serde_json::from_str::<Map<String, Value>>(&self.arguments).is_ok();
        if is_object { &self.arguments } else { "{}" }
    }
}

/// A model's reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    /// What it said, in order.
    pub blocks: Vec<Block>,
    /// Why it ended.
    pub stop: Stop,
    /// What it cost.
    pub usage: Usage,
    /// The protocol of its `raw` and `extra` blocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
}

impl Reply {
    /// Drops blank text and thinking that led to nothing, and gives each call an id of its own. Providers refuse a
    /// history otherwise.
    pub fn new(mut blocks: Vec<Block>, stop: Stop, usage: Usage, protocol: Protocol) -> Self {
        let mut is_blank = false;
        blocks.retain(|block| {
            is_blank = match block {
                Block::Text(text) => text.trim().is_empty(),
                Block::Extra(_) => is_blank,
                Block::Call(_) | Block::Raw(_) => false,
            };
            !is_blank
        });
        while stop != Stop::Paused && matches!(blocks.last(), Some(Block::Raw(_))) {
            blocks.pop();
        }
        let mut ids = std::collections::HashSet::new();
        for block in &mut blocks {
            if let Block::Call(Call { id, .. }) = block
                && (id.is_empty() || !ids.insert(id.clone()))
            {
                *id = format!("call_{:016x}", rand::random::<u64>());
            }
        }
        Self { blocks, stop, usage, protocol: Some(protocol) }
    }

    /// Its tool calls.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.blocks.iter().filter_map(|block| if let Block::Call(call) = block { Some(call) } else { None })
    }

    /// Its text.
    pub fn text(&self) -> String {
        text_of(&self.blocks)
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// It is whole.
    Done,
    /// It reached the limit on output, so none of its calls may be run.
    Cut,
    /// It filled the context, so none of its calls may be run.
    Full,
    /// The model wants to be asked again.
    Paused,
    /// The model or a filter declined.
    Refused,
}

/// What a reply cost. No token is counted twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
}

impl Usage {
    /// For one reply, how much of the context the conversation now takes.
    pub fn total_tokens(self) -> u64 {
        let parts = [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens];
        parts.into_iter().fold(0, u64::saturating_add)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
    }
}

/// The text blocks, joined.
pub fn text_of(blocks: &[Block]) -> String {
    let texts =
        blocks.iter().filter_map(|block| if let Block::Text(text) = block { Some(&**text) } else { None });
    texts.collect::<Vec<_>>().join("\n")
}
