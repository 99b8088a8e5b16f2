//! What can go wrong while getting a tool.

use std::io;
use std::path::{Path, PathBuf};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to get a tool. No message holds a mirror's credentials.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant and fields")]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("`conda_mirror` is not a URL")]
    BadMirror,
    #[error(
        "cannot fetch {file} from conda-forge: {problem}; if you use a mirror, set `conda_mirror` in config.toml"
    )]
    Download { file: String, problem: String },
    #[error("conda-forge has no {tool} {wanted}; it has {available}")]
    NoSuchVersion { tool: &'static str, wanted: String, available: String },
    #[error("conda-forge cannot install {tool} {wanted}: {problem}")]
    Unsolvable { tool: &'static str, wanted: String, problem: String },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}
