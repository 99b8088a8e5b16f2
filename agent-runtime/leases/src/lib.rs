//! Who holds which VM, and until when.
//!
//! A VM either serves one request and ends with it, or is leased: then it outlives the request and the daemon, can be
//! snapshotted and forked, and is paused into the store at its deadline. A lease may get a warm VM from a [`Pool`].
#![forbid(unsafe_code)]

mod capacity;
mod deadlines;
mod error;
mod listing;
mod measure;
mod moving;
mod network;
mod pausing;
mod pool;
mod recovery;
mod runtime;
mod snapshots;
mod vm;

pub use capacity::Rules;
pub use error::{Error, Result};
pub use listing::ListedVm;
pub use measure::Measure;
pub use moving::{IfLost, Loss};
pub use pausing::Resumed;
pub use pool::Pool;
pub use runtime::{InUse, Runtime};

const MAX_TTL: std::time::Duration = std::time::Duration::from_secs(3650 * 86_400);
const MAX_FORKS: u32 = 100;
