//! Asking for images, and how their builds went.

use std::path::PathBuf;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HostId, Name, Reference, SnapshotId, Source, User, schema};

/// What to build.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BuildRequest {
    /// The repository.
    pub source: Source,
    /// The image's name; by default, one made from the repository's.
    #[serde(default)]
    pub name: Option<Name>,
    /// A branch, tag or commit; by default, the repository's head.
    #[serde(default)]
    pub reference: Option<String>,
    /// A recipe file to use in place of the repository's own.
    #[serde(default)]
    pub recipe: Option<PathBuf>,
}

/// How to build.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BuildTerms {
    /// Starts from the base and runs `setup`, even if nothing has changed.
    pub clean: bool,
    /// Keeps the VM when one of the recipe's commands fails, so that it can be entered.
    pub keep_failed: bool,
}

/// What to restore.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// An image as it was built.
    Image(Reference),
    /// A repository as it is now. Its image is built first if there is none, or if the recipe changed.
    Repository(BuildRequest),
    /// A snapshot of a VM.
    Snapshot(SnapshotId),
    /// The disk of a snapshot, booted afresh. This works wherever the snapshot was taken.
    Reboot(SnapshotId),
}

/// One piece of news about work in progress.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "text", rename_all = "snake_case")]
pub enum Progress {
    /// A new step has begun.
    Step(String),
    /// Output of the current step.
    Output(String),
    /// Something that the user should see whatever happens next.
    Note(String),
}

/// A build, or a check that found none needed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// When it ended.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub time: SystemTime,
    /// How.
    pub outcome: Outcome,
    /// Why it failed.
    pub error: Option<String>,
    /// How many have failed in a row.
    pub failures: u32,
    /// When the image was last known to be up to date.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub fresh: Option<SystemTime>,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AttemptOutcome")]
pub enum Outcome {
    /// A generation was published.
    Built,
    /// The latest generation is up to date.
    Unchanged,
    /// A rollback holds the image, so nothing was tried.
    Held,
    /// The current generation goes on serving.
    Failed,
    /// Someone cancelled it, or the command that waited for it was ended.
    Cancelled,
    /// Its daemon stopped, or its host was lost.
    Interrupted,
}

impl Outcome {
    /// Whether the attempt ended without bringing the image up to date.
    pub fn is_unfinished(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled | Self::Interrupted)
    }
}

/// A build that is under way. An image has one at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Running {
    /// When it began.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub started: SystemTime,
    /// How far it is.
    pub phase: BuildPhase,
    /// The member who asked for it. They may cancel it, as every admin may.
    pub user: Option<User>,
    /// In a fleet, the host that makes it.
    pub host: Option<HostId>,
}

/// How far a build is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildPhase {
    /// It fetches the repository, and may yet find that nothing has changed.
    Checking,
    /// It makes a new generation.
    Building,
}
