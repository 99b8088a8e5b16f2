//! What can go wrong in a fleet.

use std::io;
use std::path::{Path, PathBuf};

use rewarm_records::Unit;
use rewarm_types::HostId;

/// The result of an operation on the fleet.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on the fleet failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error(transparent)]
    Records(#[from] rewarm_records::Error),
    #[error(transparent)]
    Store(#[from] rewarm_blockstore::Error),
    #[error("{unit} is on {host}")]
    Elsewhere { unit: Unit, host: HostId },
    #[error("{0} is being moved to another host")]
    Leaving(Unit),
    #[error("the fleet no longer has this data")]
    NotInBucket,
    #[error("the fleet has forgotten this host; start its daemon again")]
    Forgotten,
    /// The settings, the database, the bucket and the data directory do not belong together.
    #[error("{0}")]
    Mismatch(String),
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }
}
