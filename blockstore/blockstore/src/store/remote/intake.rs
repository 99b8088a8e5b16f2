//! The writing side of a pull: new local packs, and then their entries in the index.

use std::collections::{HashMap, HashSet};

use blake3::Hash;

use super::frames::Named;
use crate::error::Result;
use crate::files::sync_dir;
use crate::pack::{EncodedFrame, FrameRef, PackId, PackWriter};
use crate::store::Store;
use crate::store::index::{Entries, NodeEntry, Place};
use crate::store::tree::{PackState, Trees, damage_marker};

const FULL_PACK_BYTES: usize = 48 << 20;
/// Bounds the entries held in memory when blocks compress well.
const MAX_PENDING_BLOCKS: usize = 100_000;

pub(super) struct Intake<'a> {
    store: &'a Store,
    trees: &'a Trees<'a>,
    block_pack: Option<PackWriter>,
    node_pack: Option<PackWriter>,
    blocks: HashMap<Hash, Place>,
    pub nodes: HashMap<Hash, NodeEntry>,
    /// Leaves with hints into remote packs.
    pub lazy_leaves: HashMap<Hash, NodeEntry>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(store: &'a Store, trees: &'a Trees<'a>) -> Self {
        let (blocks, nodes, lazy_leaves) = Default::default();
        Self { store, trees, block_pack: None, node_pack: None, blocks, nodes, lazy_leaves }
    }

    /// Writes frames of blocks, and tells `placed` where each block went.
    pub(super) fn add_blocks(
        &mut self,
        frames: Vec<Named>,
        mut placed: impl FnMut(Hash, Place),
    ) -> Result<()> {
        for (frame, hashes) in frames {
            let pack = started(&mut self.block_pack, self.store, self.trees)?;
            let frame = pack.append(frame)?;
            for (hash, slot) in hashes.into_iter().zip(0..) {
                self.blocks.insert(hash, Place { frame, slot });
                placed(hash, Place { frame, slot });
            }
            if pack.len() >= FULL_PACK_BYTES || self.blocks.len() >= MAX_PENDING_BLOCKS {
                self.save_blocks()?;
            }
        }
        Ok(())
    }

    /// Writes a node. The caller adds its entry, once the blocks that it hints at are saved.
    pub(super) fn add_node(&mut self, node: &[u8]) -> Result<FrameRef> {
        if self.node_pack.as_ref().is_some_and(|pack| pack.len() >= FULL_PACK_BYTES) {
            publish(self.store, self.node_pack.take())?;
        }
        started(&mut self.node_pack, self.store, self.trees)?.append(EncodedFrame::of_node(node))
    }

    /// The pack comes first: the index must never name a place that a crash could take away.
    pub(super) fn save_blocks(&mut self) -> Result<()> {
        let entries = Entries { blocks: std::mem::take(&mut self.blocks), ..Entries::default() };
        publish(self.store, self.block_pack.take())?;
        if entries.blocks.is_empty() { Ok(()) } else { self.store.index.insert(&entries) }
    }

    pub(super) fn save_nodes(&mut self) -> Result<()> {
        publish(self.store, self.node_pack.take())?;
        let mut collected = HashSet::new();
        while !self.nodes.is_empty() || !self.lazy_leaves.is_empty() {
            self.insert_nodes(&collected)?;
            // The leaves that remain have local copies, which count only once they are claimed. A claim cannot
            // be made during a write, since a collection takes the two locks in the other order.
            let hashes: Vec<_> = self.lazy_leaves.keys().copied().collect();
            for (hash, local) in hashes.iter().zip(self.trees.entries(&hashes)?) {
                let Some(local) = local else { continue };
                let mut gone = local.packs();
                gone.retain(|&pack| self.trees.state(pack) == PackState::Gone);
                if gone.is_empty() {
                    self.lazy_leaves.remove(hash);
                }
                collected.extend(gone);
            }
        }
        Ok(())
    }

    /// Leaves out the lazy leaves that an import has stored meanwhile, since it must not come to need the remote.
    fn insert_nodes(&mut self, collected: &HashSet<PackId>) -> Result<()> {
        let (store, mut is_local) = (self.store, HashMap::new());
        let mut is_local = |pack: PackId| {
            *is_local.entry(pack).or_insert_with(|| {
                let dir = &store.pack_dir;
                !collected.contains(&pack) && pack.path(dir).exists() && !damage_marker(dir, pack).exists()
            })
        };
        let hashes: Vec<_> = self.lazy_leaves.keys().copied().collect();
        store.index.insert_alone(|| {
            let mut nodes = std::mem::take(&mut self.nodes);
            for (hash, present) in hashes.iter().zip(store.index.nodes(&hashes)?) {
                let packs =
                    present.filter(|present| !present.hints.is_empty()).map(|present| present.packs());
                if !packs.is_some_and(|packs| packs.into_iter().all(&mut is_local)) {
                    nodes.extend(self.lazy_leaves.remove_entry(hash));
                }
            }
            Ok(Entries { nodes, ..Entries::default() })
        })
    }
}

fn started<'p>(
    pack: &'p mut Option<PackWriter>,
    store: &Store,
    trees: &Trees<'_>,
) -> Result<&'p mut PackWriter> {
    match pack {
        Some(pack) => Ok(pack),
        None => {
            let pack = pack.insert(PackWriter::create(&store.temp_dir)?);
            trees.claim(pack.id());
            Ok(pack)
        }
    }
}

fn publish(store: &Store, pack: Option<PackWriter>) -> Result<()> {
    pack.map_or(Ok(()), |pack| pack.publish(&store.pack_dir).and_then(|()| sync_dir(&store.pack_dir)))
}
