//! What both kinds of diff come down to: pieces of a disk, each either zeros or a part of the diff's data.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::narrow;

/// Bounds the memory that applying a diff takes.
const MAX_RANGES: u64 = 1 << 23;

pub(super) fn check_count(count: u64) -> Result<u64> {
    match count {
        ..=MAX_RANGES => Ok(count),
        _ => Err(Error::TooManyRanges { count, limit: MAX_RANGES }),
    }
}

#[derive(Clone)]
pub(crate) struct Piece {
    pub bytes: Range<u64>,
    /// Where its bytes start in the data. `None` stands for zeros.
    pub data: Option<u64>,
}

impl Piece {
    pub(super) fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// What lies in `bytes` of this piece, which must reach them.
    fn within(&self, bytes: Range<u64>) -> Self {
        let bytes = bytes.start.max(self.bytes.start)..bytes.end.min(self.bytes.end);
        Self { data: self.data.map(|data| data + (bytes.start - self.bytes.start)), bytes }
    }
}

/// Pieces in order, none of them empty, that do not overlap.
pub(crate) struct Layout(Vec<Piece>);

impl Layout {
    /// Where `pieces` overlap, the later one wins.
    pub(super) fn new(mut pieces: Vec<Piece>) -> Self {
        pieces.retain(|piece| !piece.bytes.is_empty());
        if pieces.is_sorted_by(|left, right| left.bytes.end <= right.bytes.start) {
            return Self(pieces);
        }
        let mut by_start = BTreeMap::<u64, Piece>::new();
        for piece in pieces {
            let Range { start, end } = piece.bytes;
            while let Some((_, under)) = by_start.range(..end).next_back()
                && under.bytes.end > start
            {
                let under = under.clone();
                by_start.remove(&under.bytes.start);
                if under.bytes.start < start {
                    by_start.insert(under.bytes.start, under.within(0..start));
                }
                if under.bytes.end > end {
                    by_start.insert(end, under.within(end..u64::MAX));
                }
            }
            by_start.insert(start, piece);
        }
        Self(by_start.into_values().collect())
    }

    pub(crate) fn pieces(&self) -> &[Piece] {
        &self.0
    }

    /// The parts of `bytes` that no piece covers.
    pub(super) fn gaps(&self, bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let starts = [bytes.start].into_iter().chain(self.within(bytes.clone()).map(|piece| piece.bytes.end));
        let ends = self.within(bytes.clone()).map(|piece| piece.bytes.start).chain([bytes.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty())
    }

    /// Fills `buf` from `offset`, with zeros in the gaps.
    pub(super) fn read(
        &self,
        buf: &mut [u8],
        offset: u64,
        read_data: impl Fn(&mut [u8], u64) -> Result<()>,
    ) -> Result<()> {
        buf.fill(0);
        self.within(offset..offset + buf.len() as u64).try_for_each(|Piece { bytes, data }| {
            let part = &mut buf[narrow(bytes.start - offset)..narrow(bytes.end - offset)];
            data.map_or(Ok(()), |position| read_data(part, position))
        })
    }

    fn within(&self, bytes: Range<u64>) -> impl Iterator<Item = Piece> {
        let Range { start, end } = bytes;
        self.0[self.0.partition_point(|piece| piece.bytes.end <= start)..]
            .iter()
            .take_while(move |piece| piece.bytes.start < end)
            .map(move |piece| piece.within(start..end))
    }
}
