//! A running VM as the rest of rewarm sees it: a VM process, the guest init inside it and its network.
//!
//! A [`Host`] boots a [`Machine`] from a disk in the store, or restores one from a [`Snapshot`]. A restored
//! machine gives a [`Capture`] of itself, which can be forked or stored as the next snapshot.
#![forbid(unsafe_code)]

mod blanks;
mod capture;
mod clock;
mod error;
mod host;

mod lazy;
mod locks;
mod machine;
mod process;
mod relay;
mod restore;
mod room;
mod snapshot;
mod tasks;
mod working_set;

pub use capture::{Capture, Stored};
pub use error::{Error, Result};
pub use host::{Boot, Host, Launch, Programs, Selection};
pub use machine::{Feed, Machine};
pub use snapshot::{Snapshot, engine_of};

pub use clock::{Clock, SystemClock};
pub use locks::Locks;
pub use tasks::{blocking, lock, to_the_end};
