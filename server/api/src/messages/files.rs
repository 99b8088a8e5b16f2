//! Single files and folders in a VM. A path is absolute, starts with `~`, or is within the checkout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A path in a guest.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct GuestPath {
    /// Absolute, starting with `~`, or within the checkout.
    pub path: String,
    /// A user other than the image's.
    pub user: Option<String>,
}

/// The query of `/v1/vms/{vm}/folders`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    /// The folder.
    pub path: String,
    /// A user other than the image's.
    pub user: Option<String>,
    /// How many levels to list; by default one.
    pub depth: Option<u32>,
    /// The most items to return; by default 100.
    pub limit: Option<u16>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// Posted to `/v1/vms/{vm}/moves`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    /// What to move, and as whom.
    #[serde(flatten)]
    pub from: GuestPath,
    /// Its new path.
    pub to: String,
}
