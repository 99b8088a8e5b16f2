//! What a session has changed, file by file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// All that a session has changed, committed or not, for a person to read. Secrets are redacted.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFiles {
    /// The first 3,000 files, in git's order.
    pub files: Vec<ChangedFile>,
    /// How many more files have changed.
    pub unlisted: usize,
}

/// One file that differs from the session's start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedFile {
    /// Its path in the repository.
    pub path: String,
    /// Its earlier path, if it was renamed.
    pub old_path: Option<String>,
    /// git's mode before the change, such as `100644`. Null for a new file.
    pub old_mode: Option<String>,
    /// Its mode now. Null for a deleted file.
    pub mode: Option<String>,
    /// How many lines changed. Null for a binary file.
    pub lines: Option<ChangedLines>,
    /// The hunks of its unified diff. Null if it is binary, if it is over 2 MiB, or if the files before it have used up
    /// the 8 MiB of an answer.
    pub hunks: Option<String>,
}

/// The size of a change to a text file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangedLines {
    /// The lines that are new.
    pub added: u64,
    /// The lines that are gone.
    pub removed: u64,
}
