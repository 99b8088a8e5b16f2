//! Who holds which VM.
//!
//! A VM is either [held](Hold) by one request and ends with it, or leased: then it outlives the
//! request and the daemon, can be snapshotted and forked, and is paused into the store at its deadline.
#![forbid(unsafe_code)]

mod error;
mod pausing;
mod runtime;
mod snapshots;
mod vm;

pub use error::{Error, Result};
pub use runtime::{Hold, Runtime};
pub use vm::{VmInfo, VmState};

const MAX_TTL: std::time::Duration = std::time::Duration::from_secs(3650 * 86_400);
const MAX_FORKS: u32 = 100;
