//! The files under `upkeep/`: how each image is kept fresh. They never travel to a remote, and a fleet shares all but
//! their stages' data.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::schema;
use rewarm_blockstore::ManifestId;
use rewarm_project::Source;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::{ids_in, read_record, remove_durably, unreadable};
use crate::{Approved, BaseDefaults, Catalog, Name, Result, versioned};

const VERSION: u32 = 1;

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
    /// Stands for the build secrets of the latest generation.
    pub secrets_digest: String,
    /// Its base, if that was made from an OCI image or a Dockerfile.
    pub base: Option<Stage>,
    /// Its disk after `setup`.
    pub setup: Option<Stage>,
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
}

impl Upkeep {
    /// All that it keeps in the store.
    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.base.iter().chain(&self.setup)
    }
}

impl Catalog {
    /// The record of one name, which is empty if there is none.
    pub fn upkeep(&self, name: &Name) -> Result<Upkeep> {
        Ok(read_record(self.upkeep_path(name), |bytes| versioned::decode(VERSION, bytes))?
            .unwrap_or_default())
    }

    /// Every name that has a record, with that or the reason why it cannot be read.
    pub fn upkeeps(&self) -> Result<Vec<(Name, Result<Upkeep>)>> {
        let _listing = self.listing();
        let names = ids_in::<Name>(&self.upkeep_directory)?.into_iter();
        Ok(names.map(|name| (name.clone(), self.upkeep(&name))).collect())
    }

    /// Changes a record, durably. It needs no lock on the name, so a schedule can change during a build. A stage
    /// that it adds must be pinned until this returns.
    pub fn change_upkeep(&self, name: &Name, change: impl FnOnce(&mut Upkeep)) -> Result<()> {
        if let Some(fleet) = self.fleet() {
            let path = format!("upkeep/{name}.json");
            let replace = |body: Option<Vec<u8>>| {
                let record = body.map(|body| versioned::decode(VERSION, &body)).transpose();
                let mut record: Upkeep = record.map_err(unreadable(&path))?.unwrap_or_default();
                change(&mut record);
                Ok::<_, crate::Error>(Some(versioned::encode(VERSION, &record)))
            };
            return self.mirror(fleet.wait(fleet.change(&path, (&[], None), replace))?);
        }
        let _listing = self.listing();
        let mut record = self.upkeep(name)?;
        change(&mut record);
        Ok(rewarm_blockstore::publish_file(&self.upkeep_path(name), &versioned::encode(VERSION, &record))?)
    }

    /// Forgets a record, even a damaged one.
    pub fn remove_upkeep(&self, name: &Name) -> Result<()> {
        if let Some(fleet) = self.fleet() {
            let path = format!("upkeep/{name}.json");
            return self
                .mirror(fleet.wait(fleet.change(&path, (&[], None), |_| Ok::<_, crate::Error>(None)))?);
        }
        let (_listing, path) = (self.listing(), self.upkeep_path(name));
        if path.exists() { remove_durably(&path) } else { Ok(()) }
    }

    fn upkeep_path(&self, name: &Name) -> PathBuf {
        self.upkeep_directory.join(format!("{name}.json"))
    }
}
