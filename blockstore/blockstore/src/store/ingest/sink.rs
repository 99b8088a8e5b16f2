//! The ordered step of an ingest: appending new blocks and nodes to packs, and making them durable.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};

use blake3::Hash;
use rayon::prelude::*;

use super::leaf::NewLeaf;
use super::lookup::Lookup;
use super::{BATCH_BYTES, BATCH_LEAVES};
use crate::error::{Context, Result};
use crate::files::sync_dir;
use crate::map::Run;
use crate::pack::{Effort, EncodedFrame, FRAME_BLOCKS, MAX_PACK_BYTES, PackWriter};
use crate::store::Store;
use crate::store::index::{Entries, NodeEntry, Place, runs_of};
use crate::store::node::{EncodedNode, FANOUT};

/// Packs end between batches, so one ends when another batch, with its frame headers, might not fit.
const FULL_PACK_BYTES: usize = MAX_PACK_BYTES - BATCH_BYTES - (BATCH_LEAVES << 10);
/// Bounds the entries held in memory when blocks compress well.
const MAX_PENDING_BLOCKS: usize = 100_000;
/// A node's entry takes about as much memory as this many blocks' entries.
const NODE_WEIGHT: usize = 4;
/// The next batch is looked up while this one is written, so it may have missed both the checkpoint that is
/// running and the one before it.
const REMEMBERED_CHECKPOINTS: usize = 2;
/// An ingest compresses this many blocks thoroughly, and more for each that it finds stored already. So
/// changes, which pile up, are stored small, and a disk that is all new is stored quickly.
const THOROUGH_BLOCKS: usize = 4096;
/// More than one, since a disk's changes often come before most of what it has kept.
const THOROUGH_BLOCKS_PER_STORED: usize = 8;

/// A batch's new blocks, compressed, with the names of the blocks in each frame.
pub(super) type Frames = Vec<(EncodedFrame, Vec<Hash>)>;

pub(super) struct Sink<'scope, 'env> {
    store: &'env Store,
    lookup: &'env Lookup<'env>,
    scope: &'scope Scope<'scope, 'env>,
    /// Nodes have packs of their own, so that reading a tree reads no data, and damage to data spares it.
    block_pack: Option<PackWriter>,
    node_pack: Option<PackWriter>,
    pending: Entries,
    checkpointed: VecDeque<Arc<Entries>>,
    checkpoint: Option<ScopedJoinHandle<'scope, Result<()>>>,
    added_bytes: u64,
    /// How many more may be compressed thoroughly.
    thorough_blocks: usize,
}

impl<'scope, 'env> Sink<'scope, 'env> {
    pub(super) fn new(
        store: &'env Store,
        lookup: &'env Lookup<'env>,
        scope: &'scope Scope<'scope, 'env>,
    ) -> Self {
        Self {
            store,
            lookup,
            scope,
            block_pack: None,
            node_pack: None,
            pending: Entries::default(),
            checkpointed: VecDeque::new(),
            checkpoint: None,
            added_bytes: 0,
            thorough_blocks: THOROUGH_BLOCKS,
        }
    }

    /// Compresses, on every core and in address order, the first copy of each block that `leaves` miss.
    /// `stored_leaves` more were found to need nothing.
    pub(super) fn compress(&mut self, leaves: &[&NewLeaf], stored_leaves: usize) -> Frames {
        let missing = leaves
            .iter()
            .flat_map(|leaf| leaf.missing.iter().map(|block| (block.hash, leaf.bytes_of(block))));
        let mut seen = HashSet::with_capacity(leaves.len() * FANOUT);
        let blocks: Vec<_> =
            missing.filter(|&(hash, _)| self.written_block(hash).is_none() && seen.insert(hash)).collect();

        self.thorough_blocks += stored_leaves * FANOUT * THOROUGH_BLOCKS_PER_STORED;
        let left = self.thorough_blocks.checked_sub(blocks.len());
        self.thorough_blocks = left.unwrap_or(self.thorough_blocks);
        let effort = if left.is_some() { Effort::Thorough } else { Effort::Quick };
        let encode = |bytes: &mut Vec<u8>, blocks: &[(Hash, &[u8])]| {
            bytes.clear();
            blocks.iter().for_each(|(_, block)| bytes.extend_from_slice(block));
            (EncodedFrame::of_blocks(bytes, effort), blocks.iter().map(|&(hash, _)| hash).collect())
        };
        blocks.par_chunks(FRAME_BLOCKS).map_init(Vec::new, encode).collect()
    }

