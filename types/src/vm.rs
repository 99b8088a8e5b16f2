//! VMs, and their terminals and files.

use std::fmt;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostId, Reference, SessionId, User, VmId, schema};

/// What runs a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// rewarm's own VMM, on hardware virtualization.
    Kvm,
    /// QEMU's emulator.
    Qemu,
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(if *self == Self::Kvm { "kvm" } else { "qemu" })
    }
}

/// Which engine a request asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EngineChoice {
    /// `kvm` where it can run a stock kernel, and otherwise `qemu`.
    #[default]
    Auto,
    /// `kvm` or nothing.
    Kvm,
    /// `qemu` or nothing.
    Qemu,
}

impl From<Engine> for EngineChoice {
    fn from(engine: Engine) -> Self {
        match engine {
            Engine::Kvm => Self::Kvm,
            Engine::Qemu => Self::Qemu,
        }
    }
}

/// What a VM is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VmState {
    /// Its vCPUs run.
    Running,
    /// It is in the store, with no process and no memory. The next command resumes it.
    Paused,
    /// Its guest has ended, or its host was restarted. Only its disk is left.
    Stopped,
}

/// A VM as users see it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VmInfo {
    /// Its id.
    pub id: VmId,
    /// The generation that it descends from.
    pub image: Reference,
    /// Its engine.
    pub engine: Engine,
    /// What it is doing.
    pub state: VmState,
    /// The number of vCPUs.
    pub cpus: u8,
    /// The size of memory.
    pub memory_bytes: u64,
    /// The size of the disk.
    pub disk_bytes: u64,
    /// The VM process's id, while it runs.
    pub pid: Option<u32>,
    /// When it was first started.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// When its lease runs out. A VM that serves one `run` has none.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub deadline: Option<SystemTime>,
    /// In a fleet, the host that has it, unless it is paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostId>,
    /// Who has it, and for what. Only a list of VMs says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<VmHolder>,
}

/// Who has a VM, and for what.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct VmHolder {
    /// What it is for.
    pub kind: HolderKind,
    /// Its owner, or its session's. What an admin without a name has made has none.
    pub user: Option<User>,
    /// The session that works in it.
    pub session: Option<SessionId>,
    /// That session's title.
    pub title: Option<String>,
}

/// What a VM is held for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HolderKind {
    /// A person or a program has leased it.
    Lease,
    /// A coding session works in it.
    Session,
    /// It is a sandbox of E2B's API.
    Sandbox,
    /// It serves one command, and ends with that.
    Run,
}

/// A VM that waits unused, for the next request for its image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WarmVm {
    /// Its id.
    pub id: VmId,
    /// The generation that it was restored from.
    pub image: Reference,
}

/// A terminal's size in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// A file or a folder. For a link that leads somewhere, `is_folder` and `mode` are its target's.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileEntry {
    /// Its absolute path.
    pub path: String,
    /// Whether it is a folder.
    pub is_folder: bool,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner's name or number.
    pub owner: String,
    /// Its group's name or number.
    pub group: String,
    /// When it was last written, in milliseconds since 1970.
    pub modified_unix_ms: u64,
    /// Where it points, if it is a symbolic link.
    pub link: Option<String>,
}
