//! The buffers that an ingest reads leaves into.

use std::sync::Mutex;

use crate::sync::lock;

/// Buffers that are done with. Freeing a batch of them would hand their pages back to the kernel, and the next
/// batch would fault them in again. There are never more than two batches have used at once.
#[derive(Default)]
pub(super) struct Buffers(Mutex<Vec<Vec<u8>>>);

impl Buffers {
    /// An empty buffer with room for `len` bytes.
    pub(super) fn take(&self, len: usize) -> Vec<u8> {
        let mut buffer = lock(&self.0).pop().unwrap_or_default();
        buffer.clear();
        buffer.reserve_exact(len);
        buffer
    }

    pub(super) fn give_back(&self, buffer: Vec<u8>) {
        lock(&self.0).push(buffer);
    }
}
