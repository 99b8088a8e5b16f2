//! Runs of automations, and the webhooks that start them.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{SessionId, schema};

/// One run of an automation.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunInfo {
    /// The automation.
    pub automation: String,
    /// What set it off.
    pub title: String,
    /// How far it is.
    pub state: RunState,
    /// Why it failed, or was skipped.
    pub error: Option<String>,
    /// How many events had its fingerprint.
    pub occurrences: u64,
    /// When the first came.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// Its session, once that has begun.
    pub session: Option<SessionId>,
}

/// How far a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// It waits for room.
    Queued,
    /// Its session is working.
    Working,
    /// Its turn has ended with an answer, a question or a change.
    Done,
    /// It could not begin, or its turn ended otherwise.
    Failed,
    /// The automation had had its runs for the day.
    Skipped,
}

/// A webhook that was accepted.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeliveryInfo {
    /// Who sent it.
    pub source: String,
    /// When it arrived.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub received: SystemTime,
    /// What came of it, once it has been handled.
    pub outcome: Option<String>,
}
