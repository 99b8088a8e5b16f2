//! What can go wrong, each with its object and its cause.

use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use crate::ManifestId;

/// The result of an operation on the store.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of the store. The message is complete: it includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("cannot read the data to import: {cause}")]
    Input { cause: io::Error },

    #[error("cannot write the contents of manifest {id}: {cause}")]
    Output { id: ManifestId, cause: io::Error },

    #[error("{} is not a rewarm {format}", path.display())]
    WrongFormat { format: &'static str, path: PathBuf },

    #[error(
        "{format} {} was written by a newer rewarm: its format is version {found}, and this build reads up to \
         version {supported}",
        path.display()
    )]
    NewerVersion { format: &'static str, path: PathBuf, found: u32, supported: u32 },

    #[error("{format} {} is damaged at byte {offset}: {cause}", path.display())]
    Damaged { format: &'static str, path: PathBuf, offset: u64, cause: &'static str },

    #[error("{format} {} is in use by another writer", path.display())]
    InUse { format: &'static str, path: PathBuf },

    #[error("the index {} failed: {cause}", path.display())]
    Index { path: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },

    #[error("the index has no usable entry for {object} {hash}")]
    NotIndexed { object: &'static str, hash: blake3::Hash },

    #[error("manifest {id} is not in the store")]
    UnknownManifest { id: ManifestId },

    #[error("{text:?} is not a manifest id, which is 64 hexadecimal digits")]
    InvalidId { text: String },

    /// The cache was deleted after the manifest was resolved, or over and over during a build. Asking the
    /// store again rebuilds it.
    #[error("the cached files of manifest {id} were deleted before they could be used")]
    Evicted { id: ManifestId },

    #[error("remote {url}: {cause}")]
    Remote { url: String, cause: String },

    #[error("{name} at remote {url} was changed by someone else meanwhile")]
    RemoteConflict { url: String, name: String },

    /// Pushing the manifest again mends it.
    #[error("remote {url} has lost part of manifest {id}, or is freeing it: push it again")]
    RemoteCollected { url: String, id: ManifestId },

    #[error("the work was cancelled")]
    Cancelled,

    #[error("nothing was collected, since manifest {id} is in use and cannot be read: {cause}")]
    Unmarkable { id: ManifestId, cause: Box<Error> },

    #[error("a disk of {len} bytes is larger than the limit of 16 TiB")]
    TooLarge { len: u64 },

    #[error("manifest {id} holds {len} bytes, too many to read into memory")]
    TooLargeForMemory { id: ManifestId, len: u64 },

    #[error("{len} bytes at offset {offset} lie outside a disk of {disk_len} bytes")]
    OutOfRange { offset: u64, len: u64, disk_len: u64 },

    #[error("an overlay of {len} bytes cannot cover a base of {base_len} bytes")]
    SmallerThanBase { len: u64, base_len: u64 },

    #[error("overlay {} was made over manifest {expected}, not {given}", path.display())]
    WrongBase { path: PathBuf, expected: ManifestId, given: ManifestId },

    #[error(
        "overlay {} does not hold that freeze: it is not flushed yet, was dropped by a rebase, or is another \
         overlay's",
        path.display()
    )]
    UnknownFreeze { path: PathBuf },

    #[error("overlay {} has {limit} layers, the limit: commit the frozen ones and rebase it", path.display())]
    TooManyLayers { path: PathBuf, limit: usize },

    #[error("the overlay has reached its limit of {limit_bytes} bytes")]
    OverQuota { limit_bytes: u64 },

    #[error("manifest {given} cannot be a commit of overlay {}: their lengths differ", path.display())]
    NotItsCommit { path: PathBuf, given: ManifestId },

    /// After a failed sync the kernel may have dropped the dirty pages, so no later flush can vouch for them.
    #[error("overlay {} may have lost writes: an earlier flush failed", path.display())]
    FlushFailed { path: PathBuf },
}

impl Error {
    /// Whether the cause is a full disk or quota.
    pub fn is_full(&self) -> bool {
        matches!(self.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }

    pub(crate) fn kind(&self) -> io::ErrorKind {
        use io::ErrorKind as Kind;
        match self {
            Self::Io { cause, .. } | Self::Input { cause } | Self::Output { cause, .. } => cause.kind(),
            Self::WrongFormat { .. } | Self::Damaged { .. } => Kind::InvalidData,
            Self::Cancelled | Self::Remote { .. } | Self::RemoteConflict { .. } => Kind::Other,
            Self::RemoteCollected { .. } => Kind::Other,
            Self::Unmarkable { .. } => Kind::InvalidData,
            Self::NewerVersion { .. } => Kind::Unsupported,
            Self::InUse { .. } => Kind::ResourceBusy,
            Self::OverQuota { .. } => Kind::QuotaExceeded,
            Self::UnknownManifest { .. } | Self::Evicted { .. } => Kind::NotFound,
            Self::InvalidId { .. }
            | Self::TooLarge { .. }
            | Self::TooLargeForMemory { .. }
            | Self::OutOfRange { .. }
            | Self::SmallerThanBase { .. }
            | Self::UnknownFreeze { .. }
            | Self::TooManyLayers { .. }
            | Self::NotItsCommit { .. }
            | Self::WrongBase { .. } => Kind::InvalidInput,
            Self::Index { .. } | Self::NotIndexed { .. } | Self::FlushFailed { .. } => Kind::Other,
        }
    }
}

/// A full disk becomes a bare `ENOSPC`, so that it can be passed on as an errno. Any other error keeps its
/// kind and its message.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Errno::ENOSPC.into(),
            kind => Self::new(kind, error),
        }
    }
}

/// Adds the action and the file to an error from the operating system.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}

pub(crate) fn check_range(offset: u64, len: u64, disk_len: u64) -> Result<()> {
    match offset.checked_add(len) {
        Some(end) if end <= disk_len => Ok(()),
        _ => Err(Error::OutOfRange { offset, len, disk_len }),
    }
}
