//! Coding sessions.

mod event;
mod info;
mod memory;
mod prompt;

pub use self::event::{
    Asked, Author, Check, Description, Effect, Entry, Event, Origin, Outcome, PullRequestEnd, Pushing, Start,
    Step, Withheld, Written,
};
pub use self::info::{Activity, ActivityKind, BRANCH_PREFIX, PullRequest, SessionInfo, SessionState};
pub use self::memory::{MemoryInfo, Scope, plain_markdown};
pub use self::prompt::{Accepted, Budget, MAX_PROMPT_BYTES, Outline, Prompt, Subject};
