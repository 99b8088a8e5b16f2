//! One qcow2 file: its two levels of tables, and its compressed clusters.
//!
//! Tables are read when they are needed and never kept, so a long chain of large images takes no memory.

use std::ops::Range;

use flate2::{Decompress, FlushDecompress};
use rewarm_blockstore::Meter;
use zstd::zstd_safe;

use super::header::{Codec, Header, SECTOR_BYTES};
use crate::error::Result;
use crate::source::Source;
use crate::{field, narrow};

const OFFSET_MASK: u64 = 0x00FF_FFFF_FFFF_FE00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZEROS: u64 = 1;
const SUBCLUSTERS: u64 = 32;

/// Where a range of the disk is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// In the backing file, or zeros if there is none.
    Below,
    Zeros,
    /// At this offset in the file.
    Plain(u64),
    /// Within one compressed cluster.
    Compressed(Stored),
}

/// A compressed cluster. `len` reaches to the end of a sector, where the next may already have begun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stored {
    offset: u64,
    len: u64,
}

pub(super) struct Image {
    pub source: Source,
    pub header: Header,
}

impl Image {
    pub(super) fn open(source: Source) -> Result<Self> {
        Ok(Self { header: Header::read(&source)?, source })
    }

    /// Checks that the file holds all that it maps of the disk's first `len` bytes, and visits those parts.
    pub(super) fn for_each_allocated(
        &self,
        len: u64,
        meter: &Meter,
        visit: &mut dyn FnMut(Range<u64>),
    ) -> Result<()> {
        let span = self.header.table_span();
        let l1 = self.source.read_vec(self.header.l1_offset, len.div_ceil(span) * 8, "its L1 table")?;
        let mut tables = Vec::new();
        for (index, entry) in (0..).zip(l1.as_chunks().0) {
            tables.extend(self.table(index, *entry)?.map(|table| (table, index)));
        }
        // Without this rule a small file could map more ranges than memory holds.
        tables.sort_unstable();
        if let Some(pair) = tables.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(self.source.damaged(pair[0].0, "an L2 table is used twice"));
        }
        // The clusters of a preallocated image are holes in its file until they are written. Smaller holes
        // are read, so that no cluster yields more than one range.
        let mut extents = self.source.extents()?;
        extents.dedup_by(|next, last| {
            let joins = next.start - last.end < self.header.cluster_bytes();
            if joins {
                last.end = next.end;
            }
            joins
        });
        tables.into_iter().try_for_each(|(table, index)| {
            self.map_in_table(table, index * span..len.min((index + 1) * span), &mut |bytes, place| {
                match place {
                    Place::Below | Place::Zeros => {}
                    Place::Plain(start) => {
                        let end = start + (bytes.end - bytes.start);
                        self.source.require(start, end - start, "a data cluster")?;
                        let on_disk = |offset: u64| bytes.start + (offset.clamp(start, end) - start);
                        extents[extents.partition_point(|extent| extent.end <= start)..]
                            .iter()
                            .take_while(|extent| extent.start < end)
                            .for_each(|extent| visit(on_disk(extent.start)..on_disk(extent.end)));
                    }
                    Place::Compressed(stored) => {
                        // The last one need not fill its sector, so only decoding it shows a truncation.
                        if stored.offset + stored.len > self.source.len {
                            self.decompress(stored, &mut vec![0; narrow(self.header.cluster_bytes())])?;
                        }
                        visit(bytes);
                    }
                }
                Ok(meter.advance(0)?)
            })
        })
    }

    /// Visits in order the places of `bytes`, which lie within the disk.
    pub(super) fn map(
        &self,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(Range<u64>, Place) -> Result<()>,
    ) -> Result<()> {
        let span = self.header.table_span();
        (bytes.start / span..bytes.end.div_ceil(span)).try_for_each(|index| {
            let part = bytes.start.max(index * span)..bytes.end.min((index + 1) * span);
            let entry = self.source.read_array(self.header.l1_offset + index * 8, "its L1 table")?;
            match self.table(index, entry)? {
                Some(table) => self.map_in_table(table, part, visit),
                None => visit(part, Place::Below),
            }
        })
    }

    /// Fills `cluster`, which is one cluster long.
    pub(super) fn decompress(&self, stored: Stored, cluster: &mut [u8]) -> Result<()> {
        const PART: &str = "a compressed cluster";
        let len = stored.len.min(self.source.len.saturating_sub(stored.offset));
        let input = self.source.read_vec(stored.offset, len, PART)?;
        let decoded = match self.header.codec {
            Codec::Deflate => inflate(&input, cluster),
            Codec::Zstd => unzstd(&input, cluster),
        };
        match decoded {
            Some(()) => Ok(()),
            None if len < stored.len => Err(self.source.truncated(PART)),
            None => Err(self.source.damaged(stored.offset, "a compressed cluster does not decode")),
        }
    }

    /// The offset of the L2 table that an entry of the L1 table names.
    fn table(&self, index: u64, entry: [u8; 8]) -> Result<Option<u64>> {
        let offset = u64::from_be_bytes(entry) & OFFSET_MASK;
        if !offset.is_multiple_of(self.header.cluster_bytes()) {
            let at = self.header.l1_offset + index * 8;
            return Err(self.source.damaged(at, "an L2 table does not start at a cluster"));
        }
        Ok((offset != 0).then_some(offset))
    }

    /// Like [`Self::map`], within one L2 table. Neighbours that one read can fetch are joined.
    fn map_in_table(
        &self,
        table: u64,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(Range<u64>, Place) -> Result<()>,
    ) -> Result<()> {
        let (cluster_bytes, entry_bytes) = (self.header.cluster_bytes(), self.header.entry_bytes());
        let clusters = bytes.start / cluster_bytes..bytes.end.div_ceil(cluster_bytes);
        let first_entry = table + bytes.start % self.header.table_span() / cluster_bytes * entry_bytes;
        let entries = self.source.read_vec(
            first_entry,
            (clusters.end - clusters.start) * entry_bytes,
            "an L2 table",
        )?;

        let (mut run_start, mut run_place) = (bytes.start, Place::Below);
        let mut position = bytes.start;
        while position < bytes.end {
            let entry_at = (position / cluster_bytes - clusters.start) * entry_bytes;
            let (place, len) = self
                .place(&entries[narrow(entry_at)..], position % cluster_bytes)
                .map_err(|cause| self.source.damaged(first_entry + entry_at, cause))?;
            let continues = match run_place {
                Place::Plain(offset) => place == Place::Plain(offset + (position - run_start)),
                Place::Compressed(_) => false,
                Place::Below | Place::Zeros => place == run_place,
            };
            if !continues {
                if run_start < position {
                    visit(run_start..position, run_place)?;
                }
                (run_start, run_place) = (position, place);
            }
            position += len;
        }
        visit(run_start..bytes.end, run_place)
    }

    /// The place of the byte at `within` in the cluster that `entry` describes, and how many bytes share it.
    fn place(&self, entry: &[u8], within: u64) -> std::result::Result<(Place, u64), &'static str> {
        let (descriptor, cluster_bytes) = (u64::from_be_bytes(field(entry, 0)), self.header.cluster_bytes());
        let rest = cluster_bytes - within;
        if descriptor & COMPRESSED != 0 {
            let offset_bits = 70 - self.header.cluster_bits;
            let offset = descriptor & ((1 << offset_bits) - 1);
            let sectors = ((descriptor & (COMPRESSED - 1)) >> offset_bits) + 1;
            let len = sectors * SECTOR_BYTES - offset % SECTOR_BYTES;
            return Ok((Place::Compressed(Stored { offset, len }), rest));
        }
        let offset = descriptor & OFFSET_MASK;
        if !offset.is_multiple_of(cluster_bytes) {
            return Err("a data cluster does not start at a cluster");
        }
        let (is_zeros, is_plain, len) = if self.header.is_extended {
            let (zeros, plain) = (u32::from_be_bytes(field(entry, 8)), u32::from_be_bytes(field(entry, 12)));
            if zeros & plain != 0 || (offset == 0 && plain != 0) {
                return Err("a cluster's bitmap contradicts itself");
            }
            let subcluster_bytes = cluster_bytes / SUBCLUSTERS;
            let index = within / subcluster_bytes;
            let is_uniform = [zeros, plain].iter().all(|bits| matches!(*bits, 0 | u32::MAX));
            let len = if is_uniform { rest } else { subcluster_bytes - within % subcluster_bytes };
            (zeros >> index & 1 == 1, plain >> index & 1 == 1, len)
        } else {
            (descriptor & READS_AS_ZEROS != 0, offset != 0, rest)
        };
        match (is_zeros, is_plain) {
            (true, _) if self.header.version == 2 => Err("version 2 has no zero clusters"),
            (true, _) => Ok((Place::Zeros, len)),
            (false, true) => Ok((Place::Plain(offset + within), len)),
            (false, false) => Ok((Place::Below, len)),
        }
    }
}

/// Decoding stops at the end of the cluster, and what follows in `input` is ignored.
fn inflate(input: &[u8], cluster: &mut [u8]) -> Option<()> {
    let mut deflate = Decompress::new(false);
    deflate.decompress(input, cluster, FlushDecompress::Finish).ok()?;
    (deflate.total_out() == cluster.len() as u64).then_some(())
}

/// A cluster may be several frames, and what follows them in `input` is ignored.
fn unzstd(mut input: &[u8], mut cluster: &mut [u8]) -> Option<()> {
    while !cluster.is_empty() {
        let frame = input.split_off(..zstd_safe::find_frame_compressed_size(input).ok()?)?;
        let len = zstd_safe::decompress(cluster, frame).ok()?;
        cluster = &mut cluster[len..];
    }
    Some(())
}
