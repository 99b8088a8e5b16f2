//! What is in the store, who keeps it there, and whether it is whole.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that keeps data in the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    /// What it is.
    pub kind: OwnerKind,
    /// Its name or id. For an overlay, that of the disk that was served.
    pub name: String,
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} `{}`", self.kind, self.name)
    }
}

/// The kinds of root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OwnerKind {
    /// A disk.
    Disk,
    /// An image.
    Image,
    /// An image's base and its disk after `setup`, which its next builds may start from.
    BuildCache,
    /// A snapshot.
    Snapshot,
    /// The disk under a VM's overlay, and the snapshot that a leased VM is relative to or paused in.
    Vm,
    /// The disk under an overlay of `disk serve`.
    Overlay,
    /// A name whose record cannot be read.
    Name,
}

impl fmt::Display for OwnerKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Disk => "disk",
            Self::Image => "image",
            Self::BuildCache => "build cache",
            Self::Snapshot => "snapshot",
            Self::Vm => "VM",
            Self::Overlay => "overlay",
            Self::Name => "name",
        })
    }
}

/// What a verification found.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    /// The data that was read and found right.
    pub checked_bytes: u64,
    /// The data that lazy pulls left at their remotes, which was not checked.
    pub remote_bytes: u64,
    /// What cannot be read in full.
    pub damaged: Vec<Affected>,
}

/// An owner of damaged data. An image's name comes with its generation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Affected {
    /// Who it is.
    #[serde(flatten)]
    pub owner: Owner,
    /// How much is known to be unreadable.
    pub lost_bytes: u64,
    /// The first error.
    pub cause: String,
}

/// What one owner takes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OwnerUsage {
    /// Who it is.
    #[serde(flatten)]
    pub owner: Owner,
    /// Zeros if it cannot be measured.
    #[serde(flatten)]
    pub usage: StoreUsage,
    /// Why it cannot be measured.
    pub error: Option<String>,
}

/// What some manifests take, together. A frame's bytes are split evenly among its blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]

pub struct StoreUsage {
    /// Their lengths.
    pub logical_bytes: u64,
    /// Their distinct blocks that are not zeros, before compression.
    pub unique_bytes: u64,
    /// What those blocks and their trees take in packs here.
    pub stored_bytes: u64,
    /// The part of that which no other owner shares.
    pub exclusive_bytes: u64,
    /// The part of `unique_bytes` that a lazy pull left at its remote.
    pub remote_bytes: u64,
}

/// The size of a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stats {
    /// Pack files.
    pub packs: u64,
    /// Blocks in packs. A block counts twice if two concurrent ingests both found it new, or if a damaged
    /// copy was replaced.
    pub blocks: u64,
    /// Those blocks before compression.
    pub unique_bytes: u64,
    /// The length of all packs and manifests.
    pub stored_bytes: u64,
    /// Disk space that the index takes.
    pub index_bytes: u64,
    /// Disk space that `cache/` takes.
    pub cache_bytes: u64,
}

/// What a collection did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Collected {
    /// By how much the packs shrank.
    pub freed_bytes: u64,
    /// Packs that were deleted, whether dead or rewritten.
    pub deleted_packs: u64,
    /// Packs that were written.
    pub written_packs: u64,
    /// Packs that only readers or other work in progress still need. A later collection frees them.
    pub deferred_bytes: u64,
    /// Whether the disk was too full to rewrite packs, so that holes were punched in them instead.
    pub lacked_space: bool,
}
