//! A working tree that travels from a client to a server, as what it has beyond a commit that both have: its base.
//!
//! An upload is a tar stream, compressed with zstd. Its entries are the files and links that differ from the base, and
//! the ones below, whose names no working tree can have. The server unpacks none of it and gives none of it to its own
//! git. It checks the names, and passes the content on to one guest.

mod bases;
mod patch;
mod receiving;
mod sending;

pub use receiving::Upload;

/// The paths to delete, each followed by a NUL.
const REMOVED: &str = ".git/removed";
/// A thin git pack of the unpushed commits and the staged files.
const PACK: &str = ".git/pack";
/// The two parts of [`Staged`](super::git_state::Staged).
const STAGED: &str = ".git/staged";
const INTENDED: &str = ".git/intended";
/// A file under this folder is a [`patch`] that makes the file with the rest of its name.
const PATCHES: &str = ".git/patches";

/// The most that an upload may unpack to.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

/// The most files that it may write and delete.
const MAX_PATHS: usize = 200_000;

fn too_large(what: String) -> crate::Error {
    crate::Error::UploadTooLarge(what)
}
