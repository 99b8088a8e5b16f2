//! The parallel step of an ingest: reading one leaf's blocks, hashing them and looking them up.

use blake3::Hash;

use super::buffers::Buffers;
use super::lookup::Lookup;
use super::source::Source;
use crate::error::Result;
use crate::format::narrow;
use crate::store::index::{Places, places_of};
use crate::store::node::{EncodedNode, FANOUT, Node, span};
use crate::{BLOCK_BYTES, BLOCK_SIZE, Meter};

static ZERO_BLOCK: [u8; BLOCK_SIZE] = [0; BLOCK_SIZE];

pub(super) enum Leaf {
    Zeros,
    Stored(Hash),
    New(Box<NewLeaf>),
}

pub(super) struct NewLeaf {
    pub node: EncodedNode,
    /// The places of the blocks that are stored already.
    pub places: Places,
    /// The other blocks.
    pub missing: Vec<ReadBlock>,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) struct ReadBlock {
    pub position: usize,
    pub hash: Hash,
    /// Where it starts among the bytes that were read.
    start: usize,
}

impl NewLeaf {
    pub(super) fn bytes_of(&self, block: &ReadBlock) -> &[u8] {
        &self.bytes[block.start..][..BLOCK_SIZE]
    }
}

/// What a leaf is made from.
pub(super) enum Input<'a> {
    /// The source's blocks, over the leaf that the base has there.
    Patched { source: &'a Source<'a>, base: Option<Hash> },
    /// All of its blocks, up to the end of a stream.
    Bytes(Vec<u8>),
}

/// Works out the leaf that starts at block `first`.
pub(super) fn examine(
    input: Input<'_>,
    lookup: &Lookup<'_>,
    buffers: &Buffers,
    first: u64,
    meter: &Meter,
) -> Result<Leaf> {
    let (mut node, mut places) = match input {
        Input::Patched { source, base: Some(base) } => surviving(source, lookup, first, base)?,
        _ => (Node::empty(0), [None; FANOUT]),
    };
    let (bytes, blocks) = match input {
        Input::Patched { source, .. } => read(source, buffers, first)?,
        Input::Bytes(bytes) => {
            let blocks = hash_blocks(&bytes, 0..);
            (bytes, blocks)
        }
    };
    meter.advance(bytes.len() as u64)?;
    for block in &blocks {
        node.children[block.position] = Some(block.hash);
    }
    let Some(node) = node.encode() else {
        buffers.give_back(bytes);
        return Ok(Leaf::Zeros);
    };
    // Most of a disk that was seen before ends here, with one lookup for 64 blocks.
    if lookup.has_node(node.hash, 0)? {
        buffers.give_back(bytes);
        return Ok(Leaf::Stored(node.hash));
    }

    let hashes: Vec<_> = blocks.iter().map(|block| block.hash).collect();
    let mut missing = Vec::new();
    for (block, place) in blocks.into_iter().zip(lookup.blocks(&hashes)?) {
        places[block.position] = place;
        if place.is_none() {
            missing.push(block);
        }
    }
    Ok(Leaf::New(Box::new(NewLeaf { node, places, missing, bytes })))
}

/// The blocks of the base's leaf that the source does not replace, and their places.
fn surviving(source: &Source<'_>, lookup: &Lookup<'_>, first: u64, base: Hash) -> Result<(Node, Places)> {
    let mut node = lookup.trees.node(base, 0)?;
    let mut places = places_of(&lookup.trees.leaf_runs(base)?);
    for block in source.patch.replaced.within(first..first + span(0)).flatten() {
        let position: usize = narrow(block - first);
        node.children[position] = None;
        places[position] = None;
    }
    Ok((node, places))
}

/// Reads the blocks that the source writes in a leaf.
fn read(source: &Source<'_>, buffers: &Buffers, first: u64) -> Result<(Vec<u8>, Vec<ReadBlock>)> {
    let extents = || source.patch.written.within(first..first + span(0));
    let total = extents().flatten().count() * BLOCK_SIZE;
    let mut bytes = buffers.take(total);
    bytes.resize(total, 0);
    let mut start = 0;
    for extent in extents() {
        let len = narrow((extent.end - extent.start) * BLOCK_BYTES);
        source.read(&mut bytes[start..][..len], extent.start * BLOCK_BYTES)?;
        start += len;
    }
    let blocks = hash_blocks(&bytes, extents().flatten().map(|number| narrow(number - first)));
    Ok((bytes, blocks))
}

/// Hashes the blocks that are not zeros, given the position of each in its leaf.
fn hash_blocks(bytes: &[u8], positions: impl Iterator<Item = usize>) -> Vec<ReadBlock> {
    let blocks = bytes.chunks(BLOCK_SIZE).enumerate().zip(positions);
    blocks
        .filter(|&((_, block), _)| block != ZERO_BLOCK)
        .map(|((index, block), position)| ReadBlock {
            position,
            hash: blake3::hash(block),
            start: index * BLOCK_SIZE,
        })
        .collect()
}
