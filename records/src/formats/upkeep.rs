//! How each image is kept fresh. These records never travel to a remote. A fleet shares them, but not their stages' data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rewarm_blockstore::ManifestId;
use rewarm_machine::Snapshot;
use rewarm_types::Source;
use rewarm_types::image::{Attempt, Running};
use serde::{Deserialize, Serialize};

use crate::{Approved, BaseDefaults};

/// What builds of one name remember. The image itself may not exist yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Upkeep {
    /// Present while it is rebuilt by the clock.
    pub schedule: Option<Schedule>,
    /// The settings of whoever last built or scheduled it, in the daemon's own form.
    pub context: serde_json::Value,
    /// How the latest build or check ended.
    pub last: Option<Attempt>,
    /// The build that has begun and whose end is not recorded yet. It is under way only while its host has the name's lock.
    pub running: Option<Running>,
    /// Stands for the build secrets of the latest generation.
    pub secrets_digest: String,
    /// Its base, if that was made from an OCI image or a Dockerfile.
    pub base: Option<Stage>,
    /// Its disk after `setup`.
    pub setup: Option<Stage>,
    /// Its repository, which is known from here while there is no image yet.
    pub source: Option<Source>,
    /// The branch, tag or commit that its first build asked for.
    pub reference: Option<String>,
    /// The recipe file that its first build was given.
    pub recipe: Option<PathBuf>,
    /// Its machine after `update` for a working tree's uncommitted files.
    pub updated: Option<Updated>,
}

/// A generation into which uncommitted files have been brought.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Updated {
    /// Stands for the generation and its network policy.
    pub key: String,
    /// The commit that is checked out in it.
    pub commit: String,
    /// By path, a digest of each file that differs from the commit.
    pub files: BTreeMap<String, String>,
    /// Stands for the state of its git.
    pub git_digest: String,
    /// The machine.
    pub snapshot: Snapshot,
}

/// What to build, and how often.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// The repository, without credentials.
    pub source: Source,
    /// A branch, tag or commit.
    pub reference: Option<String>,
    /// A recipe file to use in place of the repository's own.
    pub recipe: Option<PathBuf>,
    /// The longest time between two checks that go well.
    #[serde(with = "humantime_serde")]
    pub every: Duration,
}

/// A disk that a build made on its way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    /// Stands for all that went into it.
    pub key: String,
    /// The disk.
    pub disk: ManifestId,
    /// When it was made.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// The commit that is checked out in it, if any.
    pub commit: Option<String>,
    /// What its base brings.
    pub defaults: BaseDefaults,
    /// What went into it.
    #[serde(default)]
    pub approved: Approved,
    /// Present if it was made with no checkout. It then serves any project that has none of these names at its top.
    #[serde(default)]
    pub looked_for: Option<BTreeSet<String>>,
}

impl Upkeep {
    /// All that it keeps in the store.
    pub fn manifests(&self) -> Vec<ManifestId> {
        let updated = self.updated.iter().flat_map(|updated| updated.snapshot.manifests());
        self.stages().map(|stage| stage.disk).chain(updated).collect()
    }

    /// The disks that its builds have made.
    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.base.iter().chain(&self.setup)
    }
}
