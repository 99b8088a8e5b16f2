//! The hosts of a fleet.

use std::time::SystemTime;

pub use rewarm_fleet::{BucketSweep, Duty};
use rewarm_records::schema;
use rewarm_vmm::Engine;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, SessionId, VmId};

/// A host, as of its last heartbeat.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostInfo {
    /// `host` and twelve hexadecimal digits. It goes with the data directory.
    pub id: String,
    /// Its host name.
    pub name: String,
    /// Whether it takes work.
    pub state: Duty,
    /// Where the other hosts reach it.
    pub address: String,
    /// Its version.
    pub version: String,
    /// Its engine, if one can run there.
    pub engine: Option<Engine>,
    /// How many VMs it runs, warm ones apart.
    pub vms: usize,
    /// How many it may.
    pub max_vms: usize,
    /// The images whose current generation it has ready.
    pub images: Vec<Name>,
    /// When that heartbeat was.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub seen: SystemTime,
}

/// Posted to `/v1/hosts/{host}/drain`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Has it take work again instead.
    pub undo: bool,
}

/// What a drain moved.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Drained {
    /// The host.
    pub host: String,
    /// Its sessions. One that was in a turn goes on with it elsewhere.
    pub sessions: Vec<SessionId>,
    /// The other VMs that run elsewhere now.
    pub moved: Vec<VmId>,
    /// Those that wait paused, since they were already or no host could resume them.
    pub paused: Vec<VmId>,
}

/// What [`join`](crate::join) moved into the fleet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Joined {
    /// The host's new id.
    pub host: String,
    /// Disks and images.
    pub names: usize,
    /// Snapshots.
    pub snapshots: usize,
    /// Leased VMs.
    pub vms: usize,
    /// Rows of the database: sessions and their events, tokens, secrets and the rest.
    pub rows: u64,
    /// Rows that the fleet had its own of, which stay as they are there.
    pub rows_kept: u64,
}
