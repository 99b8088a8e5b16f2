//! The difference between two manifests, found by walking both trees and skipping what they share.

use std::fmt;
use std::ops::Range;

use blake3::Hash;
use rayon::prelude::*;

use super::manifest::Manifest;
use super::node::{FANOUT, Node, ROOT_LEVEL, span};
use super::tree::Trees;
use super::{Pin, Store};
use crate::error::{Error, Result, check_range};
use crate::format::narrow;
use crate::pack::FrameRef;
use crate::reader::bytes_of_run;
use crate::sync::Recent;
use crate::{BLOCK_BYTES, BLOCK_SIZE, ManifestId, Meter};

/// For one read: every frame that a leaf can refer to.
const CACHED_FRAMES: usize = FANOUT;

/// The blocks in which a target differs from a base, within the target's length.
///
/// Ranges are of bytes, in order, and as long as they can be. Each is whole blocks, unless it ends the target.
pub struct Changes<'a> {
    trees: Trees<'a>,
    target: Pin,
    written: Vec<Range<u64>>,
    zeroed: Vec<Range<u64>>,
    /// Each leaf with written blocks, after the number of those in the leaves before it.
    leaves: Vec<(u64, WrittenLeaf)>,
    written_bytes: u64,
}

struct WrittenLeaf {
    hash: Hash,
    /// A bit for each written block.
    blocks: u64,
}

struct ChangedLeaf {
    first: u64,
    written: Option<WrittenLeaf>,
    zeroed: u64,
}

impl Store {
    /// Compares two manifests, at a cost that follows how much they differ. It reads no block.
    pub fn changes(&self, base: &Pin, target: &Pin, meter: &Meter) -> Result<Changes<'_>> {
        let trees = self.trees();
        let walk = Walk { trees: &trees, end: target.len().div_ceil(BLOCK_BYTES), meter };
        let changed = walk.compare(ROOT_LEVEL, 0, base.contents.root, target.contents.root)?;

        let (mut written, mut zeroed, mut leaves, mut blocks_before) =
            (Vec::new(), Vec::new(), Vec::new(), 0);
        for leaf in changed {
            add_blocks(&mut zeroed, leaf.first, leaf.zeroed, target.len());
            if let Some(WrittenLeaf { hash, blocks }) = leaf.written {
                add_blocks(&mut written, leaf.first, blocks, target.len());
                leaves.push((blocks_before, WrittenLeaf { hash, blocks }));
                blocks_before += u64::from(blocks.count_ones());
            }
        }
        let written_bytes = written.iter().map(|range| range.end - range.start).sum();
        Ok(Changes { trees, target: target.clone(), written, zeroed, leaves, written_bytes })
    }
}

impl ManifestId {
    /// The id of `len` zeros, which is the one manifest that can be named without its contents.
    pub fn of_zeros(len: u64) -> ManifestId {
        Manifest { len, root: None }.encode().0
    }
}

impl Changes<'_> {
    /// Where the target has data that the base does not have there.
    pub fn written(&self) -> &[Range<u64>] {
        &self.written
    }

    /// Where the target has zeros and the base has data.
    pub fn zeroed(&self) -> &[Range<u64>] {
        &self.zeroed
    }

    /// Fills `buf` from `position` in the target's [written](Self::written) ranges, laid end to end.
    pub fn read_at(&self, buf: &mut [u8], position: u64) -> Result<()> {
        check_range(position, buf.len() as u64, self.written_bytes)?;
        let end = position + buf.len() as u64;
        let frames = Recent::<FrameRef, Vec<u8>>::new(CACHED_FRAMES);
        let first = self.leaves.partition_point(|&(before, _)| before * BLOCK_BYTES <= position);
        let leaves = self.leaves[first.saturating_sub(1)..].iter();
        for (before, leaf) in leaves.take_while(|(before, _)| before * BLOCK_BYTES < end) {
            let runs = self.trees.leaf_runs(leaf.hash)?;
            for (block, start) in set_bits(leaf.blocks).zip((before * BLOCK_BYTES..end).step_by(BLOCK_SIZE)) {
                let (from, to) = (position.max(start), end.min(start + BLOCK_BYTES));
                if from >= to {
                    continue;
                }
                let run = runs.iter().find(|run| run.range().contains(&block));
                let run = *run.ok_or(Error::NotIndexed { object: "tree node", hash: leaf.hash })?;
                let frame = frames.get_or_load(run.frame, || self.trees.packs.read(run.frame))?;
                let bytes = bytes_of_run(&self.trees.packs, &frame, run)?;
                let within = (block - run.range().start) * BLOCK_BYTES + (from - start);
                buf[narrow(from - position)..narrow(to - position)]
                    .copy_from_slice(&bytes[narrow(within)..narrow(within + (to - from))]);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Changes<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Changes").field("target", &self.target).finish_non_exhaustive()
    }
}

struct Walk<'a, 'store> {
    trees: &'a Trees<'store>,
    /// The number of blocks in the target.
    end: u64,
    meter: &'a Meter,
}

impl Walk<'_, '_> {
    /// Compares the subtrees that start at block `first`.
    fn compare(
        &self,
        level: u8,
        first: u64,
        base: Option<Hash>,
        target: Option<Hash>,
    ) -> Result<Vec<ChangedLeaf>> {
        if base == target || first >= self.end {
            return Ok(Vec::new());
        }
        self.meter.advance(0)?;
        // On the heap, since the pool may nest many of these calls on one stack.
        let children = |hash: Option<Hash>| -> Result<Vec<_>> {
            Ok(hash.map_or(Ok(Node::empty(level)), |hash| self.trees.node(hash, level))?.children.to_vec())
        };
        let (old, new) = (children(base)?, children(target)?);
        let differing = (0..FANOUT).filter(|&at| old[at] != new[at]);
        if level > 0 {
            let below = Vec::from_iter(differing)
                .into_par_iter()
                .map(|at| self.compare(level - 1, first + at as u64 * span(level - 1), old[at], new[at]));
            return Ok(below.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect());
        }
        let (mut blocks, mut zeroed) = (0, 0);
        for at in differing.take_while(|&at| first + (at as u64) < self.end) {
            *if new[at].is_some() { &mut blocks } else { &mut zeroed } |= 1 << at;
        }
        let written = target.filter(|_| blocks != 0).map(|hash| WrittenLeaf { hash, blocks });
        Ok(vec![ChangedLeaf { first, written, zeroed }])
    }
}

/// Appends the `blocks` of the leaf that starts at block `first`, in a disk of `len` bytes.
fn add_blocks(ranges: &mut Vec<Range<u64>>, first: u64, blocks: u64, len: u64) {
    for start in set_bits(blocks).map(|block| (first + block) * BLOCK_BYTES) {
        let end = len.min(start + BLOCK_BYTES);
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push(start..end),
        }
    }
}

fn set_bits(mask: u64) -> impl Iterator<Item = u64> {
    (0..FANOUT as u64).filter(move |bit| mask >> bit & 1 == 1)
}
