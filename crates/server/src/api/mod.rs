//! The API's requests and results. `docs/api.md` lists the routes.

mod access;
mod context;
mod sessions;
mod snapshots;
mod store;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

pub use rewarm_agent_runtime::{VmInfo, VmState};
pub use rewarm_catalog::{Name, Reference};
pub use rewarm_imagebuilder::{BuildRequest, Progress, Target};
pub use rewarm_machine::{EngineChoice, SnapshotId, VmId};
use rewarm_vmm::Engine;
use serde::{Deserialize, Serialize};

pub use self::access::*;
pub use self::context::*;
pub use self::sessions::*;
pub use self::snapshots::*;
pub use self::store::*;
use crate::Failure;

/// The most standard input in one message.
pub const MAX_INPUT_BYTES: usize = 256 * 1024;

/// Opens `/v1/builds`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Build {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// What to build.
    #[serde(flatten)]
    pub request: BuildRequest,
}

/// Opens `/v1/leases`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lease {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// What to restore.
    pub target: Target,
    /// How long the lease lasts.
    #[serde(with = "humantime_serde")]
    pub ttl: Duration,
    /// Pauses the VM sooner, once nobody has used it for this long.
    #[serde(default, with = "humantime_serde")]
    pub idle: Option<Duration>,
}

/// The daemon's text messages on a stream. `Done` or `Failed` is the last.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
pub enum Event<T> {
    /// News of work in progress.
    Progress(Progress),
    /// How far the current step has got.
    Advanced {
        /// The bytes that it has been through.
        done_bytes: u64,
        /// All that it is known to have to go through, or 0.
        total_bytes: u64,
    },
    /// The client may send one more message of input. The first also says that the command has started.
    InputWanted,
    /// The archive of this path is complete.
    Copied(String),
    /// A session's next events, each a [`SessionEvent`].
    Logged(Vec<Box<serde_json::value::RawValue>>),
    /// More of the reply that a session's model is writing.
    Replying(Activity),
    /// The result.
    Done(T),
    /// Why there is none.
    Failed(Failure),
}

/// An image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageInfo {
    /// Its name.
    pub name: Name,
    /// Its repository.
    pub source: String,
    /// The generation that was asked for, or the current one.
    #[serde(flatten)]
    pub generation: GenerationInfo,
    /// That generation's recipe, as TOML.
    pub recipe: String,
    /// The file that the recipe came from, or how it was detected.
    pub recipe_origin: String,
    /// Every generation, oldest first.
    pub generations: Vec<GenerationInfo>,
}

/// One generation of an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GenerationInfo {
    /// Its number.
    pub generation: u32,
    /// When it was published.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// The commit that is checked out in it.
    pub commit: String,
    /// The engine that can restore it.
    pub engine: Engine,
    /// The guest kernel's release.
    pub kernel: String,
    /// The number of vCPUs.
    pub cpus: u8,
    /// The size of memory.
    pub memory_bytes: u64,
    /// The size of the disk.
    pub disk_bytes: u64,
    /// What its build added to the store.
    pub added_bytes: u64,
    /// How long its build took.
    pub build_ms: u64,
}

impl ImageInfo {
    pub(crate) fn new(image: &rewarm_catalog::Image, number: Option<u32>) -> Result<Self, Failure> {
        let shown = image.generation(number)?;
        Ok(Self {
            name: image.name.clone(),
            source: image.source.to_string(),
            generation: GenerationInfo::new(shown),
            recipe: shown.plan.recipe.clone(),
            recipe_origin: shown.plan.origin.clone(),
            generations: image.generations.iter().map(GenerationInfo::new).collect(),
        })
    }
}

impl GenerationInfo {
    fn new(generation: &rewarm_catalog::Generation) -> Self {
        let snapshot = &generation.snapshot;
        Self {
            generation: generation.number,
            created: generation.created,
            commit: generation.commit.clone(),
            engine: snapshot.platform.engine(),
            kernel: generation.kernel.clone(),
            cpus: snapshot.machine.cpus,
            memory_bytes: snapshot.machine.memory_bytes,
            disk_bytes: snapshot.disk_bytes,
            added_bytes: generation.added_bytes,
            build_ms: generation.build_ms,
        }
    }
}

/// A build's log.
#[derive(Debug, Serialize, Deserialize)]
pub struct BuildLog {
    /// The text.
    pub log: String,
}

/// A VM's logs.
#[derive(Debug, Serialize, Deserialize)]
pub struct VmLogs {
    /// The serial console since the restore.
    pub console: String,
    /// The end of each service's log, while the VM runs.
    pub services: BTreeMap<String, String>,
}

/// The daemon's state.
#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// Its process id.
    pub pid: u32,
    /// Its version.
    pub version: String,
    /// Its data directory.
    pub data_dir: PathBuf,
    /// When it started.
    #[serde(with = "humantime_serde")]
    pub started: SystemTime,
    /// Whether a command started it, in which case it exits when idle.
    pub on_demand: bool,
    /// The number of images.
    pub images: usize,
    /// The number of VMs that are running or paused.
    pub vms: usize,
    /// The number that wait in pools, beside those.
    #[serde(default)]
    pub warm_vms: usize,
}

/// Asks the daemon to exit.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shutdown {
    /// Ends work in progress instead of refusing, and stops leased VMs instead of pausing them.
    pub force: bool,
    /// Leaves leased VMs running for the next daemon.
    pub keep_vms: bool,
}
