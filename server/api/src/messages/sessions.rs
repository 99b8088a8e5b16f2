//! Sessions, and the logins and secrets that go with them.

use std::time::Duration;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Keys, Login, MAX_PAGE_ITEMS, Outline, Paging, Prompt, SessionEvent, Subject, Target};

/// What a request to a session brings with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Caller {
    /// The caller's settings.
    pub context: Context,
    /// The caller's keys for models. Without any, the daemon's own are used.
    pub keys: Option<Keys>,
}

/// Posted to `/v1/sessions`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewSession {
    /// What it works on, and how.
    #[serde(flatten)]
    pub outline: Outline,
    /// Lets every member who may push to the repository join it.
    #[serde(default)]
    pub shared: bool,
    /// Its first prompt.
    #[serde(flatten)]
    pub first: NewPrompt,
}

/// Posted to `/v1/sessions/{session}/sharing`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sharing {
    /// Whether every member who may push to the repository can join the session.
    pub shared: bool,
}

/// Whose a session is, and who may join it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionAccess {
    /// Whether every member who may push to the repository can join the session.
    pub shared: bool,
    /// Its owner.
    pub owner: Option<crate::User>,
    /// Whether the caller may share, rewind, close and remove it, as its owner and admins may.
    pub may_manage: bool,
}

/// A [`SessionEvent`] as it was logged, so one of a kind that only a newer daemon has passes unchanged.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct RawEvent(#[schemars(with = "SessionEvent")] pub Box<serde_json::value::RawValue>);

/// Posted to `/v1/sessions/{session}/prompts`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewPrompt {
    /// Who sends it.
    #[serde(flatten)]
    pub caller: Caller,
    /// The prompt.
    #[serde(flatten)]
    pub prompt: Prompt,
}

/// Posted to `/v1/sessions/{session}/withdraw`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Withdraw {
    /// The prompt's position in the log; by default that of the user's latest in the queue.
    #[serde(default)]
    pub prompt: Option<u64>,
    /// Who asks. A token that names a user overrides this.
    #[serde(default = "crate::User::admin")]
    pub user: crate::User,
}

/// Posted to `/v1/sessions/{session}/edit`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct EditPrompt {
    /// Who sends it.
    #[serde(flatten)]
    pub caller: Caller,
    /// The prompt's position in the log; by default that of the user's latest in the queue.
    #[serde(default)]
    pub prompt: Option<u64>,
    /// Who asks, which must be its author. A token that names a user overrides this.
    #[serde(default = "crate::User::admin")]
    pub user: crate::User,
    /// Its new text; by default that stays.
    #[serde(default)]
    pub text: Option<String>,
    /// Whether it may join the turn that is under way; by default that stays.
    #[serde(default)]
    pub steer: Option<bool>,
}

/// Posted to `/v1/sessions/{session}/retry`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RetryTurn {
    /// Who sends it.
    #[serde(flatten)]
    pub caller: Caller,
    /// Who asks. A token that names a user overrides this.
    #[serde(default = "crate::User::admin")]
    pub user: crate::User,
    /// By default the model of the turn that is tried again.
    #[serde(default)]
    pub model: Option<crate::ModelName>,
}

/// Posted to `/v1/sessions/{session}/rewind` and `fork`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct AtTurn {
    /// Who sends it.
    #[serde(flatten)]
    pub caller: Caller,
    /// The turn whose end to go on from.
    #[serde(default)]
    pub turn: Option<u32>,
    /// In place of `turn`, one of the session's `saved` snapshots. Its `before_rewind` undoes the latest rewind.
    #[serde(default)]
    pub saved: Option<crate::SnapshotId>,
}

/// Opens `/v1/sessions/{session}/watch`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Watch {
    /// Its keys let a turn go on that has waited for one since a restart.
    #[serde(flatten)]
    pub caller: Caller,
    /// The position of the last event that the client has.
    #[serde(default)]
    pub after: u64,
    /// Goes on once the session has no prompt left, until it is closed.
    #[serde(default)]
    pub follow: bool,
    /// Counts the caller as present, and tells them who else is.
    #[serde(default)]
    pub presence: bool,
}

/// Opens `/v1/logins`. Posted to `/v1/logouts`, it needs no token.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SignIn {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// Who, and where.
    #[serde(flatten)]
    pub login: Login,
}

/// Posted to `/v1/secrets`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SetSecret {
    /// The repository, or an image of it.
    pub subject: Subject,
    /// What gets it.
    #[serde(default)]
    pub scope: crate::SecretScope,
    /// The name of its variable. A token for git has none.
    #[serde(default)]
    pub name: String,
    /// Its value. `null` removes it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<String>,
}

/// Posted to `/v1/vms/{vm}/renew`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Renew {
    /// How long from now the lease lasts; by default, as long as before.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Span>")]
    pub ttl: Option<Duration>,
}

/// Opens `/v1/warm-ups`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct WarmUp {
    /// The settings that the lease or the session will have.
    #[serde(default)]
    pub context: Context,
    /// An image or a repository.
    pub target: Target,
}

/// The result of a warm-up.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Warmed {
    /// False if the host had no room to spare.
    pub ready: bool,
}

/// The most words in a search of sessions.
pub const MAX_SEARCH_WORDS: usize = 32;

/// What a list of sessions is ordered by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionOrder {
    /// The time at which each was made.
    #[default]
    Created,
    /// Their last activity, the latest first.
    Activity,
}

/// The query of `/v1/sessions`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SessionListing {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS))]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Puts the newest first, and not the oldest.
    #[serde(default)]
    pub newest: bool,
    /// By default `created`.
    pub order: Option<SessionOrder>,
    /// Up to 32 words, each of which must be somewhere in the session's prompts. Case and accents are ignored.
    pub search: Option<String>,
    /// Only the sessions of this repository, as their `repository` gives it.
    pub repository: Option<String>,
    /// Only those that this user owns or has prompted.
    pub person: Option<crate::User>,
    /// Only those in this state.
    pub state: Option<crate::SessionState>,
    /// Only those with this status.
    pub status: Option<crate::SessionStatus>,
    /// Whether child sessions are listed; by default they are.
    pub children: Option<bool>,
}

impl From<Paging> for SessionListing {
    fn from(Paging { limit, cursor }: Paging) -> Self {
        Self { limit, cursor, ..Self::default() }
    }
}

/// The query of `/v1/sessions/{session}/feed`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FeedStart {
    /// The position of the last event that the client has. A `Last-Event-ID` header overrides it.
    pub cursor: Option<String>,
}
