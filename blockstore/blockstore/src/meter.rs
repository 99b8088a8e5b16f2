//! Progress and cancellation of long work.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, Result};

/// Shared between an operation, which counts the bytes that it gets through, and whoever watches it.
#[derive(Debug, Default)]
pub struct Meter {
    done: AtomicU64,
    expected: AtomicU64,
    is_cancelled: AtomicBool,
}

impl Meter {
    /// Adds to the work that is known to lie ahead.
    pub fn expect(&self, bytes: u64) {
        self.expected.fetch_add(bytes, Relaxed);
    }

    /// Counts work as done. Fails with [`Error::Cancelled`] once the watcher has asked for that.
    pub fn advance(&self, bytes: u64) -> Result<()> {
        self.done.fetch_add(bytes, Relaxed);
        if self.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Makes the operation fail at its next step.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// The bytes done, and the bytes expected in all, which are 0 where that is unknown.
    pub fn read(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.expected.load(Relaxed))
    }
}
