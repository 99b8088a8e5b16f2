//! Coding sessions.

mod changed_files;
mod event;
mod info;
mod memory;
mod prompt;
mod status;

pub use self::changed_files::{ChangedFile, ChangedFiles, ChangedLines};
pub use self::event::{
    Asked, Author, Check, Description, Effect, Entry, Event, Origin, Outcome, PullRequestEnd, Pushing, Start,
    Step, Withheld, Written,
};
pub use self::info::{Activity, ActivityKind, BRANCH_PREFIX, PullRequest, SessionInfo, SessionState};
pub use self::memory::{Decision, MemoryInfo, Scope, SeenMemory, plain_markdown};
pub use self::prompt::{Accepted, Budget, MAX_PICTURE_BYTES, MAX_PROMPT_BYTES, Outline, Prompt, Subject};
pub use self::status::SessionStatus;
