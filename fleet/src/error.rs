//! What can go wrong in a fleet.

use std::io;
use std::path::{Path, PathBuf};

/// The result of an operation on the fleet.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on the fleet failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error("PostgreSQL: {0}")]
    Database(#[from] sqlx::Error),
    #[error("PostgreSQL at {place} does not answer: {cause}")]
    Outage { place: String, cause: String },
    #[error(transparent)]
    Store(#[from] rewarm_blockstore::Error),
    #[error("{unit} is on {host}")]
    Elsewhere { unit: String, host: String },
    #[error("{0} is being moved to another host")]
    Leaving(String),
    #[error("{0} has moved to another host")]
    Moved(String),
    #[error("the fleet no longer has this data")]
    Uncharted,
    #[error("a newer rewarm wrote the fleet's tables; upgrade this one")]
    Newer,
    #[error("the fleet has forgotten this host; start its daemon again")]
    Forgotten,
    /// The settings, the database, the bucket and the data directory do not belong together.
    #[error("{0}")]
    Mismatch(String),
    #[error("{}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Whether the database could not be reached, so that the same may work later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Outage { .. }) || matches!(self, Self::Database(error) if is_outage(error))
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }

    /// A collection and a writer wanted the same row, and this one lost.
    pub(crate) fn is_race(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(error))
            if error.is_foreign_key_violation() || error.code().as_deref() == Some("40P01"))
    }
}

/// The same as [`Error::is_outage`], for a query of the caller's own.
pub fn is_outage(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut => true,
        // A lost connection, too many, a shutdown, a transaction that was left idle, or a server that is now a standby.
        sqlx::Error::Database(error) => error.code().is_some_and(|code| {
            code.len() == 5
                && ["08", "53300", "57P", "25P03", "25006"].iter().any(|start| code.starts_with(start))
        }),
        _ => false,
    }
}
