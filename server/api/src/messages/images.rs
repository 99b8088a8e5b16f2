//! Images, their builds and their schedules.

use std::time::{Duration, SystemTime};

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attempt, AttemptOutcome, BuildRequest, BuildTerms, Context, Engine, Name, Running};

/// Opens `/v1/builds`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Build {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// What to build.
    #[serde(flatten)]
    pub request: BuildRequest,
    /// How.
    #[serde(flatten)]
    pub terms: BuildTerms,
}

/// The result of a build.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Built {
    /// The image at its latest generation.
    #[serde(flatten)]
    pub image: ImageInfo,
    /// False if that was up to date already.
    pub built: bool,
}

/// Posted to `/v1/running-builds`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StartBuild {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// What to build.
    #[serde(flatten)]
    pub request: BuildRequest,
    /// Starts from the base and runs `setup`, even if nothing has changed.
    #[serde(default)]
    pub clean: bool,
    /// Schedules the image too, to be checked this often.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<schema::Span>")]
    pub every: Option<Duration>,
}

/// Posted to `/v1/images/{image}/rebuild`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rebuild {
    /// Starts from the base with an admin's rights, even if nothing has changed.
    pub clean: bool,
}

/// A build that is under way. Its image may not exist yet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningBuild {
    /// The image.
    pub name: Name,
    /// Its repository.
    pub source: String,
    /// The build.
    #[serde(flatten)]
    pub running: Running,
}

/// What uses an image.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageUses {
    /// The sessions that have a VM of it. They go on without the image.
    pub sessions: usize,
    /// Other leased VMs of it, which go on too.
    pub vms: usize,
    /// Snapshots of its VMs, which stay.
    pub snapshots: usize,
    /// The automations that start from it, and fail without it.
    pub automations: Vec<Name>,
    /// How many of its VMs `[pool]` keeps warm.
    pub pool: usize,
}

/// Posted to `/v1/images/{image}/schedule`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    /// How often to check the image.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Span")]
    pub every: Duration,
}

/// Opens `/v1/refreshes`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Refresh {
    /// For images that have no settings of their own. An engine or a settings file that it names is used for all.
    pub context: Context,
    /// With none, every image and every schedule.
    pub names: Vec<Name>,
}

/// What a refresh did for one image.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Refreshed {
    /// The image.
    pub name: Name,
    /// Its current generation, if it has one.
    pub generation: Option<u32>,
    /// How it went.
    pub outcome: AttemptOutcome,
    /// Why it failed.
    pub error: Option<String>,
}

/// Posted to `/v1/schedules`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewSchedule {
    /// The settings for its builds.
    #[serde(default)]
    pub context: Context,
    /// What to build.
    #[serde(flatten)]
    pub request: BuildRequest,
    /// How often to check it.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Span")]
    pub every: Duration,
}

/// A schedule. Its image may not exist yet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleInfo {
    /// The image.
    pub name: Name,
    /// Its repository.
    pub source: String,
    /// How often it is checked.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Span")]
    pub every: Duration,
    /// When it is checked next.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub next: SystemTime,
    /// How the latest check ended.
    pub last: Option<Attempt>,
    /// Whether it is in `config.toml`, and so can be changed only there.
    #[serde(default)]
    pub is_configured: bool,
}

/// An image.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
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
    /// Whether a rollback holds its current generation.
    pub held: bool,
    /// When its current generation was last known to be up to date.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub fresh: SystemTime,
    /// How its latest build or check ended.
    pub last: Option<Attempt>,
    /// The build that is under way.
    #[serde(default)]
    pub running: Option<Running>,
    /// The branch, tag or commit that its latest generation was asked for, if not the repository's head.
    #[serde(default)]
    pub reference: Option<String>,
    /// Every generation, oldest first.
    pub generations: Vec<GenerationInfo>,
}

/// A name whose builds have all failed or been cut short, so that it has no image.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FailedBuild {
    /// The name.
    pub name: Name,
    /// Its repository.
    pub source: String,
    /// The branch, tag or commit that was asked for, if not the repository's head.
    #[serde(default)]
    pub reference: Option<String>,
    /// How its latest build ended, with the cause and the likely fix.
    pub last: Attempt,
}

/// One generation of an image.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GenerationInfo {
    /// Its number.
    pub generation: u32,
    /// When it was published.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// The commit that is checked out in it.
    pub commit: String,
    /// Whether it was made from the previous generation.
    pub incremental: bool,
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

/// A build's log.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BuildLog {
    /// The text.
    pub log: String,
}
