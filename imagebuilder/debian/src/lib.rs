//! The guest kernel and base systems, from Debian's archive.
//!
//! Every download is verified against Debian's archive keys, whatever the host's distribution and apt
//! settings. Nothing here needs root or a user namespace, and no maintainer script runs on the host: a base is
//! staged here and finishes its installation inside a VM.

#![forbid(unsafe_code)]

mod apt;
mod base;
mod cache;
mod compression;
mod deb;
mod debs;
mod error;
mod ext4;
#[cfg(fuzzing)]
pub mod fuzzing;
mod installer;
mod kernel;
mod keys;
mod sources;
mod tool;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use base::{Base, BaseSpec, COMPILER, Unfinished};
pub use cache::default_cache_dir;
pub use error::{Error, Result};
pub use ext4::create_empty;
pub use kernel::{Kernel, KernelSource};
pub use tool::missing_tools;

/// Debian's archive, seen through a local cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    /// Shared by all of a user's processes. A cache hit needs no write access, network or child process.
    pub cache_dir: PathBuf,
    /// The URL of a mirror, in place of Debian's own. Security updates come from the same URL with `-security`
    /// appended, which is how mirrors are laid out.
    pub mirror: Option<String>,
    /// What [`Archive::kernel`] returns.
    pub guest_kernel: KernelSource,
}

impl Archive {
    /// Debian's own servers, and the default kernel.
    pub fn new(cache_dir: PathBuf) -> Self {
        Self { cache_dir, mirror: None, guest_kernel: KernelSource::Default }
    }
}
