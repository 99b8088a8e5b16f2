//! A snapshot, and the image that it descends from.

use std::time::SystemTime;

use rewarm_machine::Snapshot;
use rewarm_types::{Reference, SnapshotId, Source, VmId};
use serde::{Deserialize, Serialize};

use crate::Plan;

/// The image that a VM or a snapshot descends from. The image itself may be gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    /// The generation.
    pub image: Reference,
    /// Its repository.
    pub source: Source,
    /// How its machine was set up.
    pub plan: Plan,
}

/// A snapshot that someone took of a VM.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// Its id.
    pub id: SnapshotId,
    /// The VM that it was taken of.
    pub vm: VmId,
    /// When it was taken.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// Where that VM came from.
    pub lineage: Lineage,
    /// The machine.
    pub snapshot: Snapshot,
    /// How much memory was copied for it.
    pub changed_bytes: u64,
    /// What it added to the store.
    pub added_bytes: u64,
    /// How long the guest's processes stood still for it.
    pub pause_ms: f64,
    /// From the request until its data was durable.
    pub durable_ms: f64,
}
