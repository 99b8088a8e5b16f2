//! The writing side of a pull: new local packs, and then their entries in the index.

use std::collections::HashMap;

use blake3::Hash;

use super::frames::Named;
use crate::error::Result;
use crate::files::sync_dir;
use crate::pack::{EncodedFrame, FrameRef, PackId, PackWriter};
use crate::store::Store;
use crate::store::index::{Entries, NodeEntry, Place};
use crate::store::tree::{Trees, damage_marker};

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
        let (mut nodes, lazy_leaves) =
            (std::mem::take(&mut self.nodes), std::mem::take(&mut self.lazy_leaves));
        publish(self.store, self.node_pack.take())?;
        if nodes.is_empty() && lazy_leaves.is_empty() {
            return Ok(());
        }
        let (store, mut is_local) = (self.store, HashMap::new());
        let mut is_local = |pack: PackId| {
            *is_local.entry(pack).or_insert_with(|| {
                pack.path(&store.pack_dir).exists() && !damage_marker(&store.pack_dir, pack).exists()
            })
        };
        let (hashes, entries): (Vec<_>, Vec<_>) = lazy_leaves.into_iter().unzip();
        // An import may have stored one of these leaves meanwhile, and must not come to need the remote.
        store.index.insert_alone(|| {
            for ((&hash, entry), present) in hashes.iter().zip(entries).zip(store.index.nodes(&hashes)?) {
                let packs =
                    present.filter(|present| !present.hints.is_empty()).map(|present| present.packs());
                if !packs.is_some_and(|packs| packs.into_iter().all(&mut is_local)) {
                    nodes.insert(hash, entry);
                }
            }
            Ok(Entries { nodes, ..Entries::default() })
        })?;
        // This claims the packs of any such leaf.
        self.trees.entries(&hashes).map(drop)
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
