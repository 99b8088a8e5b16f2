//! Checking that manifests can be read, and that every block has the hash that its tree gives it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use blake3::Hash;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::ingest::is_damage;
use super::node::{Node, ROOT_LEVEL};
use super::tree::{PackState, Trees};
use super::{Pin, Store};
use crate::error::{Error, Result};
use crate::format::narrow;
use crate::map::Run;
use crate::pack::{FrameRef, PackId};
use crate::reader::bytes_of_run;
use crate::sync::{Recent, lock};
use crate::{BLOCK_BYTES, BLOCK_SIZE, ManifestId, Meter};

/// Neighbouring leaves share frames.
const CACHED_FRAMES: usize = 64;

/// What a verification found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verified {
    /// The data that was read and found right. A subtree that manifests share counts once.
    pub checked_bytes: u64,
    /// The data that lazy pulls left at their remotes, which was not checked.
    pub remote_bytes: u64,
    /// The manifests that cannot be read in full.
    pub damage: Vec<Damage>,
}

/// What is wrong with one manifest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Damage {
    /// The manifest.
    pub manifest: ManifestId,
    /// How much is known to be unreadable. Whatever lies under a bad tree node comes on top of that.
    pub lost_bytes: u64,
    /// The first error in address order.
    pub cause: String,
}

/// What is wrong under a node.
#[derive(Clone)]
struct Fault {
    blocks: u64,
    cause: String,
}

impl Fault {
    fn join(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (first, second) {
            (Some(first), Some(second)) => Some(Self { blocks: first.blocks + second.blocks, ..first }),
            (first, second) => first.or(second),
        }
    }

    /// An error that says nothing about the data, such as a lack of descriptors, ends the verification.
    fn of(error: Error, blocks: u64) -> Result<Option<Self>> {
        if is_damage(&error) || matches!(error, Error::NotIndexed { .. }) {
            Ok(Some(Self { blocks, cause: error.to_string() }))
        } else {
            Err(error)
        }
    }
}

impl Store {
    /// Reads all that `manifests` hold. Importing the same data again repairs any damage that it reports.
    pub fn verify(&self, manifests: &[Pin], meter: &Meter) -> Result<Verified> {
        let (verdicts, damaged_packs, checked_blocks, remote_blocks) = Default::default();
        let (trees, frames) = (self.trees(), Recent::new(CACHED_FRAMES));
        let check = Check { trees, meter, frames, verdicts, damaged_packs, checked_blocks, remote_blocks };
        let (mut damage, mut seen) = (Vec::new(), BTreeSet::new());
        for pin in manifests.iter().filter(|pin| seen.insert(pin.manifest())) {
            if let Some(root) = pin.contents.root
                && let Some(Fault { blocks, cause }) = check.subtree(root, ROOT_LEVEL)?
            {
                damage.push(Damage { manifest: pin.manifest(), lost_bytes: blocks * BLOCK_BYTES, cause });
            }
        }
        match self.record_damage(&lock(&check.damaged_packs)) {
            Err(error) if error.is_full() => {}
            result => result?,
        }
        let [checked_bytes, remote_bytes] =
            [check.checked_blocks, check.remote_blocks].map(|blocks| blocks.into_inner() * BLOCK_BYTES);
        Ok(Verified { checked_bytes, remote_bytes, damage })
    }

    /// Makes the index anew from the packs. Work that needs the index waits meanwhile. An index that is
    /// missing altogether is rebuilt without this.
    pub fn rebuild_index(&self) -> Result<()> {
        let _no_collection = self.ledger.begin_collection();
        self.index.rebuild()?;
        self.cache.drop_maps()
    }
}

struct Check<'a> {
    trees: Trees<'a>,
    meter: &'a Meter,
    frames: Recent<FrameRef, Vec<u8>>,
    verdicts: Mutex<HashMap<Hash, Option<Box<Fault>>>>,
    damaged_packs: Mutex<HashSet<PackId>>,
    checked_blocks: AtomicU64,
    remote_blocks: AtomicU64,
}

impl Check<'_> {
    fn subtree(&self, hash: Hash, level: u8) -> Result<Option<Fault>> {
        if let Some(verdict) = lock(&self.verdicts).get(&hash) {
            return Ok(verdict.as_deref().cloned());
        }
        let verdict = match self.trees.node(hash, level) {
            Err(error) => Fault::of(error, 0)?,
            Ok(leaf) if level == 0 => self.leaf(hash, &leaf)?,
            Ok(node) => {
                let children: Vec<_> = node.present().collect();
                let verdicts = children.par_iter().map(|&(_, child)| self.subtree(child, level - 1));
                verdicts.try_reduce(|| None, |first, second| Ok(Fault::join(first, second)))?
            }
        };
        lock(&self.verdicts).insert(hash, verdict.clone().map(Box::new));
        Ok(verdict)
    }

    fn leaf(&self, hash: Hash, leaf: &Node) -> Result<Option<Fault>> {
        let blocks = leaf.present().count() as u64;
        self.meter.advance(blocks * BLOCK_BYTES)?;
        let runs = match self.trees.leaf_runs(hash) {
            Ok(runs) if runs.iter().map(|run| u64::from(run.blocks)).sum::<u64>() == blocks => runs,
            Ok(_) => return Fault::of(Error::NotIndexed { object: "the blocks of leaf", hash }, blocks),
            Err(error) => return Fault::of(error, blocks),
        };
        runs.into_iter().try_fold(None, |fault, run| {
            let blocks = u64::from(run.blocks);
            if self.trees.state(run.frame.pack) == PackState::Remote {
                self.remote_blocks.fetch_add(blocks, Relaxed);
            } else if let Err(error) = self.run(run, leaf) {
                let found = Fault::of(error, blocks)?;
                lock(&self.damaged_packs).insert(run.frame.pack);
                return Ok(Fault::join(fault, found));
            } else {
                self.checked_blocks.fetch_add(blocks, Relaxed);
            }
            Ok(fault)
        })
    }

    fn run(&self, run: Run, leaf: &Node) -> Result<()> {
        let packs = &self.trees.packs;
        let frame = self.frames.get_or_load(run.frame, || packs.read(run.frame))?;
        let mut blocks = bytes_of_run(packs, &frame, run)?.chunks(BLOCK_SIZE).zip(run.range());
        if blocks
            .all(|(block, position)| leaf.children[narrow::<usize, _>(position)] == Some(blake3::hash(block)))
        {
            Ok(())
        } else {
            Err(packs.damaged(run.frame, "a block does not match its name"))
        }
    }
}
