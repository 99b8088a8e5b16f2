//! Reading a manifest's tree, and resolving it to a block map.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use blake3::Hash;
use rayon::prelude::*;

use super::index::{Index, NodeEntry, Place, Places, runs_of};
use super::manifest::Manifest;
use super::node::{FANOUT, Node, ROOT_LEVEL, span};
use crate::error::{Context, Error, Result};
use crate::map::{MapWriter, Run};
use crate::pack::{PackId, Packs};
use crate::sync::lock;
use crate::{BLOCK_BYTES, ManifestId};

/// How many nodes of one level are read in parallel.
const BATCH_NODES: usize = 64;

/// A node and the first block that it spans.
type Subtree = (u64, Hash);

/// The file whose presence says that a pack has a damaged frame.
pub(super) fn damage_marker(pack_dir: &Path, pack: PackId) -> PathBuf {
    pack.path(pack_dir).with_extension("damaged")
}

/// Reads trees for the length of one operation.
pub(super) struct Trees<'a> {
    pub index: &'a Index,
    pub packs: Packs,
    pack_dir: &'a Path,
    sound_packs: Mutex<HashMap<PackId, bool>>,
}

impl<'a> Trees<'a> {
    pub(super) fn new(index: &'a Index, pack_dir: &'a Path) -> Self {
        Self { index, packs: Packs::new(pack_dir), pack_dir, sound_packs: Mutex::default() }
    }

    pub(super) fn node(&self, hash: Hash, level: u8) -> Result<Node> {
        let frame = self.index.node(hash)?.ok_or(Error::NotIndexed { object: "tree node", hash })?.frame;
        Node::decode(&self.packs.read(frame)?, hash, level)
            .ok_or_else(|| self.packs.damaged(frame, "the tree node does not match its name"))
    }

    /// Where the blocks of a leaf are, given its entry in the index.
    pub(super) fn leaf_runs(&self, hash: Hash, entry: Option<NodeEntry>) -> Result<Vec<Run>> {
        if let Some(NodeEntry { hints, .. }) = entry
            && self.can_follow(&hints)
        {
            return Ok(hints);
        }
        let (positions, hashes): (Vec<_>, Vec<_>) = self.node(hash, 0)?.present().unzip();
        let found: Vec<Option<Place>> = self.index.blocks(&hashes)?;
        let mut places: Places = [None; FANOUT];
        for ((position, hash), place) in positions.into_iter().zip(hashes).zip(found) {
            places[position] = Some(place.ok_or(Error::NotIndexed { object: "block", hash })?);
        }
        Ok(runs_of(&places))
    }

    /// A place in a pack never changes its meaning, so hints hold while their packs are there and sound.
    /// Otherwise the blocks may have a newer copy.
    fn can_follow(&self, hints: &[Run]) -> bool {
        let mut sound_packs = lock(&self.sound_packs);
        !hints.is_empty()
            && hints.iter().all(|run| {
                *sound_packs.entry(run.frame.pack).or_insert_with_key(|&pack| {
                    pack.path(self.pack_dir).exists() && !damage_marker(self.pack_dir, pack).exists()
                })
            })
    }

    pub(super) fn write_map(
        &self,
        id: ManifestId,
        manifest: &Manifest,
        file: &File,
        path: &Path,
    ) -> Result<()> {
        let mut writer = MapWriter::new(file, id).context("write", path)?;
        let root = Vec::from_iter(manifest.root.map(|hash| (0, hash)));
        let blocks = manifest.len.div_ceil(BLOCK_BYTES);
        self.for_each_run(&root, ROOT_LEVEL, blocks, &mut |run| writer.push(run).context("write", path))?;
        writer.finish(manifest.len).context("write", path)
    }

    /// Visits in order the runs under `subtrees`, which are at `level`, up to block `end`.
    fn for_each_run(
        &self,
        subtrees: &[Subtree],
        level: u8,
        end: u64,
        visit: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        for batch in subtrees.chunks(BATCH_NODES) {
            let children = batch.par_iter().map(|&(first, hash)| -> Result<Vec<Subtree>> {
                let node = self.node(hash, level)?;
                let children = node.present().map(|(at, child)| (first + at as u64 * span(level - 1), child));
                Ok(children.filter(|&(first, _)| first < end).collect())
            });
            if level > 1 {
                self.for_each_run(&children.collect::<Result<Vec<_>>>()?.concat(), level - 1, end, visit)?;
            } else {
                let runs =
                    children.map(|leaves| self.runs_of_leaves(&leaves?)).collect::<Result<Vec<_>>>()?;
                runs.into_iter().flatten().try_for_each(&mut *visit)?;
            }
        }
        Ok(())
    }

    fn runs_of_leaves(&self, leaves: &[Subtree]) -> Result<Vec<Run>> {
        let hashes: Vec<_> = leaves.iter().map(|&(_, hash)| hash).collect();
        let mut runs = Vec::new();
        for (&(first, hash), entry) in leaves.iter().zip(self.index.nodes(&hashes)?) {
            let first: u32 = crate::format::narrow(first);
            let within_leaf = self.leaf_runs(hash, entry)?.into_iter();
            runs.extend(within_leaf.map(|run| Run { first_block: first + run.first_block, ..run }));
        }
        Ok(runs)
    }
}
