//! Writing a diff from front to back, while its data is prepared on every core.

use std::io::Write;

use rayon::prelude::*;
use rewarm_blockstore::Meter;

use crate::error::{Error, Result};
use crate::narrow;

/// The unit of work, and in our own format the unit of compression.
pub(super) const CHUNK_BYTES: u64 = 1 << 20;
const BATCH_CHUNKS: u64 = 16;

pub(super) struct Output<'a> {
    writer: &'a mut dyn Write,
    meter: &'a Meter,
    len: u64,
}

impl<'a> Output<'a> {
    pub(super) fn new(writer: &'a mut dyn Write, meter: &'a Meter) -> Self {
        Self { writer, meter, len: 0 }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        self.writer.write_all(bytes).map_err(|cause| Error::Write { cause })
    }

    /// Writes `len` bytes of data. `encode` gets a chunk's position and a buffer of its length, and returns
    /// what to write for it, which `observe` then sees in order.
    pub(super) fn write_chunks(
        &mut self,
        len: u64,
        encode: impl Fn(u64, Vec<u8>) -> Result<Vec<u8>> + Sync,
        mut observe: impl FnMut(&[u8]),
    ) -> Result<()> {
        let (meter, chunks) = (self.meter, len.div_ceil(CHUNK_BYTES));
        meter.expect(len);
        for first in (0..chunks).step_by(narrow(BATCH_CHUNKS)) {
            let batch = (first..chunks.min(first + BATCH_CHUNKS)).into_par_iter().map(|number| {
                let position = number * CHUNK_BYTES;
                let chunk_len = CHUNK_BYTES.min(len - position);
                meter.advance(chunk_len)?;
                encode(position, vec![0; narrow(chunk_len)])
            });
            // The writer may wait for a slow client, so it is kept off the pool's threads.
            for encoded in batch.collect::<Result<Vec<_>>>()? {
                observe(&encoded);
                self.write(&encoded)?;
            }
        }
        Ok(())
    }

    /// Returns the length of the file.
    pub(super) fn finish(self) -> Result<u64> {
        self.writer.flush().map_err(|cause| Error::Write { cause })?;
        Ok(self.len)
    }
}
