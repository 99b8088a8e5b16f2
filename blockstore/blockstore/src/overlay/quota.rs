//! Bounding the space that an overlay takes on its host.

use std::sync::Mutex;

use super::{Overlay, Stack};
use crate::error::{Error, Result};
use crate::sync::lock;

/// Writes of this size stop early, which leaves a guest's file system room for its own records.
const BULK_BYTES: u64 = 128 << 10;

pub(super) struct Quota {
    limit_bytes: u64,
    report: fn(&Error),
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    /// What was last measured, and all that was written since. The files are measured again only when it
    /// reaches the limit.
    at_most_bytes: Option<u64>,
    has_refused: bool,
}

impl Overlay {
    /// Refuses writes once the layers take `limit_bytes`, and tells `report` of the first such. Zeroing and
    /// [rebasing](Self::rebase) make room again.
    pub fn with_quota(self, limit_bytes: u64, report: fn(&Error)) -> Self {
        Self { quota: Some(Quota { limit_bytes, report, usage: Mutex::default() }), ..self }
    }
}

impl Quota {
    pub(super) fn admit(&self, len: u64, stack: impl FnOnce() -> std::sync::Arc<Stack>) -> Result<()> {
        let Self { limit_bytes, report, usage } = self;
        let room = if len < BULK_BYTES { *limit_bytes } else { limit_bytes / 8 * 7 };
        // A write that is not aligned takes the blocks at both its ends.
        let (mut usage, cost) = (lock(usage), len + 2 * crate::BLOCK_BYTES);
        let used = match usage.at_most_bytes.filter(|bytes| bytes + cost <= room) {
            Some(bytes) => bytes,
            None => stack().layers.iter().map(|layer| layer.data.allocated_bytes()).sum::<Result<u64>>()?,
        };
        if used + cost <= room {
            usage.at_most_bytes = Some(used + cost);
            return Ok(());
        }
        let error = Error::OverQuota { limit_bytes: *limit_bytes };
        if !std::mem::replace(&mut usage.has_refused, true) {
            report(&error);
        }
        Err(error)
    }
}
