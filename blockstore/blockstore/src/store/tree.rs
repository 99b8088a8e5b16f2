//! Reading a manifest's tree, and finding its blocks.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use blake3::Hash;
use rayon::prelude::*;

use super::index::{Index, NodeEntry, Place, Places, places_of, runs_of};
use super::ledger::Claims;
use super::manifest::Manifest;
use super::node::{Node, ROOT_LEVEL, span};
use crate::BLOCK_BYTES;
use crate::error::{Error, Result};
use crate::format::narrow;
use crate::map::Run;
use crate::pack::{FrameRef, PackId, Packs};
use crate::sync::lock;

/// How many nodes of one level are read in parallel.
const BATCH_NODES: usize = 64;

/// A node and the first block that it spans.
type Subtree = (u64, Hash);

/// The file whose presence says that a pack has a damaged frame.
pub(super) fn damage_marker(pack_dir: &Path, pack: PackId) -> PathBuf {
    pack.path(pack_dir).with_extension("damaged")
}

/// The file that stands for a pack at a remote.
pub(super) fn remote_note(pack_dir: &Path, pack: PackId) -> PathBuf {
    pack.path(pack_dir).with_extension("remote")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PackState {
    Sound,
    /// Some of its frames are bad, and their blocks may have newer copies.
    Damaged,
    /// It is read from a remote, on demand.
    Remote,
    /// Collected, or lost.
    Gone,
}

/// Reads trees for the length of one operation. No pack that it leads to is collected while it lives.
pub(super) struct Trees<'a> {
    pub index: &'a Index,
    pub packs: Packs,
    pack_dir: &'a Path,
    /// A collection claims nothing.
    claims: Option<Mutex<Claims>>,
    states: Mutex<HashMap<PackId, PackState>>,
}

impl<'a> Trees<'a> {
    pub(super) fn new(index: &'a Index, packs: Packs, pack_dir: &'a Path, claims: Option<Claims>) -> Self {
        Self { index, packs, pack_dir, claims: claims.map(Mutex::new), states: Mutex::default() }
    }

    /// Keeps a pack, which need not exist yet, from collection. Returns false if it is too late for that.
    pub(super) fn claim(&self, pack: PackId) -> bool {
        self.claims.as_ref().is_none_or(|claims| lock(claims).claim(pack))
    }

    /// Claims a pack, and says what this operation first found it to be.
    pub(super) fn state(&self, pack: PackId) -> PackState {
        let dir = self.pack_dir;
        *lock(&self.states).entry(pack).or_insert_with(|| match (self.claim(pack), pack.path(dir).exists()) {
            (true, true) if damage_marker(dir, pack).exists() => PackState::Damaged,
            (true, true) => PackState::Sound,
            (true, false) if remote_note(dir, pack).exists() => PackState::Remote,
            _ => PackState::Gone,
        })
    }

    /// The index's entries for nodes, with their packs claimed.
    pub(super) fn entries(&self, hashes: &[Hash]) -> Result<Vec<Option<NodeEntry>>> {
        self.claimed(|| self.index.nodes(hashes), NodeEntry::packs)
    }

    /// The index's entries for blocks, with their packs claimed.
    pub(super) fn places(&self, hashes: &[Hash]) -> Result<Vec<Option<Place>>> {
        self.claimed(|| self.index.blocks(hashes), |place| vec![place.frame.pack])
    }

    pub(super) fn entry(&self, hash: Hash) -> Result<NodeEntry> {
        self.entries(&[hash])?.pop().flatten().ok_or(Error::NotIndexed { object: "tree node", hash })
    }

    /// A collection may move data between a lookup and its claim, and then the index says where to.
    fn claimed<T: PartialEq>(
        &self,
        look_up: impl Fn() -> Result<Vec<Option<T>>>,
        packs_of: impl Fn(&T) -> Vec<PackId>,
    ) -> Result<Vec<Option<T>>> {
        let mut found = look_up()?;
        loop {
            let packs = found.iter().flatten().flat_map(&packs_of);
            if packs.filter(|&pack| self.state(pack) == PackState::Gone).count() == 0 {
                return Ok(found);
            }
            let again = look_up()?;
            if again == found {
                return Ok(found);
            }
            found = again;
        }
    }

    pub(super) fn node(&self, hash: Hash, level: u8) -> Result<Node> {
        self.node_at(self.entry(hash)?.frame, hash, level)
    }

    pub(super) fn node_at(&self, frame: FrameRef, hash: Hash, level: u8) -> Result<Node> {
        Node::decode(&self.packs.read(frame)?, hash, level)
            .ok_or_else(|| self.packs.damaged(frame, "the tree node does not match its name"))
    }

    /// Where the blocks of a leaf are, numbered from its start.
    pub(super) fn leaf_runs(&self, hash: Hash) -> Result<Vec<Run>> {
        self.follow(hash, self.entry(hash)?)
    }

    /// [`Self::leaf_runs`], given the leaf's entry.
    ///
    /// A place in a pack never changes its meaning, so a hint holds while its pack is sound. Otherwise the
    /// block may have a newer copy. If it has none the hint stays, and only reads of that block fail.
    pub(super) fn follow(&self, hash: Hash, entry: NodeEntry) -> Result<Vec<Run>> {
        let holds = |frame: FrameRef| matches!(self.state(frame.pack), PackState::Sound | PackState::Remote);
        if !entry.hints.is_empty() && entry.hints.iter().all(|run| holds(run.frame)) {
            return Ok(entry.hints);
        }
        let mut places: Places = places_of(&entry.hints);
        let (positions, hashes): (Vec<_>, Vec<_>) = (self.node_at(entry.frame, hash, 0)?.present())
            .filter(|&(position, _)| !places[position].is_some_and(|place| holds(place.frame)))
            .unzip();
        for ((&position, &hash), found) in positions.iter().zip(&hashes).zip(self.places(&hashes)?) {
            let found = found.filter(|place| self.state(place.frame.pack) != PackState::Gone);
            let place = found.or(places[position]).ok_or(Error::NotIndexed { object: "block", hash })?;
            places[position] = Some(place);
        }
        Ok(runs_of(&places))
    }

    /// Visits the runs of a whole manifest in address order.
    pub(super) fn for_each_run(
        &self,
        manifest: &Manifest,
        visit: &mut dyn FnMut(Run) -> Result<()>,
    ) -> Result<()> {
        let root = Vec::from_iter(manifest.root.map(|hash| (0, hash)));
        self.visit_subtrees(&root, ROOT_LEVEL, manifest.len.div_ceil(BLOCK_BYTES), visit)
    }

    /// Visits in order the runs under `subtrees`, which are at `level`, up to block `end`.
    fn visit_subtrees(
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
                self.visit_subtrees(&children.collect::<Result<Vec<_>>>()?.concat(), level - 1, end, visit)?;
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
        for (&(first, hash), entry) in leaves.iter().zip(self.entries(&hashes)?) {
            let first: u32 = narrow(first);
            let within_leaf =
                self.follow(hash, entry.ok_or(Error::NotIndexed { object: "tree node", hash })?)?;
            runs.extend(
                within_leaf.into_iter().map(|run| Run { first_block: first + run.first_block, ..run }),
            );
        }
        Ok(runs)
    }
}
