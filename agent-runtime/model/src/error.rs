//! Why a model gave no reply.

use std::time::Duration;

use rewarm_types::model::ModelName;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one line.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error("{model} needs a key; set {variable}")]
    NoKey { model: ModelName, variable: &'static str },
    #[error("{variable} is not {what}")]
    BadVariable { variable: &'static str, what: &'static str },
    #[error("the provider refused the key in {variable}: {said}")]
    WrongKey { variable: &'static str, said: String },
    #[error("the provider has no model {model}: {said}")]
    UnknownModel { model: ModelName, said: String },
    #[error("the conversation is too long for the model: {0}")]
    Overflow(String),
    #[error("the provider refused the request: {0}")]
    Refused(String),
    #[error("the provider failed {attempts} times in a row: {last}")]
    Exhausted { attempts: u32, last: String },
    #[error("the provider asks for a wait of {}: {said}", humantime::format_duration(*.wait))]
    LongWait { wait: Duration, said: String },
}

/// How one attempt failed.
pub(crate) enum Failure {
    Final(Error),
    Passing { said: String, wait: Option<Duration> },
}

impl Failure {
    pub(crate) fn passing(said: impl Into<String>) -> Self {
        Self::Passing { said: said.into(), wait: None }
    }
}
