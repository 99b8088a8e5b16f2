//! Bringing a client's working tree to a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, GitRemote, Name, NewSession, WorkingTree};

/// The most remotes in a [`FindBase`], and the most ancestors.
pub const MAX_BASE_CANDIDATES: usize = 1000;

/// Opens `/v1/trees/bases`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FindBase {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// The tree's remotes. The first that has an image is used.
    pub remotes: Vec<GitRemote>,
    /// After an answer with no commit, the tree's latest commits, newest first. The server fetches nothing for these.
    #[serde(default)]
    pub ancestors: Vec<String>,
}

/// What a working tree can be sent on top of.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TreeBase {
    /// The image of its repository.
    pub image: Name,
    /// The first of the offered commits that the server has.
    pub commit: Option<String>,
}

/// Opens `/v1/trees/sessions`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TreeSession {
    /// The session, whose subject is an image.
    #[serde(flatten)]
    pub session: NewSession,
    /// What it starts from.
    pub tree: WorkingTree,
}
