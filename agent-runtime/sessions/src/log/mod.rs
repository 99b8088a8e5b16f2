//! A session's log: its events, the state that they add up to, and following them.

mod conversation;
mod feed;
mod follow;
mod redaction;
mod state;
mod store;

pub(crate) use self::conversation::{Conversation, OpenCall};
pub(crate) use self::feed::Feeds;
pub use self::follow::{Follower, Update};
pub(crate) use self::state::State;
pub(crate) use self::store::Log;
