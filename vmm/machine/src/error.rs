//! What can go wrong with a machine.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The result of an operation on a machine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a machine failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data directory has no room.
    #[error("there is no space left on the disk of {}; free some, or remove what is not needed", .0.display())]
    DiskFull(PathBuf),
    /// The engine or the VM process failed.
    #[error(transparent)]
    Vm(rewarm_vmm::Error),
    /// The jail would be incomplete, and the operator has not accepted that.
    #[error(
        "this host's kernel has no Landlock, so a guest that took over its VM's process could open all of your files; \
         use Linux 5.13 or later with `landlock` in its `lsm=` list, or accept that with `allow_no_landlock = true` \
         in config.toml"
    )]
    NoLandlock,
    /// The store failed.
    #[error(transparent)]
    Store(#[from] rewarm_blockstore::Error),

    /// The guest init failed or misbehaved.
    #[error(transparent)]
    Guest(rewarm_guest::Error),
    /// The guest init gave no sign of life.
    #[error("the guest did not answer within {} s, so {stopped}", .waited.as_secs())]
    Silent {
        /// How long it was given.
        waited: Duration,
        /// The end of its log.
        stopped: rewarm_vmm::Error,
    },
    /// The guest init did not freeze the workload, so a clone would run on with its parent's randomness.
    #[error("the guest did not get ready for a snapshot in time; it runs on, and can still be paused")]
    NotReady,
    /// The VM was stored and ended on purpose.
    #[error("the VM was paused")]
    Paused,
    /// A snapshot cannot go on here.
    #[error("the snapshot cannot be resumed here: {0}")]
    Incompatible(String),
    /// A file on the host could not be used.
    #[error("{}: {cause}", .path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the host said.
        cause: io::Error,
    },
    /// A command's input could not be produced.
    #[error("{0}")]
    Feed(Box<dyn std::error::Error + Send + Sync>),
}

impl From<rewarm_vmm::Error> for Error {
    fn from(error: rewarm_vmm::Error) -> Self {
        match error {
            rewarm_vmm::Error::State(reason) => Self::Incompatible(reason),
            other => Self::Vm(other),
        }
    }
}

impl Error {
    pub(crate) fn in_memory(cause: io::Error) -> Self {
        Self::file(Path::new("a file in memory"))(cause)
    }

    /// For `map_err`: names the file that an I/O error is about.
    pub fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }
}
