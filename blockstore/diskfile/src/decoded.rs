//! Keeps compressed units that are larger than one read, so that each is decoded about once.

use std::sync::{Mutex, PoisonError};

use crate::error::Result;
use crate::narrow;

const SLOTS: usize = 16;

/// Which file of a chain, and which of its units.
pub(crate) type Key = (usize, u64);

#[derive(Default)]
struct Slot {
    key: Option<Key>,
    bytes: Vec<u8>,
}

/// An ingest reads neighbouring units at about the same time, so a unit's number chooses its slot.
#[derive(Default)]
pub(crate) struct Decoded([Mutex<Slot>; SLOTS]);

impl Decoded {
    /// Fills `buf` from `offset` within a unit of `unit_len` bytes, which `decode` yields as a whole.
    pub(crate) fn read(
        &self,
        key: Key,
        unit_len: usize,
        buf: &mut [u8],
        offset: usize,
        decode: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if buf.len() == unit_len {
            return decode(buf);
        }
        // Held while decoding, so that threads that want the same unit wait instead of repeating the work.
        let mut slot =
            self.0[narrow::<usize, _>(key.1 % SLOTS as u64)].lock().unwrap_or_else(PoisonError::into_inner);
        if slot.key != Some(key) {
            slot.key = None;
            slot.bytes.resize(unit_len, 0);
            decode(&mut slot.bytes)?;
            slot.key = Some(key);
        }
        buf.copy_from_slice(&slot.bytes[offset..][..buf.len()]);
        Ok(())
    }
}
