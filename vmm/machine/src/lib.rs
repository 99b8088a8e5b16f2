//! A running VM as the rest of rewarm sees it: a VM process, the agent inside it and its network.
//!
//! A [`Host`] boots a [`Machine`] from a disk in the store, or restores one from a [`Snapshot`]. A restored
//! machine gives a [`Capture`] of itself, which can be forked or stored as the next snapshot.
#![forbid(unsafe_code)]

mod capture;
mod error;
mod host;
mod id;
mod machine;
mod process;
mod relay;
mod restore;
mod room;
mod snapshot;

pub use capture::{Capture, Stored};
pub use error::{Error, Result};
pub use host::{Boot, EngineChoice, Host, Launch, Programs, Selection};
pub use id::{NotAnId, SnapshotId, VmId};
pub use machine::{Feed, Machine};
pub use rewarm_fleet::blocking;
pub use snapshot::Snapshot;
