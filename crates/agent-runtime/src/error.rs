//! What can go wrong with a lease.

use rewarm_machine::VmId;

/// The result of an operation on a lease.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a lease failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Building or restoring failed.
    #[error(transparent)]
    Image(#[from] rewarm_imagebuilder::Error),
    /// No VM has this id.
    #[error("there is no VM `{0}`")]
    Unknown(String),
    /// The VM's guest has ended. Its files are kept until it is removed.
    #[error("{0} has stopped")]
    Stopped(VmId),
    /// The lease would end too far in the future.
    #[error("a lease lasts at most {} days", crate::lease::MAX_TTL.as_secs() / 86_400)]
    TtlTooLong,
}

impl From<rewarm_machine::Error> for Error {
    fn from(error: rewarm_machine::Error) -> Self {
        Self::Image(error.into())
    }
}