    /// Stores a batch of leaves, and the frames that were compressed for them.
    pub(super) fn add_leaves(&mut self, leaves: &[&NewLeaf], frames: Frames) -> Result<()> {
        for (frame, hashes) in frames {
            let frame = started(&mut self.block_pack, self.store, self.lookup)?.append(frame)?;
            self.pending
                .blocks
                .extend(hashes.into_iter().zip(0..).map(|(hash, slot)| (hash, Place { frame, slot })));
        }
        for leaf in leaves {
            if !self.has_written_node(leaf.node.hash) {
                let mut places = leaf.places;
                for block in &leaf.missing {
                    places[block.position] = self.written_block(block.hash);
                }
                self.write_node(&leaf.node, runs_of(&places))?;
            }
        }
        Ok(())
    }

    /// Stores a node above the leaves.
    pub(super) fn add_branch(&mut self, node: &EncodedNode, level: u8) -> Result<()> {
        if self.has_written_node(node.hash) || self.lookup.has_node(node.hash, level)? {
            return Ok(());
        }
        self.write_node(node, Vec::new())
    }

    /// Starts making the packs durable if one is full. That goes on beside the next batches.
    pub(super) fn end_batch(&mut self) -> Result<()> {
        let is_full = [&self.block_pack, &self.node_pack]
            .into_iter()
            .flatten()
            .any(|pack| pack.len() > FULL_PACK_BYTES);
        if !is_full && self.pending.blocks.len() + NODE_WEIGHT * self.pending.nodes.len() < MAX_PENDING_BLOCKS
        {
            return Ok(());
        }
        self.wait_for_checkpoint()?;
        let (store, packs, entries) =
            (self.store, self.take_packs(), Arc::new(std::mem::take(&mut self.pending)));
        self.checkpointed.truncate(REMEMBERED_CHECKPOINTS - 1);
        self.checkpointed.push_front(Arc::clone(&entries));
        let thread = std::thread::Builder::new().name("checkpoint".into());
        let checkpoint = thread.spawn_scoped(self.scope, move || make_durable(store, packs, &entries));
        self.checkpoint = Some(checkpoint.context("start a thread to sync", &store.pack_dir)?);
        Ok(())
    }

    /// Makes everything durable, and returns how many bytes were added to packs.
    pub(super) fn finish(mut self) -> Result<u64> {
        self.wait_for_checkpoint()?;
        make_durable(self.store, self.take_packs(), &self.pending)?;
        Ok(self.added_bytes)
    }

    fn write_node(&mut self, node: &EncodedNode, hints: Vec<Run>) -> Result<()> {
        let frame = started(&mut self.node_pack, self.store, self.lookup)?
            .append(EncodedFrame::of_node(&node.bytes))?;
        self.pending.nodes.insert(node.hash, NodeEntry { frame, hints });
        Ok(())
    }

    fn written(&self) -> impl Iterator<Item = &Entries> {
        std::iter::once(&self.pending).chain(self.checkpointed.iter().map(Arc::as_ref))
    }

    fn written_block(&self, hash: Hash) -> Option<Place> {
        self.written().find_map(|entries| entries.blocks.get(&hash).copied())
    }

    fn has_written_node(&self, hash: Hash) -> bool {
        self.written().any(|entries| entries.nodes.contains_key(&hash))
    }

    fn take_packs(&mut self) -> Vec<PackWriter> {
        let packs: Vec<_> = [self.block_pack.take(), self.node_pack.take()].into_iter().flatten().collect();
        self.added_bytes += packs.iter().map(|pack| pack.len() as u64).sum::<u64>();
        packs
    }

    fn wait_for_checkpoint(&mut self) -> Result<()> {
        let Some(checkpoint) = self.checkpoint.take() else { return Ok(()) };
        checkpoint.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn started<'a>(
    pack: &'a mut Option<PackWriter>,
    store: &Store,
    lookup: &Lookup<'_>,
) -> Result<&'a mut PackWriter> {
    match pack {
        Some(pack) => Ok(pack),
        None => {
            let pack = pack.insert(PackWriter::create(&store.temp_dir)?);
            lookup.trees.claim(pack.id());
            Ok(pack)
        }
    }
}

/// Packs come first: the index must never name a place that a crash could take away.
fn make_durable(store: &Store, packs: Vec<PackWriter>, entries: &Entries) -> Result<()> {
    if packs.is_empty() {
        return Ok(());
    }
    packs.into_iter().try_for_each(|pack| pack.publish(&store.pack_dir))?;
    sync_dir(&store.pack_dir)?;
    store.index.insert(entries)
}
