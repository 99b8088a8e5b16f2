//! The nodes of a manifest's Merkle tree.

use blake3::Hash;

use crate::format::Fields;

pub(super) const FANOUT: usize = 64;
/// Every tree has this height, whatever the disk's length, so growing a disk changes no node. Leaves are
/// at level 0.
pub(super) const ROOT_LEVEL: u8 = 5;
/// Keeps the names of nodes apart from the names of blocks, whose bytes a guest chooses.
const HASH_KEY: &[u8; 32] = b"rewarm manifest tree node, v1   ";

/// How many blocks a node at `level` spans.
pub(super) fn span(level: u8) -> u64 {
    (FANOUT as u64).pow(u32::from(level) + 1)
}

/// A leaf's children are blocks, and any other node's are nodes. `None` stands for zeros.
#[derive(Clone)]
pub(super) struct Node {
    pub level: u8,
    pub children: [Option<Hash>; FANOUT],
}

impl Node {
    pub(super) fn empty(level: u8) -> Self {
        Self { level, children: [None; FANOUT] }
    }

    /// The children that are not zeros, with their positions.
    pub(super) fn present(&self) -> impl Iterator<Item = (usize, Hash)> {
        self.children.iter().enumerate().filter_map(|(position, child)| Some((position, (*child)?)))
    }

    /// Returns `None` for a node of zeros, which is never stored.
    pub(super) fn encode(&self) -> Option<EncodedNode> {
        let mask = self.present().fold(0u64, |mask, (position, _)| mask | 1 << position);
        if mask == 0 {
            return None;
        }
        let mut bytes = vec![self.level];
        bytes.extend(mask.to_le_bytes());
        self.present().for_each(|(_, hash)| bytes.extend_from_slice(hash.as_bytes()));
        Some(EncodedNode { hash: blake3::keyed_hash(HASH_KEY, &bytes), bytes })
    }

    /// Returns `None` unless `bytes` are the node that is named `hash`, and it is at `level`.
    pub(super) fn decode(bytes: &[u8], hash: Hash, level: u8) -> Option<Self> {
        Self::parse(bytes).filter(|(found, node)| *found == hash && node.level == level).map(|(_, node)| node)
    }

    /// Any node, with its name.
    pub(super) fn parse(bytes: &[u8]) -> Option<(Hash, Self)> {
        let mut fields = Fields(bytes);
        let (level, mask) = (fields.u8()?, fields.u64()?);
        let mut node = Self::empty(level);
        for position in (0..FANOUT).filter(|position| mask >> position & 1 == 1) {
            node.children[position] = Some(Hash::from_bytes(fields.array()?));
        }
        fields.0.is_empty().then(|| (blake3::keyed_hash(HASH_KEY, bytes), node))
    }
}

pub(super) struct EncodedNode {
    pub hash: Hash,
    pub bytes: Vec<u8>,
}
