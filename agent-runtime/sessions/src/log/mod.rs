//! A session's log: its events, the state that they add up to, and following them.

mod conversation;
mod event;
mod follow;
mod state;
mod store;

pub(crate) use self::conversation::{Conversation, OpenCall};
pub(crate) use self::event::{Asked, Check, Origin, Pushing, Start, Step};
pub use self::event::{Author, Effect, Entry, Event, Outcome, PullRequestEnd};
pub(crate) use self::follow::Feeds;
pub use self::follow::{Activity, Follower, Update};
pub(crate) use self::state::State;
pub use self::state::{SessionInfo, SessionState};
pub(crate) use self::store::{Log, read};
