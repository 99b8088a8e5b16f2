//! The daemon's HTTP API: its [`routes`], what travels on them, and a [`Client`] that calls them.
//!
//! It links neither the store nor the VMM. `docs/api.md` describes the API for other languages.
#![forbid(unsafe_code)]

mod client;
mod failure;
mod messages;
mod route;
pub mod routes;
pub mod socket;

pub use rewarm_types::Topic;
pub use rewarm_types::access::*;
pub use rewarm_types::automation::*;
pub use rewarm_types::fleet::*;
pub use rewarm_types::image::{
    Attempt, BuildPhase, BuildRequest, BuildTerms, Outcome as AttemptOutcome, Progress, Running, Target,
};
pub use rewarm_types::model::{Block, Call, Effort, Keys, ModelName, Provider};
pub use rewarm_types::session::{
    Accepted, Activity, ActivityKind, Author, Budget, Effect, Entry, Event as SessionEvent,
    MAX_PICTURE_BYTES, MAX_PROMPT_BYTES, MemoryInfo, Outcome as TurnOutcome, Outline, Prompt, PullRequestEnd,
    Scope, SessionInfo, SessionState, SessionStatus, Subject,
};
pub use rewarm_types::session::{ChangedFile, ChangedFiles, ChangedLines};
pub use rewarm_types::session::{Decision, SeenMemory};
pub use rewarm_types::tree::*;
pub use rewarm_types::vm::*;
pub use rewarm_types::{
    CommandId, Currency, HostId, HostPattern, Money, Name, ProposalId, Reference, SessionId, SnapshotId,
    Source, TokenId, User, VmId,
};

pub use self::client::{Client, Incoming, StreamReader, StreamWriter};
pub use self::failure::{Code, Failure};
pub use self::messages::*;
pub use self::route::{About, Raw, Route, kind};

/// The media type of a body that is not JSON.
pub const BYTES: &str = "application/octet-stream";

/// The cryptography for TLS.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is much quicker to build")]
pub fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
