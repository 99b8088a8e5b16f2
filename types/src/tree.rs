//! A working tree on its way from a client to a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most that a client may send of a working tree, once it is compressed.
pub const MAX_TREE_BYTES: u64 = 64 << 20;

/// Describes an upload: what a working tree has beyond a commit that the server has too.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkingTree {
    /// The commit that both have, from `/v1/trees/bases`.
    pub base: String,
    /// The commit that is checked out.
    pub head: String,
    /// The branch that is checked out, if any.
    #[serde(default)]
    pub branch: Option<String>,
    /// The length of the upload. The client sends one binary message of it for each `files_wanted`.
    pub bytes: u64,
}

/// One of a working tree's git remotes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GitRemote {
    /// Its address, without credentials.
    pub url: String,
    /// The latest commit in the tree's history that the remote is thought to have.
    pub commit: String,
}
