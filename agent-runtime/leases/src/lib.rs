//! Who holds which VM.
//!
//! A VM is either [held](Hold) by one request and ends with it, or leased: then it outlives the
//! request and the daemon, can be snapshotted and forked, and is paused into the store at its deadline.
//! A lease may get a warm VM from a [`Pool`].
#![forbid(unsafe_code)]

mod capacity;
mod database;
mod error;
mod lease;
mod measure;
mod moving;
mod pausing;
mod pool;
mod recovery;
mod runtime;
mod snapshots;
mod vm;

pub use capacity::Rules;
pub use database::{Database, from_unix_ms, unix_ms};
pub use error::{Error, Result};
pub use lease::Terms;
pub use measure::Measure;
pub use moving::{Located, Loss};
pub use pausing::Resumed;
pub use pool::Pool;
pub use rewarm_fleet::to_the_end;
pub use runtime::{Hold, Runtime};
pub use vm::{VmInfo, VmState};

const MAX_TTL: std::time::Duration = std::time::Duration::from_secs(3650 * 86_400);
const MAX_FORKS: u32 = 100;
