//! Listing and changing memories.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MAX_PAGE_ITEMS, Paging, Scope, SeenMemory};

/// The query of `/v1/memories`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MemoryListing {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS))]
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Adds the proposals that were approved or rejected in the last day.
    #[serde(default)]
    pub decided: bool,
}

impl From<Paging> for MemoryListing {
    fn from(Paging { limit, cursor }: Paging) -> Self {
        Self { limit, cursor, ..Self::default() }
    }
}

/// Posted to `/v1/memories`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SetMemory {
    /// Its path, such as `everyone/NAME.md`, `user/USER/NAME.md` or `repository/NAME-HASH/NAME.md`.
    pub file: PathBuf,
    /// Its Markdown. `null` removes it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub text: Option<String>,
    /// What this is to replace. Without it, it replaces whatever is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<SeenMemory>,
}

/// Posted to `/v1/memories/{proposal}/approve`. A proposal's own text never changes.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// What the proposal is to replace. Without it, it replaces whatever is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<SeenMemory>,
}

/// A folder whose memories the caller's sessions get.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemoryFolder {
    /// Such as `everyone` or `repository/NAME-HASH`.
    pub folder: PathBuf,
    /// Whose sessions it is for.
    pub scope: Scope,
    /// The repository, if it is one's.
    pub repository: Option<String>,
    /// Whether the caller may change its memories, and decide on proposals for it.
    pub writable: bool,
}
