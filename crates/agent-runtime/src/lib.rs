//! Who holds which VM.
//!
//! A VM is either [held](Hold) by one request and ends with it, or leased: then it outlives the
//! request and the daemon, and pauses at its deadline.
#![forbid(unsafe_code)]

mod error;
mod lease;
mod runtime;

pub use error::{Error, Result};
pub use runtime::{Hold, Runtime, VmInfo, VmState};
