//! Content-addressed storage for the disks and the memory of virtual machines.
//!
//! A `Store` splits its input into 4 KiB blocks, keeps each distinct block once, and names the whole with a
//! [`ManifestId`]. It resolves a manifest for a [`Reader`], which works in any process and verifies what it
//! reads. An [`Overlay`] makes that writable, `rewarm-blockserver` exports it, and the store commits it as a new
//! manifest. `docs/formats.md` has the invariants and the formats.
//!
//! The feature `index` holds the `Store`, and with it RocksDB and the thread pool.

#![forbid(unsafe_code)]

mod decoded;
mod delta;
mod error;
mod files;
mod format;
mod id;
mod map;
mod meter;
mod overlay;
mod pack;
mod pack_list;
mod ranges;
mod reader;
mod reads;
mod relay;
mod sparse;
#[cfg(feature = "index")]
mod store;
mod sync;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use crate::delta::Delta;
pub use crate::error::{Error, Result};
pub use crate::files::publish_file;
pub use crate::id::ManifestId;
pub use crate::meter::Meter;
pub use crate::overlay::{Frozen, Overlay, OverlayInfo};
pub use crate::reader::{Reader, Resolved};
pub use crate::reads::Reads;
#[cfg(all(fuzzing, feature = "index"))]
pub use crate::store::fuzzing::fuzz;
#[cfg(feature = "remote")]
pub use crate::store::remote;
#[cfg(feature = "index")]
pub use crate::store::{
    Changes, Collected, Contents, Damage, Ingested, Patch, Pin, Stats, Store, Usage, Verified, data_extents,
};

/// The unit of deduplication, in bytes.
pub const BLOCK_SIZE: usize = 4096;
/// The length of the largest disk: 16 TiB.
pub const MAX_DISK_BYTES: u64 = 16 << 40;

const BLOCK_BYTES: u64 = BLOCK_SIZE as u64;

/// What a disk does when its user asks for a flush.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flushes {
    /// Make the writes durable before answering.
    #[default]
    Honour,
    /// Answer at once. This is for scratch VMs, which a crash discards anyway.
    Ignore,
}

/// The blocks that hold any of `bytes`.
fn blocks_touching(bytes: Range<u64>) -> Range<u64> {
    bytes.start / BLOCK_BYTES..bytes.end.div_ceil(BLOCK_BYTES)
}
