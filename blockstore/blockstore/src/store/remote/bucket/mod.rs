//! A fleet's bucket, of which each member's store is a cache.
//!
//! Packs go there as they are, so a place means the same bytes on every host. A *chart* is some manifests resolved to
//! such places. So sending costs what is new, and nobody lists the bucket. Objects have random ids and never change.
//! The caller keeps track of which exist, and must keep each that [`Bucket::needed_by`] a store.

mod adopt;
pub(super) mod chart;
pub(super) mod note;
mod prefetch;
mod send;
mod spans;
mod upkeep;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::adopt::Adopted;
pub use self::send::Charted;
use super::session::{Part, Session};
use super::{Credentials, Remote};
use crate::error::Result;
use crate::pack::PackId;
use crate::{ManifestId, Meter, Store};

const MAX_SETTLED_BYTES: u64 = 1 << 16;

/// Names a pack, a chart or a bundle in the bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(pub u64);

/// The manifests that one chart covers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parts {
    /// It is fetched as it is read.
    pub disk: ManifestId,
    /// A list of the disk's [`Reads`](crate::Reads), which are fetched ahead.
    pub reads: Option<ManifestId>,
    /// These are fetched ahead whole.
    pub whole: Vec<ManifestId>,
}

/// The folder `fleet` of a remote. Every call blocks.
#[derive(Debug)]
pub struct Bucket(Arc<Remote>);

impl Parts {
    /// All of them.
    pub fn manifests(&self) -> impl Iterator<Item = ManifestId> {
        [self.disk].into_iter().chain(self.reads).chain(self.whole.iter().copied())
    }

    /// The stored size of the frames that are fetched ahead.
    pub fn ahead_bytes(&self, store: &Store) -> Result<u64> {
        Ok(spans::bytes_of(&prefetch::first_frames(store, self)?))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "objects/{:016x}", self.0)
    }
}

impl Bucket {
    /// Takes what [`Remote::open`] does, and makes no request.
    pub fn open(url: &str, credentials: &Credentials) -> Result<Bucket> {
        // A mistake is shown in the user's own spelling.
        Remote::open(url, credentials)?;
        let folder = format!("{}/fleet", url.strip_suffix('/').unwrap_or(url));
        Ok(Self(Arc::new(Remote::open(&folder, credentials)?)))
    }

    /// Has `store` read its notes' packs from here, whatever keys its callers bring.
    pub fn back(&self, store: &Store) {
        _ = store.credentials.bucket.set(Arc::clone(&self.0));
    }

    /// The contents of the small object `name`, if there is one.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Session::new(&self.0, &Meter::default()).get(name, Part::Whole { max_bytes: MAX_SETTLED_BYTES })
    }

    /// Deletes the small object `name`, if there is one.
    pub fn remove(&self, name: &str) -> Result<()> {
        Session::new(&self.0, &Meter::default()).delete_each([name.to_owned()])
    }

    /// The contents of the small object `name`, which are `proposal` if nobody has proposed any before.
    pub fn settle(&self, name: &str, proposal: Vec<u8>) -> Result<Vec<u8>> {
        let meter = Meter::default();
        let session = Session::new(&self.0, &meter);
        session.ensure_marker()?;
        session.create(name, proposal)?;
        session.get(name, Part::Whole { max_bytes: MAX_SETTLED_BYTES })?.ok_or_else(|| self.0.missing(name))
    }
}

pub(super) fn object(id: PackId) -> String {
    ObjectId(id.0).to_string()
}
