//! Sets of block numbers.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::format::narrow;

/// A set of blocks, kept as ranges that neither touch nor overlap. A disk has at most 2^32 blocks, so a
/// range is stored as its first and last block, in 32 bits each.
#[derive(Default)]
pub(crate) struct BlockSet(BTreeMap<u32, u32>);

impl BlockSet {
    pub(crate) fn insert(&mut self, blocks: Range<u64>) {
        if blocks.is_empty() {
            return;
        }
        let (mut first, mut last): (u32, u32) = (narrow(blocks.start), narrow(blocks.end - 1));
        while let Some((&other_first, &other_last)) = self.0.range(..=last.saturating_add(1)).next_back()
            && other_last.saturating_add(1) >= first
        {
            self.0.remove(&other_first);
            first = first.min(other_first);
            last = last.max(other_last);
        }
        self.0.insert(first, last);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(&first, &last)| first.into()..u64::from(last) + 1)
    }

    /// The parts of the set that lie in `blocks`, in order.
    pub(crate) fn within(&self, blocks: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = blocks;
        let from = u32::try_from(start).unwrap_or(u32::MAX);
        let from = self.0.range(..=from).next_back().map_or(from, |(&first, _)| first);
        self.0
            .range(from..)
            .take_while(move |&(&first, _)| u64::from(first) < end)
            .map(move |(&first, &last)| start.max(first.into())..end.min(u64::from(last) + 1))
            .filter(|part| !part.is_empty())
    }

    pub(crate) fn covers(&self, blocks: Range<u64>) -> bool {
        self.within(blocks.clone()).next() == Some(blocks)
    }
}
