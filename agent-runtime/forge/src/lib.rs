//! GitHub and Gitea: who a token belongs to, getting one, and pull requests. Nothing here merges or approves.
#![forbid(unsafe_code)]

mod account;
mod forge;
mod markdown;
mod oauth;
mod pulls;
mod reviews;

pub use account::{Account, Right};
pub use forge::{Forge, Kind, Project};
pub use markdown::{fenced, inert, visible};
pub use oauth::{App, DeviceCode, Grant, Return};
pub use pulls::{Proposal, is_own_comment};
pub use reviews::{LineComment, Standing};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a forge did not do what was asked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error("`{0}` is not a forge's address; write it as https://HOST")]
    BadUrl(String),
    #[error("cannot reach {forge}: {cause}")]
    Unreachable { forge: String, cause: String },
    #[error("{forge} does not accept the token")]
    SignedOut { forge: String },
    #[error("{forge} answered {status}: {said}")]
    Refused { forge: String, status: u16, said: String },
    #[error("{forge} takes no more requests with this token for now: its rate limit is reached")]
    RateLimited { forge: String },
}

impl Error {
    /// Whether the same request may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. }
                | Self::RateLimited { .. }
                | Self::Refused { status: 408 | 429 | 500.., .. }
        )
    }
}
