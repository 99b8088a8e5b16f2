//! What [`Tool::Files`](super::Tool::Files) does. It answers on standard output, in [frames](crate::frame).

use serde::{Deserialize, Serialize};

/// The most entries in one listing.
pub const MAX_LISTED_FILES: usize = 100_000;

/// The first frame of the tool's input. A path may start with `~`, for the user's home.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum FileRequest {
    /// Answers with the entry.
    Stat { path: String },
    /// Answers with each entry down to `depth` levels below a folder, in order of their names.
    List { path: String, depth: u32 },
    /// Makes a folder and those above it, and answers with it. It must not exist yet.
    MakeFolder { path: String },
    /// Makes the folders above `to`, and answers with the moved entry.
    Move { from: String, to: String },
    /// Removes a file or a whole folder, if it is there.
    Remove { path: String },
    /// Answers with a regular file's entry. Its bytes follow that frame.
    Read { path: String },
    /// Writes the rest of the input to a file, making the folders above it, and answers with it.
    Write { path: String },
    /// Answers with the folder once it is watched, and then with each change.
    Watch { path: String, recursive: bool },
}

/// One frame of the tool's output.
#[derive(Debug, Serialize, Deserialize)]
pub enum FileReply {
    /// A file or a folder.
    Entry(FileEntry),
    /// What happened to this path, which is relative to the watched folder.
    Changed(Change, String),
    /// Why the tool gives up.
    Failed(FileFault, String),
}

/// A file or a folder. For a link that leads somewhere, `is_folder` and `mode` are its target's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEntry {
    /// Its absolute path.
    pub path: String,
    /// Whether it is a folder.
    pub is_folder: bool,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// Its owner's name or number.
    pub owner: String,
    /// Its group's name or number.
    pub group: String,
    /// When it was last written, in milliseconds since 1970.
    pub modified_unix_ms: u64,
    /// Where it points, if it is a symbolic link.
    pub link: Option<String>,
}

/// What can happen to a watched path.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    /// It was made, or moved here.
    Created,
    /// It was written to.
    Written,
    /// It was removed.
    Removed,
    /// It was moved away.
    Renamed,
    /// Its permissions, owner or times changed.
    Attributes,
}

/// The kinds of failure that callers tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFault {
    /// There is no such path.
    NotFound,
    /// The folder is there already.
    Exists,
    /// The user may not.
    Denied,
    /// The guest's disk is full.
    Full,
    /// Anything else, such as a folder in place of a file.
    Unsuitable,
}
