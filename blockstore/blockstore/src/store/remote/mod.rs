//! Remotes: a folder or an S3 bucket that stores push to and pull from.
//!
//! [`Store::push`] sends what a remote lacks, and [`Remote::publish`] then gives it a name. [`Remote::record`]
//! reads a name, and [`Store::pull`] fetches what the store lacks, at once or as it is read.
//! [`Store::collect_remote`] frees what no name needs. Every call blocks.
//! `docs/remotes.md` has the layout and the formats. A fleet's hosts share a [`Bucket`] instead.

mod bucket;
mod catalog;
mod closure;
mod collect;
mod credentials;
mod download;
mod failure;
mod fetcher;
mod frames;
#[cfg(fuzzing)]
mod fuzzing;
mod intake;
mod inventory;
mod keys;
mod listing;
mod localize;
mod location;
mod names;
mod note;
mod pull;
mod push;
mod sealed;
mod session;
mod upload;
mod walk;

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

pub use self::bucket::{Adopted, Bucket, Charted, ObjectId, Parts};
pub use self::collect::Swept;
pub use self::credentials::Credentials;

pub(crate) use self::fetcher::Fetcher;
#[cfg(fuzzing)]
pub use self::fuzzing::fuzz;
use self::keys::Keys;
pub(crate) use self::keys::SharedCredentials;
use self::location::{Clients, Location};
pub use self::names::Record;
pub(in crate::store) use self::note::listed_blocks;
use self::session::{Part, Session};
use crate::error::{Error, Result};
use crate::format::Format;

use crate::{ManifestId, Reader, Store};

/// Covers the layout of a remote.
const FORMAT: Format = Format { name: "remote", magic: *b"RWRMREMO", version: 1 };
const MARKER: &str = "version";
pub(crate) const MISSING: &str = "is missing";
const MAX_MARKER_BYTES: u64 = 1 << 16;
const UNCONDITIONAL: &str = "the server does not honour conditional writes (If-None-Match), so two hosts could \
                             overwrite each other there unnoticed; upgrade it, or use another";

/// A folder or an S3 bucket.
pub struct Remote {
    location: Location,
    clients: Clients,
    /// Whether it has been seen to honour a conditional write.
    is_proven: AtomicBool,
}

/// What a push or a pull moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transferred {
    /// The bytes that a push sent, or that a pull received.
    pub bytes: u64,
    /// The remote's packs that a push wrote, or that a pull read from.
    pub packs: u64,
    /// The requests in both directions, without retries and further pages of lists.
    pub requests: u64,
}

impl Remote {
    /// Takes `s3://BUCKET[/PREFIX]` or `file:///DIR`. It makes no request and creates nothing.
    pub fn open(url: &str, credentials: &Credentials) -> Result<Remote> {
        Self::at(Location::new(url, credentials)?, credentials)
    }

    fn at(location: Location, credentials: &Credentials) -> Result<Self> {
        Ok(Self { clients: location.connect(credentials)?, location, is_proven: false.into() })
    }

    /// How messages name an object.
    fn path(&self, object: &str) -> PathBuf {
        format!("{}/{object}", self.location.url.trim_end_matches('/')).into()
    }

    fn damaged(&self, object: &str, offset: u64, cause: &'static str) -> Error {
        Error::Damaged { format: "remote object", path: self.path(object), offset, cause }
    }

    fn missing(&self, object: &str) -> Error {
        self.location.error(format!("{object} {MISSING}"))
    }

    fn collected(&self, id: ManifestId) -> Error {
        Error::RemoteCollected { url: self.location.url.clone(), id }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Remote").field("url", &self.location.url).finish_non_exhaustive()
    }
}

impl Session<'_> {
    /// Returns false if nothing was ever pushed. Fails on a remote of a newer version.
    fn has_marker(&self) -> Result<bool> {
        let Some(bytes) = self.get(MARKER, Part::Whole { max_bytes: MAX_MARKER_BYTES })? else {
            return Ok(false);
        };
        FORMAT.check(&bytes, &self.remote.path(MARKER)).map(|_| true)
    }

    fn require_marker(&self) -> Result<()> {
        if self.has_marker()? {
            Ok(())
        } else {
            Err(self.remote.location.error("nothing has been pushed there"))
        }
    }

    /// Comes before any other write. It also checks, once for each [`Remote`], that conditional writes are honoured.
    fn ensure_marker(&self) -> Result<()> {
        if !self.has_marker()? && !self.create(MARKER, FORMAT.preamble())? {
            // Another push came first, and may be of another version.
            self.has_marker()?;
        }
        // A server that ignores the condition only writes the same bytes again, so this leaves nothing to delete.
        if !self.remote.is_proven.load(Relaxed) && self.create(MARKER, FORMAT.preamble())? {
            return Err(self.remote.location.error(UNCONDITIONAL));
        }
        self.remote.is_proven.store(true, Relaxed);
        Ok(())
    }
}

impl Store {
    /// Adds keys with which this store, and the readers that it opens, fetch the data of lazy disks. A remote
    /// keeps the keys that it has accepted until it refuses them.
    /// Credentials without a source of keys are ignored.
    pub fn use_credentials(&self, credentials: &Credentials) {
        if credentials.has_source() {
            self.credentials.add(credentials);
        }
    }
}

impl Reader {
    /// Gives the reader keys of its own for the data of a lazy disk. A folder needs none. Credentials
    /// without a source of keys are ignored.
    #[must_use]
    pub fn with_credentials(mut self, credentials: &Credentials) -> Reader {
        if credentials.has_source() {
            let keys = Keys::default();
            keys.add(credentials);
            self.packs = self.packs.with_credentials(keys.into());
        }
        self
    }
}
