//! The requests and results of the routes for disks and the store.

use std::path::PathBuf;
use std::time::Duration;

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Collected, Credentials, DiffFormat, ImportOptions, Name, Naming, OwnerUsage, PullTerms, Reference,
    SlotId, Stats,
};

/// Where the daemon gets a file from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Upload {
    /// A regular file or a block device on the daemon's host, by its absolute path.
    Path(PathBuf),
    /// The stream's input.
    Input,
}

/// Opens `/v1/store/import`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Import {
    /// A raw or qcow2 image.
    pub file: Upload,
    /// The new disk.
    #[serde(flatten)]
    pub naming: Naming,
    /// How to read it.
    #[serde(flatten)]
    pub options: ImportOptions,
}

/// Opens `/v1/store/apply`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Apply {
    /// A diff of either format.
    pub file: Upload,
    /// The new disk.
    #[serde(flatten)]
    pub naming: Naming,
    /// What to apply it to. rewarm's own diffs name their base.
    #[serde(default)]
    pub base: Option<Reference>,
    /// For a base that was pulled lazily.
    #[serde(default)]
    pub credentials: Credentials,
}

/// Opens `/v1/store/diff`, which sends the diff as standard output.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// The disk that the diff applies to.
    pub base: Reference,
    /// The disk that it makes.
    pub target: Reference,
    /// Its format.
    #[serde(default)]
    pub format: DiffFormat,
    /// For a target that was pulled lazily.
    #[serde(default)]
    pub credentials: Credentials,
}

/// Opens `/v1/store/export`, which sends the disk's bytes as standard output.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Export {
    /// A disk, or an image for its disk.
    pub name: Reference,
    /// For one that was pulled lazily.
    #[serde(default)]
    pub credentials: Credentials,
}

/// Opens `/v1/store/commit`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Commit {
    /// A directory under `overlays/`, which is left as it is.
    pub overlay: SlotId,
    /// The new disk.
    #[serde(flatten)]
    pub naming: Naming,
}

/// Opens `/v1/store/gc`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Collect {
    /// A settings file to use in place of the daemon's.
    pub config: Option<PathBuf>,
    /// What to trim `cache/` to, in place of the setting.
    pub cache_bytes: Option<u64>,
}

/// What `/v1/store/gc` did.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Swept {
    /// To the store.
    #[serde(flatten)]
    pub store: Collected,
    /// What was deleted from `cache/` to keep it within its size.
    pub trimmed_cache_bytes: u64,
    /// To a fleet's bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<crate::BucketSweep>,
}

/// Opens `/v1/store/gc-remote`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CollectRemote {
    /// `s3://` or `file://`.
    pub url: String,
    /// How long a pack stays once it has been found unneeded; by default a day.
    #[serde(default = "CollectRemote::default_grace", with = "humantime_serde")]
    #[schemars(with = "schema::Span")]
    pub grace: Duration,
    /// The caller's `AWS_*` variables.
    #[serde(default)]
    pub credentials: Credentials,
}

impl CollectRemote {
    /// The `grace` of a request that has none.
    pub fn default_grace() -> Duration {
        Duration::from_hours(24)
    }
}

/// What `/v1/store/gc-remote` did.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RemoteSweep {
    /// The packs that were deleted.
    pub deleted_packs: u64,
    /// All that was deleted.
    pub freed_bytes: u64,
    /// What nothing needs, and is kept for the grace period.
    pub waiting_bytes: u64,
    /// What a name there needs, or a lazy disk here.
    pub live_bytes: u64,
    /// The part of that in packs of which less than half is needed. Pushes no longer build on those.
    pub sparse_bytes: u64,
}

/// Opens `/v1/store/verify`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verify {
    /// Makes the index anew from the packs first.
    pub rebuild_index: bool,
}

/// Opens `/v1/store/push`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Push {
    /// A disk, an image or a generation.
    pub name: Reference,
    /// `s3://` or `file://`.
    pub url: String,
    /// Whether it may replace other contents there.
    #[serde(default)]
    pub force: bool,
    /// The caller's `AWS_*` variables.
    #[serde(default)]
    pub credentials: Credentials,
}

/// Opens `/v1/store/pull`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pull {
    /// A disk or an image.
    pub name: Name,
    /// `s3://` or `file://`.
    pub url: String,
    /// How.
    #[serde(flatten)]
    pub terms: PullTerms,
    /// The caller's `AWS_*` variables.
    #[serde(default)]
    pub credentials: Credentials,
}

/// The size of the store, and who takes what.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StoreStats {
    /// The whole.
    #[serde(flatten)]
    pub total: Stats,
    /// Each disk, image, VM and served overlay.
    pub names: Vec<OwnerUsage>,
}

/// Opens `/v1/backups`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewBackup {
    /// An absolute path on the daemon's host: a new or empty folder, or an earlier backup to bring up to date.
    pub folder: PathBuf,
}

/// What a backup holds, or what was restored from one.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BackupInfo {
    /// Disks and images.
    pub names: usize,
    /// Snapshots.
    pub snapshots: usize,
    /// Leased VMs.
    pub vms: usize,
    /// The blocks that had to be copied, as they are stored.
    pub copied_bytes: u64,
}
