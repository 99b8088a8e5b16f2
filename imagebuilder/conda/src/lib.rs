//! Toolchains and servers from conda-forge, in versions that Debian lacks.
//!
//! The host solves and downloads. It unpacks no package and runs none of their scripts: it turns them into one tar
//! stream, which a guest unpacks. Each tool gets a folder of its own, so no two tools' libraries conflict.

#![forbid(unsafe_code)]

mod download;
mod error;
mod index;
mod layer;
mod prefix;
mod solve;
mod tool;
mod versions;

use std::path::PathBuf;

pub use error::{Error, Result};
pub use solve::Environment;
pub use tool::Tool;
pub use versions::Versions;

/// conda-forge, seen through a local cache.
#[derive(Clone, Debug)]
pub struct Channel {
    /// Shared by all of a user's processes. A cache hit needs no network.
    pub cache_dir: PathBuf,
    /// The URL of a mirror of the channel.
    pub mirror: Option<String>,
}
