//! What a workload has been promised, and whether a store keeps it.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use rewarm_blockstore::{ManifestId, Meter, Overlay, Store};
use serde::{Deserialize, Serialize};

use crate::disk::SECTOR;

/// Where a workload keeps its overlay, in the data directory.
pub(crate) const OVERLAY: &str = "vm";

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// What a workload tells of its progress. Contents are given by [`digest`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Note {
    /// The store has acknowledged a manifest.
    Stored(ManifestId, u64),
    /// The workload is about to collect all but these.
    Keeping(Vec<ManifestId>),
    /// The overlay's sectors are about to become these.
    Writing(Vec<u64>),
    /// The overlay has acknowledged a flush of these sectors.
    Flushed(Vec<u64>),
}

pub(crate) fn digest(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*blake3::hash(bytes).as_bytes().first_chunk().unwrap())
}

pub(crate) fn sectors(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks(SECTOR).map(digest).collect()
}

#[derive(Clone, Default)]
pub(crate) struct Promises {
    manifests: BTreeMap<ManifestId, u64>,
    /// The overlay's contents from its last flush on.
    versions: Vec<Vec<u64>>,
    has_flushed: bool,
}

impl Promises {
    pub(crate) fn add(&mut self, note: Note) {
        match note {
            Note::Stored(id, digest) => _ = self.manifests.insert(id, digest),
            Note::Keeping(ids) => self.manifests.retain(|id, _| ids.contains(id)),
            Note::Writing(sectors) => self.versions.push(sectors),
            Note::Flushed(sectors) => (self.versions, self.has_flushed) = (vec![sectors], true),
        }
    }

    pub(crate) fn check(&self, store: &Store, dir: &Path) -> Outcome {
        for (&id, &expected) in &self.manifests {
            if digest(&store.read_all(id)?) != expected {
                return Err(format!("manifest {id} has other contents").into());
            }
        }
        // Anyone can pin a manifest that exists, so one that was never acknowledged must be whole too.
        let mut pins = Vec::new();
        for entry in fs::read_dir(dir.join("store/manifests"))? {
            pins.push(store.pin(entry?.file_name().to_string_lossy().parse()?)?);
        }
        let verified = store.verify(&pins, &Meter::default())?;
        if !verified.damage.is_empty() {
            return Err(format!("verify found {:?}", verified.damage).into());
        }
        self.check_overlay(store, &dir.join(OVERLAY))
    }

    fn check_overlay(&self, store: &Store, dir: &Path) -> Outcome {
        let Some(info) = Overlay::inspect(dir)? else {
            return if self.has_flushed { Err("the flushed overlay is gone".into()) } else { Ok(()) };
        };
        let mut bytes = vec![0; info.len as usize];
        Overlay::open(dir, store.reader(&store.pin(info.base)?)?)?.read_at(&mut bytes, 0)?;
        for (number, sector) in sectors(&bytes).into_iter().enumerate() {
            if self.versions.iter().all(|version| version[number] != sector) {
                return Err(format!("sector {number} holds no version from its last flush or later").into());
            }
        }
        if store.read_all(store.commit(dir)?.manifest)? != bytes {
            return Err("the overlay's commit differs from the overlay".into());
        }
        Ok(())
    }
}
