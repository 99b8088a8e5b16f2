//! A conversation in, a model's reply out: Anthropic's Messages, and OpenAI's Responses and Chat Completions, behind one
//! type.
//!
//! The general client libraries rebuild a reply from their own types, which loses the fields that must go back
//! unchanged, and they hide the headers that say whether to retry. So this speaks the protocols itself.
#![forbid(unsafe_code)]

mod abilities;
mod client;
mod endpoint;
mod error;
mod exchange;
mod message;
mod protocols;
mod refusal;
mod traits;

pub use abilities::{Catalog, Limits};
pub use client::{Activity, Model};
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use message::{History, Image, Part, Recall, Request, Tool};
pub use traits::Traits;
