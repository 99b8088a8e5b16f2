//! The record of a leased VM.

use std::time::SystemTime;

use rewarm_machine::Snapshot;
use rewarm_network::Policy;
use rewarm_vmm::Limits;
use serde::{Deserialize, Serialize};

use crate::Lineage;

/// A VM that outlives its request and the daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VmRecord {
    /// When the VM was first started.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// When it was paused, if it is. `origin` is then all of it.
    #[serde(with = "humantime_serde")]
    pub paused: Option<SystemTime>,
    /// Where it came from.
    pub lineage: Lineage,
    /// The snapshot that its next capture is relative to.
    pub origin: Snapshot,
    /// What it may reach.
    pub policy: Policy,
    /// What it may take of the host.
    pub limits: Limits,
}
