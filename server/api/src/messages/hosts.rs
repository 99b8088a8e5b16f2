//! The hosts of a fleet.

use std::time::SystemTime;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Engine, HostId, HostState, Name, SessionId, VmId, WarmVm};

/// A host, as of its last heartbeat. A single host is the only one in its list.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HostInfo {
    /// Its id, if it is in a fleet.
    pub id: Option<HostId>,
    /// Its host name.
    pub name: String,
    /// Whether it takes work.
    pub state: HostState,
    /// Where the other hosts reach it, if it is in a fleet.
    pub address: Option<String>,
    /// Its version.
    pub version: String,
    /// Its engine, if one can run there.
    pub engine: Option<Engine>,
    /// How many VMs it runs, warm ones apart.
    pub vms: usize,
    /// How many it may.
    pub max_vms: usize,
    /// The VMs that wait unused, in pools or for someone who is typing.
    #[serde(default)]
    pub warm: Vec<WarmVm>,
    /// How many CPUs it has.
    #[serde(default)]
    pub cpus: usize,
    /// How much memory it has.
    #[serde(default)]
    pub memory_bytes: u64,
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
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drained {
    /// The host.
    pub host: HostId,
    /// Its sessions. One that was in a turn goes on with it elsewhere.
    pub sessions: Vec<SessionId>,
    /// The other VMs that run elsewhere now.
    pub moved: Vec<VmId>,
    /// Those that wait paused, since they were already or no host could resume them.
    pub paused: Vec<VmId>,
}

impl Drained {
    /// A drain of `host` that has moved nothing.
    pub fn nothing(host: HostId) -> Self {
        Self { host, sessions: Vec::new(), moved: Vec::new(), paused: Vec::new() }
    }
}
