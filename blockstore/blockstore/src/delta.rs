//! Deltas: the blocks in which one memory differs from another, uncompressed and aligned so that they can
//! be mapped.
//!
//! One block of header, the written ranges laid end to end, then the table of ranges. The table comes last
//! so that the data's place is known before the ranges are.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::{Context, Result};
use crate::format::{Fields, Format, PREAMBLE_BYTES, narrow};
use crate::{BLOCK_BYTES, ManifestId};

pub(crate) const FORMAT: Format = Format { name: "delta", magic: *b"RWRMDLTA", version: 1 };
const HEADER_BYTES: usize = PREAMBLE_BYTES + 32 + 3 * 8;
const RANGE_BYTES: u64 = 16;
/// A delta may be a file in memory, so errors cannot give a path.
const NAME: &str = "of guest memory";

/// A file of changed blocks. To apply it, clear its zeroed ranges and then copy the written ones.
#[derive(Debug)]
pub struct Delta {
    file: File,
    #[cfg_attr(not(feature = "index"), expect(dead_code, reason = "only the store's cache asks"))]
    pub(crate) base: ManifestId,
    written: Vec<(Range<u64>, u64)>,
    zeroed: Vec<Range<u64>>,
}

impl Delta {
    /// Where in the file the first written range starts. Each other follows the one before it.
    pub const DATA_START: u64 = BLOCK_BYTES;

    /// Completes a file that holds the data of `written`. Each list is whole blocks, in order.
    pub fn finish(file: &File, written: &[Range<u64>], zeroed: &[Range<u64>]) -> Result<()> {
        Self::finish_over(file, ManifestId([0; 32]), written, zeroed)
    }

    pub(crate) fn finish_over(
        file: &File,
        base: ManifestId,
        written: &[Range<u64>],
        zeroed: &[Range<u64>],
    ) -> Result<()> {
        let table_start = Self::DATA_START + written.iter().map(|range| range.end - range.start).sum::<u64>();
        let edges = written.iter().chain(zeroed).flat_map(|range| [range.start, range.end]);
        let table: Vec<_> = edges.flat_map(u64::to_le_bytes).collect();
        let mut header = FORMAT.preamble();
        header.extend(base.0);
        header
            .extend([table_start, written.len() as u64, zeroed.len() as u64].map(u64::to_le_bytes).concat());
        file.set_len(table_start)
            .and_then(|()| file.write_all_at(&table, table_start))
            .and_then(|()| file.write_all_at(&header, 0))
            .context("write the delta", Path::new(NAME))
    }

    /// Reads and checks the table of a delta for a memory of `len` bytes.
    pub fn open(file: File, len: u64) -> Result<Delta> {
        let path = Path::new(NAME);
        let damaged = || FORMAT.damaged(path, 0, "its table is invalid");
        let header = FORMAT.read_header::<HEADER_BYTES>(&file, path)?;
        let mut fields = Fields(&header[PREAMBLE_BYTES..]);
        let mut decode = || Some((fields.array()?, fields.u64()?, fields.u64()?, fields.u64()?));
        let (base, table_start, written_count, zeroed_count) = decode().ok_or_else(damaged)?;
        let file_len = file.metadata().context("inspect the delta", path)?.len();
        if written_count.max(zeroed_count) > len / BLOCK_BYTES
            || file_len.checked_sub(table_start) != Some((written_count + zeroed_count) * RANGE_BYTES)
        {
            return Err(damaged());
        }
        let mut table = vec![0; narrow(file_len - table_start)];
        FORMAT.read_exact(&file, path, &mut table, table_start)?;
        let mut fields = Fields(&table);
        let ranges = decode_ranges(&mut fields, written_count, len).ok_or_else(damaged)?;
        let zeroed = decode_ranges(&mut fields, zeroed_count, len).ok_or_else(damaged)?;

        let (mut written, mut position) = (Vec::new(), Self::DATA_START);
        for range in ranges {
            let next = position + (range.end - range.start);
            written.push((range, std::mem::replace(&mut position, next)));
        }
        if position != table_start {
            return Err(damaged());
        }
        Ok(Self { file, base: ManifestId(base), written, zeroed })
    }

    /// The file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Each written range, in order, with its position in the file.
    pub fn written(&self) -> &[(Range<u64>, u64)] {
        &self.written
    }

    /// The ranges that hold zeros, unless they are also written.
    pub fn zeroed(&self) -> &[Range<u64>] {
        &self.zeroed
    }
}

fn decode_ranges(fields: &mut Fields<'_>, count: u64, len: u64) -> Option<Vec<Range<u64>>> {
    let mut previous_end = 0;
    let range = |_| {
        let (start, end) = (fields.u64()?, fields.u64()?);
        let is_valid = std::mem::replace(&mut previous_end, end) <= start && start < end && end <= len;
        (is_valid && (start | end).is_multiple_of(BLOCK_BYTES)).then_some(start..end)
    };
    (0..count).map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: u64 = 16 * BLOCK_BYTES;

    fn finished(written: &[[u64; 2]], zeroed: &[[u64; 2]]) -> File {
        let ranges = |edges: &[[u64; 2]]| Vec::from_iter(edges.iter().map(|&[start, end]| start..end));
        let file = tempfile::tempfile().unwrap();
        Delta::finish(&file, &ranges(written), &ranges(zeroed)).unwrap();
        file
    }

    /// A VM process writes deltas, and its guest may have taken it over.
    #[test]
    fn a_table_that_is_unordered_unaligned_out_of_range_or_not_its_files_is_refused() {
        let valid = || finished(&[[0, 4096], [8192, LEN]], &[[4096, 8192]]);
        assert_eq!(Delta::open(valid(), LEN).unwrap().written(), [(0..4096, 4096), (8192..LEN, 8192)]);
        for ranges in [&[[8192, 12288], [0, 4096]][..], &[[1, 4097]], &[[0, 0]], &[[0, LEN + 4096]]] {
            assert!(Delta::open(finished(ranges, &[]), LEN).is_err(), "{ranges:?}");
            assert!(Delta::open(finished(&[], ranges), LEN).is_err(), "{ranges:?}");
        }
        for position in (0..PREAMBLE_BYTES).chain(PREAMBLE_BYTES + 32..HEADER_BYTES) {
            let file = valid();
            file.write_all_at(&[0xff], position as u64).unwrap();
            assert!(Delta::open(file, LEN).is_err(), "byte {position}");
        }
    }
}
