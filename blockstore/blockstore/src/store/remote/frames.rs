//! Checking frames against the names of their contents, and moving the wanted parts into new frames.

use blake3::Hash;
use rayon::prelude::*;

use super::listing::Holds;
use crate::BLOCK_SIZE;
use crate::pack::{Effort, EncodedFrame, FRAME_BLOCKS, FrameRef, decode_foreign};
use crate::store::node::Node;

/// What is wanted of one frame.
pub(super) struct Piece {
    pub at: FrameRef,
    /// Positions in the frame, ascending, with the names of what is there.
    pub wanted: Vec<(u8, Hash)>,
}

/// A frame for a new pack, with the names of what it holds.
pub(super) type Named = (EncodedFrame, Vec<Hash>);

/// The verified contents of a piece.
pub(super) enum Opened {
    /// All of the frame is wanted, so it moves as it is.
    Whole(Named),
    Blocks(Vec<u8>, Vec<Hash>),
    Node(Hash, Vec<u8>),
}

impl Piece {
    /// Returns the frame's decoded contents, or what is wrong with it.
    pub(super) fn verify(&self, stored: &[u8], holds: Holds) -> Result<Vec<u8>, &'static str> {
        let (blocks, contents) = decode_foreign(stored, self.at)?;
        let matches = |&(slot, hash): &(u8, Hash)| match holds {
            Holds::Blocks => slot < blocks && blake3::hash(block(&contents, slot)) == hash,
            Holds::Nodes => {
                blocks == 0
                    && contents.first().and_then(|&level| Node::decode(&contents, hash, level)).is_some()
            }
        };
        if self.wanted.iter().all(matches) {
            Ok(contents)
        } else {
            Err("the frame does not match its hashes")
        }
    }

    pub(super) fn open(&self, stored: &[u8], holds: Holds) -> Result<Opened, &'static str> {
        let contents = self.verify(stored, holds)?;
        let hashes: Vec<_> = self.wanted.iter().map(|&(_, hash)| hash).collect();
        if holds == Holds::Nodes {
            return Ok(Opened::Node(hashes[0], contents));
        }
        if hashes.len() * BLOCK_SIZE == contents.len() {
            return Ok(Opened::Whole((EncodedFrame::of_stored(stored.to_vec()), hashes)));
        }
        let blocks: Vec<_> = self.wanted.iter().map(|&(slot, _)| block(&contents, slot)).collect();
        Ok(Opened::Blocks(blocks.concat(), hashes))
    }
}

fn block(contents: &[u8], slot: u8) -> &[u8] {
    &contents[usize::from(slot) * BLOCK_SIZE..][..BLOCK_SIZE]
}

/// Gathers the blocks that are taken out of frames into full frames.
#[derive(Default)]
pub(super) struct Regrouper {
    bytes: Vec<u8>,
    hashes: Vec<Hash>,
}

impl Regrouper {
    /// Returns the frames that are complete.
    pub(super) fn add(&mut self, opened: Vec<Opened>) -> Vec<Named> {
        let mut frames = Vec::new();
        for piece in opened {
            match piece {
                Opened::Whole(frame) => frames.push(frame),
                Opened::Node(hash, bytes) => frames.push((EncodedFrame::of_node(&bytes), vec![hash])),
                Opened::Blocks(bytes, hashes) => {
                    self.bytes.extend(bytes);
                    self.hashes.extend(hashes);
                }
            }
        }
        frames.extend(self.encode(self.hashes.len() / FRAME_BLOCKS * FRAME_BLOCKS));
        frames
    }

    pub(super) fn finish(&mut self) -> Vec<Named> {
        self.encode(self.hashes.len())
    }

    fn encode(&mut self, blocks: usize) -> Vec<Named> {
        let frames = (self.bytes[..blocks * BLOCK_SIZE].par_chunks(FRAME_BLOCKS * BLOCK_SIZE))
            .zip(self.hashes[..blocks].par_chunks(FRAME_BLOCKS))
            .map(|(bytes, hashes)| (EncodedFrame::of_blocks(bytes, Effort::Quick), hashes.to_vec()))
            .collect();
        self.bytes.drain(..blocks * BLOCK_SIZE);
        self.hashes.drain(..blocks);
        frames
    }
}
