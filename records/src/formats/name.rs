//! What a name stands for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use rewarm_blockstore::ManifestId;
use rewarm_machine::Snapshot;
use rewarm_types::{Name, Reference, Source};
use serde::{Deserialize, Serialize};

use super::VERSION;
use crate::{Error, Result, versioned};

/// A disk or an image.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Record {
    /// A disk.
    Disk(Disk),
    /// An image.
    Image(Image),
}

/// A name for a manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    /// The disk's name.
    pub name: Name,
    /// Its contents. Equal contents have equal manifests, in any store.
    pub manifest: ManifestId,
    /// Its length.
    pub size_bytes: u64,
    /// When it was made.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// What making it added to the store.
    pub added_bytes: u64,
}

/// A repository's published snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    /// The image's name.
    pub name: Name,
    /// The repository, without credentials.
    pub source: Source,
    /// Oldest first. The last is current, unless one is held.
    pub generations: Vec<Generation>,
    /// The generation that a rollback has made current, until it is released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<u32>,
}

/// One published build.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    /// Counts from 1.
    pub number: u32,
    /// When it was published.
    #[serde(with = "humantime_serde")]
    pub created: SystemTime,
    /// The commit that is checked out in it.
    pub commit: String,
    /// Stands for its checkout's branches, tags and remotes.
    #[serde(default)]
    pub git_digest: String,
    /// The branch, tag or commit that the build asked for.
    pub reference: Option<String>,
    /// The branch that is checked out in it.
    pub branch: Option<String>,
    /// The file that the build was given in place of the repository's recipe.
    pub recipe_file: Option<PathBuf>,
    /// How its machine was set up.
    pub plan: Plan,
    /// Stands for the content of its base, and for a kernel that the operator named.
    pub base_digest: String,
    /// When the image's first build ran, or its last clean one.
    #[serde(with = "humantime_serde")]
    pub set_up: SystemTime,
    /// Whether it was made from the previous generation.
    pub is_incremental: bool,
    /// Stands for the content of the recipe's `inputs` at the commit.
    pub inputs_digest: String,
    /// The guest kernel's release.
    pub kernel: String,
    /// The machine.
    pub snapshot: Snapshot,
    /// What the build added to the store.
    pub added_bytes: u64,
    /// How long the build took.
    pub build_ms: u64,
}

/// What is needed to run commands in an image's machines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The recipe, as TOML.
    pub recipe: String,
    /// The file that the recipe came from, or how it was detected.
    pub origin: String,
    /// Variables that come from the host, such as its mirrors. The recipe's own win.
    pub environment: BTreeMap<String, String>,
    /// What the base brings.
    #[serde(default)]
    pub base: BaseDefaults,
    /// What the image's builds have been allowed.
    #[serde(default)]
    pub approved: Approved,
}

/// What is not open to everyone, and was used by a build that was entitled to it. Later builds may use it too,
/// whoever asks for them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Approved {
    /// Private web hosts, each as `NAME:PORT`. The image's VMs reach them too.
    pub hosts: BTreeSet<String>,
    /// Each as `disk NAME`, `layout FOLDER` or `registry HOST/REPOSITORY`.
    pub bases: BTreeSet<String>,
    /// By their sources' identities.
    pub submodules: BTreeSet<String>,
}

impl Approved {
    /// Whether it has all that `other` has.
    pub fn covers(&self, other: &Self) -> bool {
        other.hosts.is_subset(&self.hosts)
            && other.bases.is_subset(&self.bases)
            && other.submodules.is_subset(&self.submodules)
    }

    /// Adds all that `other` has.
    pub fn extend(&mut self, other: Self) {
        self.hosts.extend(other.hosts);
        self.bases.extend(other.bases);
        self.submodules.extend(other.submodules);
    }
}

/// What an OCI image and the features on it bring. The recipe's own values win.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BaseDefaults {
    /// Its variables.
    pub environment: BTreeMap<String, String>,
    /// A name or a number, perhaps with `:` and a group's.
    pub user: Option<String>,
    /// The entries of its `devcontainer.metadata` label, and then one for each feature.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metadata: Vec<serde_json::Map<String, serde_json::Value>>,
    /// The variables that the user's shell sets, in a development container. These win over the recipe's `PATH`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub login: BTreeMap<String, String>,
}

impl Record {
    /// The name that it is filed under.
    pub fn name(&self) -> &Name {
        match self {
            Self::Disk(Disk { name, .. }) | Self::Image(Image { name, .. }) => name,
        }
    }

    /// All that it keeps in the store.
    pub fn manifests(&self) -> Vec<ManifestId> {
        match self {
            Self::Disk(disk) => vec![disk.manifest],
            Self::Image(image) => {
                image.generations.iter().flat_map(|each| each.snapshot.manifests()).collect()
            }
        }
    }

    /// The record as it is stored, here and at a remote.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::from_str(&versioned::encode(VERSION, self)).expect("it was just encoded")
    }

    /// The reverse of [`Self::to_json`].
    pub fn from_json(json: &serde_json::Value) -> Result<Self, versioned::Error> {
        versioned::decode(VERSION, json.to_string().as_bytes())
    }
}

impl Image {
    /// The generation with this number, or the current one.
    pub fn generation(&self, number: Option<u32>) -> Result<&Generation> {
        let number = number.or(self.held);
        let found = self
            .generations
            .iter()
            .rfind(|generation| number.is_none_or(|number| number == generation.number));
        found.ok_or_else(|| Error::UnknownImage(Reference { name: self.name.clone(), generation: number }))
    }
}
