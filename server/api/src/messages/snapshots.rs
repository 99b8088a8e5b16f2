//! Snapshots, forks and pauses.

use std::time::{Duration, SystemTime};

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Engine, Reference, SnapshotId, VmId, VmInfo};

/// A snapshot.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotInfo {
    /// Its id.
    pub id: SnapshotId,
    /// The VM that it was taken of.
    pub vm: VmId,
    /// The generation that it descends from.
    pub image: Reference,
    /// When it was taken.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// The engine that can restore it.
    pub engine: Engine,
    /// The number of vCPUs.
    pub cpus: u8,
    /// The size of memory.
    pub memory_bytes: u64,
    /// The size of the disk.
    pub disk_bytes: u64,
    /// How much memory was copied for it.
    pub changed_bytes: u64,
    /// What it added to the store.
    pub added_bytes: u64,
    /// How long the guest's processes stood still for it.
    pub pause_ms: f64,
    /// From the request until its data was durable.
    pub durable_ms: f64,
}

/// Opens `/v1/vms/{vm}/fork`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fork {
    /// How many VMs to make.
    pub count: u32,
    /// How long their leases last; by default, as long as their parent's.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<schema::Span>")]
    pub ttl: Option<Duration>,
}

/// Opens `/v1/vms/{vm}/resume`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resume {
    /// The caller's settings, for a VM that has to be booted.
    pub context: Context,
    /// Boots a paused VM from its disk even if its memory could go on.
    pub reboot: bool,
}

/// Opens `/v1/vms/{vm}/rollback`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Rollback {
    /// The snapshot to go on from.
    pub snapshot: SnapshotId,
}

/// The result of a rollback.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RolledBack {
    /// The VM.
    pub vm: VmInfo,
    /// What it was just before.
    pub previous: SnapshotInfo,
}
