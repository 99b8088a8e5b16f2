//! What can go wrong with a server or a connection. A request that the disk fails is answered, not raised.

use std::io;

/// The result of serving.
pub type Result<T> = std::result::Result<T, Error>;

/// A failure of a server or of one client. The message is complete: it includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    #[error("cannot start serving the disk: {cause}")]
    Start { cause: io::Error },

    #[error("the NBD connection failed: {cause}")]
    NbdConnection { cause: io::Error },

    #[error("the NBD client broke the protocol: {cause}")]
    NbdProtocol { cause: &'static str },
}
