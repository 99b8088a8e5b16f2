//! Block maps: a manifest resolved to runs of blocks in frames.
//!
//! A map is a static B-tree of checksummed pages, so opening one reads only its header and a lookup reads
//! only the pages on its path.

#[cfg(feature = "index")]
mod writer;

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "index")]
pub(crate) use writer::MapWriter;

use crate::error::Result;
use crate::format::{Fields, Format, PREAMBLE_BYTES, checksum, narrow};
use crate::pack::{FRAME_BLOCKS, FrameRef};
use crate::sync::Recent;
use crate::{MAX_DISK_BYTES, ManifestId};

pub(crate) const FORMAT: Format = Format { name: "block map", magic: *b"RWRMBMAP", version: 1 };
const HEADER_BYTES: usize = PREAMBLE_BYTES + 32 + 8 + 8 + 8 + CHECKSUM_BYTES;
const CHECKSUM_BYTES: usize = 16;
const PAGE_BYTES: usize = 4096;
const BODY_BYTES: usize = PAGE_BYTES - CHECKSUM_BYTES;
const KEY_BYTES: usize = 4;
const RUN_BYTES: usize = 22;
const KEYS_PER_PAGE: u64 = (BODY_BYTES / KEY_BYTES) as u64;
const RUNS_PER_PAGE: u64 = (BODY_BYTES / RUN_BYTES) as u64;
const CACHED_PAGES: usize = 48;
/// 32 MiB, which map about 90 GiB of data.
const MANY_CACHED_PAGES: usize = 8192;

/// Consecutive blocks of a disk that are also consecutive in one frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub first_block: u32,
    pub blocks: u8,
    /// The position of the first block in the frame.
    pub slot: u8,
    pub frame: FrameRef,
}

impl Run {
    pub(crate) fn range(&self) -> Range<u64> {
        self.first_block.into()..u64::from(self.first_block) + u64::from(self.blocks)
    }

    fn decode(record: &[u8]) -> Option<Self> {
        let mut fields = Fields(record);
        let (first_block, blocks, slot) = (fields.u32()?, fields.u8()?, fields.u8()?);
        let frame = FrameRef::decode(&mut fields)?;
        let fits = blocks > 0 && usize::from(slot) + usize::from(blocks) <= FRAME_BLOCKS;
        fits.then_some(Self { first_block, blocks, slot, frame })
    }
}

/// One level of the tree: runs at the bottom, and above them the first block of each page below.
struct Level {
    first_page: u64,
    records: u64,
}

pub(crate) struct Map {
    pub file: File,
    /// The id of the list of its packs.
    pub pack_list: u64,
    path: PathBuf,
    id: ManifestId,
    disk_len: u64,
    runs: u64,
    /// From the level above the runs to the root.
    key_levels: Vec<Level>,
    pages: Recent<u64, Vec<u8>>,
}

impl Map {
    pub(crate) fn open(file: File, path: &Path, id: ManifestId) -> Result<Self> {
        let header = FORMAT.read_header::<HEADER_BYTES>(&file, path)?;
        let (body, expected) = header.split_at(HEADER_BYTES - CHECKSUM_BYTES);
        let mut fields = Fields(&body[PREAMBLE_BYTES..]);
        let (disk_len, runs, pack_list) = match (fields.array(), fields.u64(), fields.u64(), fields.u64()) {
            (Some(owner), Some(disk_len @ ..=MAX_DISK_BYTES), Some(runs), Some(pack_list))
                if owner == id.0 && runs <= disk_len && expected == page_checksum(id, 0, body) =>
            {
                (disk_len, runs, pack_list)
            }
            _ => return Err(FORMAT.damaged(path, 0, "the header does not match its checksum or manifest")),
        };

        let mut key_levels = Vec::new();
        let (mut first_page, mut pages) = (1, runs.div_ceil(RUNS_PER_PAGE));
        while pages > 1 {
            first_page += pages;
            key_levels.push(Level { first_page, records: pages });
            pages = pages.div_ceil(KEYS_PER_PAGE);
        }
        let (path, pages) = (path.to_owned(), Recent::new(CACHED_PAGES));
        Ok(Self { file, pack_list, path, id, disk_len, runs, key_levels, pages })
    }

    /// Spends memory on faster random reads.
    pub(crate) fn cache_many_pages(&mut self) {
        self.pages = Recent::new(MANY_CACHED_PAGES);
    }

    pub(crate) fn id(&self) -> ManifestId {
        self.id
    }

    pub(crate) fn disk_len(&self) -> u64 {
        self.disk_len
    }

    /// Calls `visit` with every run that overlaps `blocks`, in order.
    pub(crate) fn for_each_run(
        &self,
        blocks: Range<u64>,
        mut visit: impl FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        let mut index = 0;
        for level in self.key_levels.iter().rev() {
            let page = self.page(level.first_page + index)?;
            let keys = records::<KEY_BYTES>(&page, level.records, index);
            index = index * KEYS_PER_PAGE + last_at_or_before(keys, blocks.start) as u64;
        }
        for index in index..self.runs.div_ceil(RUNS_PER_PAGE) {
            let page = self.page(1 + index)?;
            let runs = records::<RUN_BYTES>(&page, self.runs, index);
            for record in &runs[last_at_or_before(runs, blocks.start)..] {
                let run = Run::decode(record).ok_or_else(|| self.damaged(1 + index, "a run is invalid"))?;
                if run.range().start >= blocks.end {
                    return Ok(());
                }
                if run.range().end > blocks.start {
                    visit(run)?;
                }
            }
        }
        Ok(())
    }

    fn page(&self, number: u64) -> Result<Arc<Vec<u8>>> {
        self.pages.get_or_load(number, || {
            let mut page = vec![0; PAGE_BYTES];
            FORMAT.read_exact(&self.file, &self.path, &mut page, number * PAGE_BYTES as u64)?;
            if page[BODY_BYTES..] != page_checksum(self.id, number, &page[..BODY_BYTES]) {
                return Err(self.damaged(number, "the page does not match its checksum"));
            }
            Ok(page)
        })
    }

    fn damaged(&self, page: u64, cause: &'static str) -> crate::Error {
        FORMAT.damaged(&self.path, page * PAGE_BYTES as u64, cause)
    }
}

fn page_checksum(id: ManifestId, number: u64, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    checksum(&[body, &number.to_le_bytes(), &id.0])
}

/// The records on page `index` of a level that has `total` of them.
fn records<const N: usize>(page: &[u8], total: u64, index: u64) -> &[[u8; N]] {
    let (all, _) = page[..BODY_BYTES].as_chunks();
    &all[..all.len().min(narrow(total - index * all.len() as u64))]
}

/// The position of the last record that starts at or before `block`, or else of the first.
fn last_at_or_before<const N: usize>(records: &[[u8; N]], block: u64) -> usize {
    let is_before = |record: &[u8; N]| Fields(record).u32().is_some_and(|first| u64::from(first) <= block);
    records.partition_point(is_before).saturating_sub(1)
}
