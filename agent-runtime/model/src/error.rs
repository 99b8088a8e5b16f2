//! Why a model gave no reply.

use std::time::Duration;

use rewarm_types::model::ModelName;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one line, and ends with what to do.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error("{model} needs a key; set {variable}, or have an admin store one on the Secrets page")]
    NoKey { model: ModelName, variable: &'static str },
    #[error("{setting} is not {what}")]
    BadSetting { setting: String, what: &'static str },
    #[error("the provider refused the key: {said}; put a valid one in {place}")]
    WrongKey { place: String, said: String },
    #[error("the provider denied access: {said}; check what the key in {place} may use, and from where")]
    Forbidden { place: String, said: String },
    #[error("the provider has no model {model}: {said}; pass --model with a name from its list")]
    UnknownModel { model: ModelName, said: String },
    #[error("no model's API answers at {url}: {said}; check {setting}")]
    WrongAddress { url: String, setting: String, said: String },
    #[error("the provider's quota is spent: {0}; add credit or raise its limit, then prompt again")]
    Quota(String),
    #[error("the conversation is too long for the model: {0}; rewind it, or pass --model with a larger one")]
    Overflow(String),
    #[error("the provider refused the model's earlier thinking: {0}; prompt again with another --model")]
    Thinking(String),
    #[error("the provider refused a picture: {0}; prompt again with another --model")]
    Picture(String),
    #[error("the provider refused the request: {0}; `rewarm doctor --model` tries a plain one")]
    Refused(String),
    #[error("the provider failed {attempts} times in a row: {last}; prompt again once it is back")]
    Exhausted { attempts: u32, last: String },
    #[error("the provider asks for a wait of {}: {said}; prompt again then", humantime::format_duration(*.wait))]
    LongWait { wait: Duration, said: String },
}

/// How one attempt failed.
pub(crate) enum Failure {
    /// The same request would fail again. `complaint` is all that the server said, in lower case.
    Final { error: Error, complaint: String },
    /// The connection or the server broke down.
    Broken(String),
    /// The provider has too much to do, and may have said how long to wait.
    Overloaded { said: String, wait: Option<Duration> },
}
