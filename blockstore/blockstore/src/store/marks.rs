//! Which frames, and which blocks in them, some manifests lead to.

use std::collections::{BTreeMap, HashMap};

use blake3::Hash;

use super::manifest::Manifest;
use super::node::ROOT_LEVEL;
use super::tree::Trees;
use crate::error::{Error, Result};
use crate::pack::{FrameRef, PackId};
use crate::{Meter, map::Run};

/// A bit for each block of a frame, lowest first. A node's frame has none.
pub(super) type Slots = u16;

/// Takes about 20 bytes a frame, which is 320 MiB for each TiB of distinct data.
#[derive(Default)]
pub(super) struct Marks(HashMap<PackId, BTreeMap<u32, (u32, Slots)>>);

impl Marks {
    /// Costs one lookup for each 64 blocks, apart from the subtrees that are marked already.
    pub(super) fn add_manifest(
        &mut self,
        trees: &Trees<'_>,
        manifest: &Manifest,
        meter: &Meter,
    ) -> Result<()> {
        self.add_nodes(trees, manifest.root.as_slice(), ROOT_LEVEL, meter)
    }

    fn add_nodes(&mut self, trees: &Trees<'_>, hashes: &[Hash], level: u8, meter: &Meter) -> Result<()> {
        meter.advance(0)?;
        for (&hash, entry) in hashes.iter().zip(trees.entries(hashes)?) {
            let entry = entry.ok_or(Error::NotIndexed { object: "tree node", hash })?;
            let frame = entry.frame;
            if self.get(frame).is_some() {
                continue;
            }
            if level == 0 {
                trees.follow(hash, entry)?.into_iter().for_each(|run| self.add(run.frame, slots_of(run)));
            } else {
                let children: Vec<_> =
                    trees.node_at(frame, hash, level)?.present().map(|(_, child)| child).collect();
                self.add_nodes(trees, &children, level - 1, meter)?;
            }
            self.add(frame, 0);
        }
        Ok(())
    }

    pub(super) fn add(&mut self, frame: FrameRef, slots: Slots) {
        self.0.entry(frame.pack).or_default().entry(frame.offset).or_insert((frame.len, 0)).1 |= slots;
    }

    pub(super) fn get(&self, frame: FrameRef) -> Option<Slots> {
        Some(self.0.get(&frame.pack)?.get(&frame.offset)?.1)
    }

    /// The marked frames of a pack, in order.
    pub(super) fn within(&self, pack: PackId) -> impl Iterator<Item = (FrameRef, Slots)> {
        let frames = self.0.get(&pack).into_iter().flatten();
        frames.map(move |(&offset, &(len, slots))| (FrameRef { pack, offset, len }, slots))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (FrameRef, Slots)> {
        self.0.keys().flat_map(|&pack| self.within(pack))
    }
}

fn slots_of(run: Run) -> Slots {
    (run.slot..run.slot + run.blocks).fold(0, |slots, slot| slots | 1 << slot)
}
