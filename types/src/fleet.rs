//! What a fleet tells of its hosts and its bucket.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a host takes work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Duty")]
pub enum HostState {
    /// It does.
    Ready,
    /// It hands over what it has.
    Draining,
    /// Its daemon has exited.
    Stopped,
    /// It has been silent for too long. No host says this of itself.
    Lost,
}

/// What a collection of the bucket did.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BucketSweep {
    /// The objects that were deleted.
    pub deleted_objects: u64,
    /// Their size.
    pub freed_bytes: u64,
    /// What nothing needs, and is kept a while for the database's backups.
    pub waiting_bytes: u64,
    /// What is needed.
    pub live_bytes: u64,
}
