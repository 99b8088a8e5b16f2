//! Sessions, and the logins, secrets and memories that go with them.

use std::path::PathBuf;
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
    /// The name of its variable.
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

/// The query of `/v1/sessions`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionListing {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS))]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Puts the newest first, and not the oldest.
    #[serde(default)]
    pub newest: bool,
}

impl From<Paging> for SessionListing {
    fn from(Paging { limit, cursor }: Paging) -> Self {
        Self { limit, cursor, newest: false }
    }
}

/// The query of `/v1/sessions/{session}/feed`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FeedStart {
    /// The position of the last event that the client has. A `Last-Event-ID` header overrides it.
    pub cursor: Option<String>,
}

/// Posted to `/v1/memories`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SetMemory {
    /// Its path, such as `everyone/NAME.md`, `user/USER/NAME.md` or `repository/NAME-HASH/NAME.md`.
    pub file: PathBuf,
    /// Its Markdown. `null` removes it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub text: Option<String>,
}
