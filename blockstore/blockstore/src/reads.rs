//! Lists of the blocks that were read from a disk, for a cold start to fetch first.

use std::ops::Range;
use std::path::Path;

use crate::error::Result;
use crate::format::{Format, narrow};
use crate::ranges::BlockSet;

const FORMAT: Format = Format { name: "list of reads", magic: *b"RWRMREAD", version: 1 };
/// 256 MiB. A guest that reads more has no start-up that fetching ahead could help.
const MAX_BLOCKS: u64 = 1 << 16;

/// The first blocks that were read from an overlay.
#[derive(Default)]
pub struct Reads {
    pub(crate) blocks: BlockSet,
    count: u64,
}

impl Reads {
    /// The most that [`Self::encode`] gives.
    pub const MAX_BYTES: u64 = 12 + 8 * MAX_BLOCKS;

    /// The magic and the version, then each range's first and last block.
    pub fn encode(&self) -> Vec<u8> {
        let edges = self.blocks.iter().flat_map(|blocks| [blocks.start, blocks.end - 1]);
        FORMAT
            .preamble()
            .into_iter()
            .chain(edges.flat_map(|edge| narrow::<u32, _>(edge).to_le_bytes()))
            .collect()
    }

    /// Adds what another list holds, as far as there is room.
    pub fn add_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        let mut fields = FORMAT.check(bytes, Path::new("of a snapshot"))?;
        while let Some((first, last)) = fields.u32().zip(fields.u32()) {
            self.add(first.into()..u64::from(last) + 1);
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, blocks: Range<u64>) {
        let blocks = blocks.start..blocks.end.min(blocks.start + (MAX_BLOCKS - self.count));
        if !blocks.is_empty() {
            let known: u64 = self.blocks.within(blocks.clone()).map(|part| part.end - part.start).sum();
            self.count += blocks.end - blocks.start - known;
            self.blocks.insert(blocks);
        }
    }
}
