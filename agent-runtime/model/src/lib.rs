//! A conversation in, a model's reply out: Anthropic's Messages and OpenAI's Chat Completions behind one type.
//!
//! The general client libraries rebuild a reply from their own types, which loses the blocks that must go back
//! unchanged, and they hide the headers that say whether to retry. So this speaks both protocols itself.
#![forbid(unsafe_code)]

mod anthropic;
mod client;
mod decoder;
mod error;
mod message;
mod openai;
mod traits;

pub use client::{Activity, Model};
pub use error::{Error, Result};
pub use message::{History, Image, Part, Request, Tool};
pub use traits::Traits;
