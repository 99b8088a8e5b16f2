//! What the change feed says.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{SessionId, Topic};

/// What a client should read again.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// The kinds of things that have changed.
    pub topics: BTreeSet<Topic>,
    /// The sessions that have changed, among those that the caller may see.
    pub sessions: BTreeSet<SessionId>,
}

/// What keeps the daemon from working as it should.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonHealth {
    /// Why its settings file does not apply. Only an admin is told the details.
    pub settings_problem: Option<String>,
    /// Whether a fleet's PostgreSQL does not answer.
    pub is_database_away: bool,
}
