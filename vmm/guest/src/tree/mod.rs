//! A file or a folder as a tar stream, for copies between the host and a guest.
//!
//! A tree is files, folders and symbolic links with their permission bits, under one name, and with each
//! folder straight before what it holds.

mod limited;
mod pack;
mod unpack;

use std::io;
use std::path::{Path, PathBuf};

pub use self::limited::Limited;
pub use self::pack::pack;
pub use self::unpack::unpack;

/// The name that a copy of `source` takes in an existing folder. As for `cp`, `folder/.` has none, and its
/// contents go straight in.
pub fn name(source: &str) -> Option<&str> {
    source.trim_end_matches('/').rsplit('/').next().filter(|name| !matches!(*name, "" | "." | ".."))
}

/// Where a copy lands: under `name` in `destination` if that is a folder, and otherwise at `destination`.
pub fn target(destination: &Path, name: Option<&Path>) -> io::Result<PathBuf> {
    match (destination.is_dir(), name) {
        (true, Some(name)) => Ok(destination.join(name)),
        (true, None) => destination.canonicalize().map_err(about(destination)),
        (false, _) => Ok(destination.to_owned()),
    }
}

/// For `map_err`. The other side chose the name, so it is escaped.
fn about(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.to_string_lossy().escape_debug()))
}
