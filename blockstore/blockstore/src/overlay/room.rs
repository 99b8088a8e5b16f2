//! Holding a guest's writes while the host's disk is full. A write that failed would break the guest's file system
//! for good, and one that is late does no harm.

use std::io::ErrorKind;
use std::time::Duration;

use super::Overlay;
use crate::error::{Error, Result};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

impl Overlay {
    /// Makes writes and [`flush`](Self::flush) wait while the host's disk is full, where they would fail. `report`
    /// is told when one begins to wait.
    pub fn waiting_for_room(self, report: fn(&Error)) -> Self {
        Self { on_wait: Some(report), ..self }
    }

    pub(super) fn once_there_is_room(&self, attempt: impl Fn() -> Result<()>) -> Result<()> {
        let mut is_reported = false;
        loop {
            match (attempt(), self.on_wait) {
                (Err(error), Some(report)) if error.kind() == ErrorKind::StorageFull => {
                    if !is_reported {
                        report(&error);
                        is_reported = true;
                    }
                    std::thread::sleep(RETRY_INTERVAL);
                }
                (result, _) => return result,
            }
        }
    }
}
