//! Runs of automations, and the webhooks that start them.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{SessionId, schema};

/// One run of an automation.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunInfo {
    /// Its id, which is also that of its session.
    pub id: SessionId,
    /// The automation.
    pub automation: String,
    /// What set it off.
    pub title: String,
    /// How far it is.
    pub state: RunState,
    /// Why it failed, or was skipped.
    pub error: Option<String>,
    /// What its session has asked, while it is waiting.
    pub question: Option<String>,
    /// How many events had its fingerprint.
    pub occurrences: u64,
    /// When the first came.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// Its session, once that has begun.
    pub session: Option<SessionId>,
    /// Whether it has failed or was skipped, has not been retried, and its event is still kept.
    pub can_retry: bool,
    /// The run that a retry made of it.
    pub retried_as: Option<SessionId>,
}

/// How far a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// It waits for room.
    Queued,
    /// Its session is working.
    Working,
    /// Its session has asked a question. It goes on when someone answers that.
    Waiting,
    /// Its turn has ended with an answer or a change.
    Done,
    /// It could not begin, or its turn ended otherwise.
    Failed,
    /// The automation had had its runs for the day.
    Skipped,
}

impl RunState {
    /// As it is in JSON and in the database.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Working => "working",
            Self::Waiting => "waiting",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

/// What became of a webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryState {
    /// It was accepted, and has not been handled yet.
    Waiting,
    /// It was acted on.
    Handled,
    /// It asked for nothing.
    Ignored,
    /// It was accepted, and what it asked for could not be done.
    Failed,
    /// The same one had been accepted before.
    Repeated,
    /// Its sender got an error, as for a wrong signature.
    Refused,
}

impl DeliveryState {
    /// As it is in JSON and in the database.
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Handled => "handled",
            Self::Ignored => "ignored",
            Self::Failed => "failed",
            Self::Repeated => "repeated",
            Self::Refused => "refused",
        }
    }
}

/// A webhook that has arrived.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryInfo {
    /// Tells it from the others in the list.
    pub id: String,
    /// Where it was sent: `slack`, `forges/NAME` and its event, or `automations/NAME`. A name that the settings lack is `?`.
    pub source: String,
    /// What became of it.
    pub state: DeliveryState,
    /// The address that a refused one came from.
    pub address: Option<String>,
    /// When it arrived.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub received: SystemTime,
    /// What came of it or why it was refused, unless it is waiting.
    pub outcome: Option<String>,
}
