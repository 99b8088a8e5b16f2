//! The API's requests and results. `docs/api.md` lists the routes.

mod store;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

pub use rewarm_agent_runtime::{VmInfo, VmState};
pub use rewarm_catalog::{Name, Reference};
pub use rewarm_imagebuilder::{BuildRequest, Progress, Target};
pub use rewarm_machine::EngineChoice;
use rewarm_vmm::Engine;
use serde::{Deserialize, Serialize};

pub use self::store::*;
use crate::Failure;

/// The most standard input in one message.
pub const MAX_INPUT_BYTES: usize = 256 * 1024;

/// What a local command brings with it, so that it does not matter who started the daemon.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// The engine.
    pub engine: EngineChoice,
    /// A settings file to use in place of the daemon's.
    pub config: Option<PathBuf>,
    /// Where kernels and bases are kept.
    pub download_dir: Option<PathBuf>,
    /// The certificate authorities that a built guest should trust.
    pub ca_bundle: Option<PathBuf>,
    /// Variables that name package mirrors, for a built guest.
    pub environment: BTreeMap<String, String>,
}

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
}

/// Opens `/v1/runs`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// What to restore.
    pub target: Target,
    /// What to run in it.
    pub command: Command,
}

/// A command to run. On its own it opens `/v1/vms/{id}/exec`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// Variables to add to the image's.
    pub env: BTreeMap<String, String>,
    /// A user other than the image's.
    pub user: Option<String>,
    /// A working directory, absolute or within the checkout.
    pub workdir: Option<String>,
    /// When to kill it.
    #[serde(with = "humantime_serde")]
    pub timeout: Option<Duration>,
    /// Files and folders to send back once it has ended.
    pub copy_out: Vec<String>,
}

/// A client's text messages after the first. Its binary messages are standard input.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    /// Ends standard input.
    CloseInput,
    /// Signals the command's process group.
    Signal {
        /// The signal's number.
        signal: i32,
    },
}

/// The first byte of each binary message from the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Channel {
    /// The command's standard output.
    Stdout = 1,
    /// The command's standard error.
    Stderr = 2,
    /// A tar stream of the next path in `copy_out`.
    Archive = 3,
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
    /// The result.
    Done(T),
    /// Why there is none.
    Failed(Failure),
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// Its exit status, or 128 plus the signal that ended it.
    pub status: u8,
    /// The VM that it ran in.
    pub vm: VmInfo,
    /// Where the time went.
    pub phases: Phases,
}

/// The parts of a command's time, as the daemon saw them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Phases {
    /// From the request until the vCPUs ran. It includes any build, hooks and changed files.
    pub restore_ms: f64,
    /// From then until the agent had set the clock and identity and started the command.
    pub wake_ms: f64,
    /// From then until the command had ended.
    pub command_ms: f64,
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
    /// The number of VMs that have not stopped.
    pub vms: usize,
}

/// Asks the daemon to exit.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shutdown {
    /// Ends work in progress instead of refusing.
    pub force: bool,
    /// Leaves leased VMs running for the next daemon. Otherwise they are a reason to refuse, and
    /// `force` removes them.
    pub keep_vms: bool,
}
