//! What can go wrong with a disk, a transfer or the store's upkeep.

use rewarm_records::versioned;
use rewarm_types::{Name, Reference};

/// The result of an operation on the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on the store failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error(transparent)]
    Store(#[from] rewarm_blockstore::Error),
    #[error(transparent)]
    Records(#[from] rewarm_records::Error),
    #[error(transparent)]
    Fleet(#[from] rewarm_fleet::Error),
    #[error(transparent)]
    File(#[from] rewarm_diskfile::Error),
    #[error(transparent)]
    Host(#[from] rewarm_machine::Error),
    #[error("the disk `{0}` exists; choose another name, or replace it with --force")]
    Exists(Name),
    #[error("the name `{name}` belongs to {owner} here")]
    Taken { name: Name, owner: String },
    #[error("at the remote, `{name}` is {found}; replace it with --force")]
    TakenAtRemote { name: Name, found: String },
    #[error("the remote has no `{0}`")]
    NotAtRemote(Reference),
    #[error("the remote's `{name}`: {cause}")]
    RemoteRecord { name: Name, cause: versioned::Error },
    /// A backup or a restore is refused.
    #[error("{0}")]
    Backup(String),
    #[error("nothing was collected, since {owners} cannot be read: {cause}")]
    Unmarkable { owners: String, cause: String },
}
