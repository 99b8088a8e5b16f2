//! How an image's repository is fetched. Tokens for forges are the caller's business.

use std::path::PathBuf;

use futures_util::future::BoxFuture;
use rewarm_project::Repository;
use rewarm_types::Source;

use crate::Result;

/// The arguments of [`Repository::open`].
pub struct Fetch {
    /// The repository.
    pub source: Source,
    /// What to resolve in it, if not `HEAD`.
    pub reference: Option<String>,
    /// Where repositories that have a URL are mirrored.
    pub mirrors_dir: PathBuf,
}

/// Opens repositories with the operator's credentials.
pub trait Fetcher: std::fmt::Debug + Send + Sync {
    /// Opens one.
    fn fetch(&self, fetch: Fetch) -> BoxFuture<'_, Result<Repository>>;
}
