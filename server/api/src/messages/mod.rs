//! The API's requests and results. `docs/api.md` describes the routes.

mod automations;
mod changes;
mod commands;
mod context;
mod credentials;
mod disks;
mod figures;
mod files;
mod hosts;
mod images;
mod memories;
mod overview;
mod platform;
mod sessions;
mod snapshots;
mod store;
mod trees;
mod usage;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::automations::*;
pub use self::changes::*;
pub use self::commands::*;
pub use self::context::*;
pub use self::credentials::*;
pub use self::disks::*;
pub use self::figures::*;
pub use self::files::*;
pub use self::hosts::*;
pub use self::images::*;
pub use self::memories::*;
pub use self::overview::*;
pub use self::platform::*;
pub use self::sessions::*;
pub use self::snapshots::*;
pub use self::store::*;
pub use self::trees::*;
pub use self::usage::*;
use crate::{Activity, Failure, HostId, Progress, SessionEvent, Target, User, WorkingTree};

/// The most standard input in one message.
pub const MAX_INPUT_BYTES: usize = 256 * 1024;

/// Opens `/v1/leases`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lease {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// What to restore.
    pub target: Target,
    /// A working tree to put on top of the target, which must be an image. It needs the WebSocket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<WorkingTree>,
    /// How long the lease lasts; by default an hour.
    #[serde(default = "an_hour", with = "humantime_serde")]
    #[schemars(with = "schema::Span")]
    pub ttl: Duration,
    /// Pauses the VM sooner, once nobody has used it for this long.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<schema::Span>")]
    pub idle: Option<Duration>,
}

fn an_hour() -> Duration {
    Duration::from_hours(1)
}

/// The daemon's text messages on a stream. `Done` or `Failed` is the last.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[schemars(rename = "StreamEvent")]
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
    /// The next piece of a `tree`, or after that of a run's `copy_in`, may be sent.
    FilesWanted,
    /// The archive of this path is complete.
    Copied(String),
    /// A session's next events, each a [`SessionEvent`].
    Logged(#[schemars(with = "Vec<SessionEvent>")] Vec<Box<serde_json::value::RawValue>>),
    /// More of the reply that a session's model is writing.
    Replying(Activity),
    /// More of its thinking before that reply.
    Thinking(Activity),
    /// More of the output of the command that it is running.
    Printing(Activity),
    /// Who has the session open.
    Present(Vec<User>),
    /// News on the change feed.
    Changed(Changed),
    /// The change feed's first message. It comes again when it changes, and at least every 20 seconds.
    Health(DaemonHealth),
    /// The result.
    Done(T),
    /// Why there is none.
    Failed(Failure),
}

/// A VM's logs.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct VmLogs {
    /// The serial console since the restore.
    pub console: String,
    /// The end of each service's log, while the VM runs.
    pub services: BTreeMap<String, String>,
}

/// The daemon's state.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// Its process id.
    pub pid: u32,
    /// Its version.
    pub version: String,
    /// Its data directory.
    pub data_dir: PathBuf,
    /// When it started.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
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
    /// Where it listens over TCP.
    #[serde(default)]
    pub url: Option<String>,
    /// Its id in a fleet. The numbers of VMs are then this host's alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostId>,
}

/// Asks the daemon to exit.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Shutdown {
    /// Ends work in progress instead of refusing, and stops leased VMs instead of pausing them.
    pub force: bool,
    /// Leaves leased VMs running for the next daemon.
    pub keep_vms: bool,
}
