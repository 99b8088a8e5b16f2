//! The record of each image: one file under `names/`, replaced atomically.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rewarm_machine::Snapshot;
use rewarm_project::{Recipe, Source};
use serde::{Deserialize, Serialize};

use crate::{Error, ImageName, ImageRef, Result};

const VERSION: u32 = 1;

/// A repository's published snapshots.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    /// The image's name.
    pub name: ImageName,
    /// The repository, without credentials.
    pub source: Source,
    /// Oldest first. The last is current.
    pub generations: Vec<Generation>,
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
    /// The branch, tag or commit that the build asked for.
    pub reference: Option<String>,
    /// How its machine was set up.
    pub plan: Plan,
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
}

/// The first fields of a record, which can be read whatever follows them.
#[derive(Serialize, Deserialize)]
struct Record<T> {
    version: u32,
    kind: String,
    #[serde(flatten)]
    body: T,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

impl Plan {
    pub(crate) fn parse(&self) -> Result<Recipe> {
        Ok(Recipe::parse(&self.recipe, &self.origin)?)
    }
}

impl Image {
    /// The generation with this number, or the current one.
    pub fn generation(&self, number: Option<u32>) -> Result<&Generation> {
        let found = self
            .generations
            .iter()
            .rfind(|generation| number.is_none_or(|number| number == generation.number));
        found.ok_or_else(|| Error::Unknown(ImageRef { name: self.name.clone(), generation: number }))
    }
}

#[derive(Clone)]
pub(crate) struct Catalog {
    directory: PathBuf,
}

impl Catalog {
    pub(crate) fn open(data_dir: &Path) -> Result<Self> {
        let directory = data_dir.join("names");
        fs::create_dir_all(&directory).map_err(rewarm_machine::Error::file(&directory))?;
        Ok(Self { directory })
    }

    pub(crate) fn find(&self, name: &ImageName) -> Result<Option<Image>> {
        let path = self.path(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(rewarm_machine::Error::file(&path))?,
        };
        let damaged = |cause| Error::Record { path: path.clone(), cause };
        match serde_json::from_slice::<Header>(&bytes).map_err(damaged)?.version {
            VERSION => Ok(Some(serde_json::from_slice(&bytes).map_err(damaged)?)),
            found => Err(Error::NewerRecord { path, found }),
        }
    }

    pub(crate) fn get(&self, name: &ImageName) -> Result<Image> {
        self.find(name)?.ok_or_else(|| Error::Unknown(name.clone().into()))
    }

    pub(crate) fn list(&self) -> Result<Vec<Image>> {
        let entries = fs::read_dir(&self.directory).map_err(rewarm_machine::Error::file(&self.directory))?;
        let name = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".json")?.parse().ok();
        let mut names: Vec<ImageName> = entries.flatten().filter_map(name).collect();
        names.sort();
        names.iter().filter_map(|name| self.find(name).transpose()).collect()
    }

    /// Everything that `image` names must be durable already.
    pub(crate) fn publish(&self, image: &Image) -> Result<()> {
        let path = self.path(&image.name);
        let record = Record { version: VERSION, kind: "image".to_owned(), body: image };
        let bytes = serde_json::to_vec_pretty(&record)
            .map_err(|cause| Error::Record { path: path.clone(), cause })?;
        Ok(rewarm_blockstore::publish_file(&path, &bytes)?)
    }

    pub(crate) fn remove(&self, name: &ImageName) -> Result<()> {
        let path = self.path(name);
        let removed = fs::remove_file(&path).and_then(|()| fs::File::open(&self.directory)?.sync_all());
        Ok(removed.map_err(rewarm_machine::Error::file(&path))?)
    }

    fn path(&self, name: &ImageName) -> PathBuf {
        self.directory.join(format!("{name}.json"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog_holding(record: &str) -> (tempfile::TempDir, Catalog) {
        let data_dir = tempfile::tempdir().unwrap();
        let catalog = Catalog::open(data_dir.path()).unwrap();
        fs::write(data_dir.path().join("names/app.json"), record).unwrap();
        (data_dir, catalog)
    }

    #[test]
    fn a_record_from_a_newer_version_is_refused_by_its_version_alone() {
        let (_guard, catalog) = catalog_holding(r#"{"version": 2, "generations": "reshaped"}"#);
        assert!(matches!(catalog.list(), Err(Error::NewerRecord { found: 2, .. })));
    }

    #[test]
    fn a_damaged_record_is_named() {
        let (_guard, catalog) = catalog_holding(r#"{"version": 1, "name": "#);
        assert!(catalog.list().unwrap_err().to_string().contains("names/app.json"));
    }
}
