//! GitHub and Gitea: tokens, pull requests, what people say of them, and their CI. Nothing here merges or approves.
#![forbid(unsafe_code)]

mod account;
mod checks;
mod discussion;
mod forge;
mod groups;
mod installation;
mod job_log;
mod manifest;
mod markdown;
mod oauth;
mod patch;
mod pulls;
mod requests;
mod reviews;

use std::path::PathBuf;
use std::time::Duration;

pub use account::{Account, RepositoryInfo, Right};
pub use checks::Check;
pub use discussion::{Discussion, Remark, Review, Reviews, Thread};
pub use forge::{Forge, Kind, Project};
pub use groups::Group;
pub use installation::{AppKey, GitHubApp, IssuedTokens, Purpose};
pub use manifest::{Manifest, RegisteredApp};
pub use markdown::{fenced, inert, visible};
pub use oauth::{App, Consent, DeviceCode, Grant, Return};
pub use pulls::{Proposal, is_own_comment};
pub use reviews::{LineComment, Standing, last_lines_of_hunk};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a forge did not do what was asked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it and its fields are")]
pub enum Error {
    #[error("`{0}` is not a forge's address; write it as https://HOST")]
    BadUrl(String),
    #[error("`{0}` is not an organization or a team; write it as @ORGANIZATION or @ORGANIZATION/TEAM")]
    BadGroup(String),
    #[error("`{0}` is not the name of an organization; write it as in its address, such as `acme`")]
    BadOrganization(String),
    #[error("cannot use {} as the GitHub App's private key: {cause}", path.display())]
    BadKey { path: PathBuf, cause: String },
    #[error("cannot reach {forge}: {cause}")]
    Unreachable { forge: String, cause: String },
    #[error("{forge} does not accept the token")]
    SignedOut { forge: String },
    #[error(
        "{forge} does not accept the key of app {app_id}; check `app_id`, `private_key_file` and this host's clock"
    )]
    UnknownApp { forge: String, app_id: u64 },
    #[error("{forge} answered {status}: {said}")]
    Refused { forge: String, status: u16, said: String },
    #[error("{forge} takes no more requests with this token for {} s: its rate limit is reached", wait.as_secs())]
    RateLimited { forge: String, wait: Duration },
    #[error("a list on {forge} has more than {} pages, the limit", requests::MAX_PAGES)]
    TooLong { forge: String },
    #[error("#{number} has been moved from {project} to another repository")]
    Transferred { project: String, number: u64 },
}

impl Error {
    /// Whether the same request may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Unreachable { .. } | Self::RateLimited { .. } | Self::Refused { status: 408 | 500.., .. }
        )
    }
}

/// A field's text, which is empty if the forge has left the field out or null.
fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
