//! The `.bdiff` files of Cognition's blockdiff: two sizes, a table of ranges, padding, and plain data.

use std::ops::Range;

use rewarm_blockstore::{Changes, Pin};

use super::layout::{Layout, Piece, check_count};
use super::output::Output;
use super::{Parsed, pieces_of};
use crate::error::Result;
use crate::source::Source;
use crate::{field, narrow};

pub(super) const MAGIC: &[u8] = b"BDIFFv1\0";
const HEADER_BYTES: u64 = 32;
const RANGE_BYTES: u64 = 16;
const ALIGNMENT: u64 = 4096;

pub(super) fn write(changes: &Changes<'_>, base: &Pin, target: &Pin, output: &mut Output<'_>) -> Result<()> {
    // The format cannot say "zeros", so they are written out like any other data.
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let (mut data, mut data_len) = (Vec::new(), 0);
    for piece in pieces_of(changes) {
        data.push(Piece { bytes: data_len..data_len + piece.len(), data: piece.data });
        data_len += piece.len();
        match ranges.last_mut() {
            Some(last) if last.end == piece.bytes.start => last.end = piece.bytes.end,
            _ => ranges.push(piece.bytes),
        }
    }
    let sizes = [target.len(), base.len(), check_count(ranges.len() as u64)?];
    let table = ranges.iter().flat_map(|range| [range.start, range.end - range.start]);
    let mut header = MAGIC.to_vec();
    header.extend(sizes.into_iter().chain(table).flat_map(u64::to_le_bytes));
    header.resize(header.len().next_multiple_of(narrow(ALIGNMENT)), 0);
    output.write(&header)?;

    let data = Layout::new(data);
    let encode = |position, mut chunk: Vec<u8>| {
        data.read(&mut chunk, position, |buf, position| Ok(changes.read_at(buf, position)?))?;
        Ok(chunk)
    };
    output.write_chunks(data_len, encode, |_| {})
}

pub(crate) struct Header {
    pub base_len: u64,
    pub target_len: u64,
    ranges: u64,
}

impl Header {
    pub(crate) fn read(source: &Source) -> Result<Self> {
        let header = source.read_vec(0, HEADER_BYTES, "its header")?;
        let [target_len, base_len, ranges] = [8, 16, 24].map(|at| u64::from_le_bytes(field(&header, at)));
        source.require(HEADER_BYTES, ranges.saturating_mul(RANGE_BYTES), "its table of ranges")?;
        Ok(Self { base_len, target_len: source.check_disk_len(target_len)?, ranges: check_count(ranges)? })
    }

    /// There is no checksum, so all that can be checked is that the ranges fit the disk and fill the file.
    pub(crate) fn read_body<'a>(&self, source: &'a Source) -> Result<Parsed<'a>> {
        let table = source.read_vec(HEADER_BYTES, self.ranges * RANGE_BYTES, "its table of ranges")?;
        let mut position = (HEADER_BYTES + table.len() as u64).next_multiple_of(ALIGNMENT);
        source.require(0, position, "its header's padding")?;
        let mut pieces = Vec::new();
        for (index, range) in (0..).zip(table.chunks(narrow(RANGE_BYTES))) {
            let [start, len] = [0, 8].map(|at| u64::from_le_bytes(field(range, at)));
            if len > self.target_len.saturating_sub(start) {
                let at = HEADER_BYTES + index * RANGE_BYTES;
                return Err(source.damaged(at, "a range passes the end of the disk"));
            }
            source.require(position, len, "its data")?;
            pieces.push(Piece { bytes: start..start + len, data: Some(position) });
            position += len;
        }
        if position < source.len {
            return Err(source.damaged(position, "bytes follow the end of the diff"));
        }
        let read_data = Box::new(|buf: &mut [u8], position| source.read(buf, position, "its data"));
        Ok(Parsed { len: self.target_len, layout: Layout::new(pieces), read_data })
    }
}
