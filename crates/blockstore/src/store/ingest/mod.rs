//! Turning a source into a manifest.
//!
//! One walk goes down the base's tree, entering only the subtrees that the source touches, and queues steps
//! in address order. The leaves of one batch are examined on every core while the batch before it is
//! compressed and written, so memory holds two batches whatever the size of the disk.

mod branches;
mod leaf;
mod lookup;
mod sink;
mod source;

use blake3::Hash;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::branches::Branches;
use self::leaf::Leaf;
use self::lookup::Lookup;
use self::sink::Sink;
pub(super) use self::source::Source;
use super::Store;
use super::manifest::Manifest;
use super::node::{FANOUT, Node, ROOT_LEVEL, span};
use super::tree::{Trees, damage_marker};
use crate::error::Result;
use crate::{BLOCK_SIZE, ManifestId, publish_file};

const BATCH_LEAVES: usize = 64;
const BATCH_BYTES: usize = BATCH_LEAVES * FANOUT * BLOCK_SIZE;

/// What an ingest or a commit produced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ingested {
    /// Names the contents. Equal contents get equal names, however they came in.
    pub manifest: ManifestId,
    /// The length of the contents in bytes.
    pub len: u64,
    /// How much the packs grew: new blocks after compression, and new tree nodes.
    pub added_bytes: u64,
}

pub(super) fn run(store: &Store, source: &Source<'_>) -> Result<Ingested> {
    let lookup = Lookup::new(Trees::new(&store.index, &store.pack_dir));
    let written = std::thread::scope(|scope| {
        let mut pipeline = Pipeline {
            source,
            lookup: &lookup,
            sink: Sink::new(store, &lookup, scope),
            branches: Branches::new(),
            queued: Vec::new(),
            queued_leaves: 0,
            examined: Vec::new(),
        };
        pipeline.walk(ROOT_LEVEL, 0, source.base)?;
        pipeline.finish()
    });
    // An ingest that failed may still have replaced some of the damage that it found.
    let recorded = record_damage(store, &lookup);
    let (root, added_bytes) = written?;
    recorded?;
    store.index.settle()?;
    let manifest = Manifest { len: source.len, root }.publish(&store.manifest_dir)?;
    Ok(Ingested { manifest, len: source.len, added_bytes })
}

/// Stops hints and cached maps from leading to damaged frames, so that every manifest gets the new copies.
fn record_damage(store: &Store, lookup: &Lookup<'_>) -> Result<()> {
    let packs = lookup.damaged_packs();
    if packs.is_empty() {
        return Ok(());
    }
    packs.into_iter().try_for_each(|pack| publish_file(&damage_marker(&store.pack_dir, pack), &[]))?;
    store.cache.drop_maps()
}

/// A subtree of the result, with the first block that it spans.
enum Step<L> {
    /// One of the base, which the source does not touch.
    Keep {
        level: u8,
        first: u64,
        hash: Hash,
    },
    Leaf {
        first: u64,
        leaf: L,
    },
}

struct Pipeline<'scope, 'env> {
    source: &'env Source<'env>,
    lookup: &'env Lookup<'env>,
    sink: Sink<'scope, 'env>,
    branches: Branches,
    /// The next batch. Each leaf is the one that the base has in its place.
    queued: Vec<Step<Option<Hash>>>,
    queued_leaves: usize,
    /// The batch before it.
    examined: Vec<Step<Leaf>>,
}

impl Pipeline<'_, '_> {
    fn walk(&mut self, level: u8, first: u64, base: Option<Hash>) -> Result<()> {
        let blocks = first..first + span(level);
        let Source { replaced, allocated, .. } = self.source;
        let base = base.filter(|_| !replaced.covers(blocks.clone()));
        if allocated.within(blocks.clone()).next().is_none() {
            let Some(hash) = base else { return Ok(()) };
            if replaced.within(blocks).next().is_none() {
                self.queued.push(Step::Keep { level, first, hash });
                return Ok(());
            }
        }
        if level == 0 {
            self.queued.push(Step::Leaf { first, leaf: base });
            self.queued_leaves += 1;
            return if self.queued_leaves == BATCH_LEAVES { self.advance() } else { Ok(()) };
        }
        let node = base.map_or(Ok(Node::empty(level)), |hash| self.lookup.trees.node(hash, level))?;
        (0..)
            .zip(&node.children)
            .try_for_each(|(at, &child)| self.walk(level - 1, first + at * span(level - 1), child))
    }

    /// Examines the queued batch while it stores the examined one.
    fn advance(&mut self) -> Result<()> {
        let Self { source, lookup, sink, branches, queued, examined, .. } = self;
        let examine = |step| match step {
            Step::Keep { level, first, hash } => Ok(Step::Keep { level, first, hash }),
            Step::Leaf { first, leaf } => {
                Ok(Step::Leaf { first, leaf: leaf::examine(source, lookup, first, leaf)? })
            }
        };
        let (stored, next) = rayon::join(
            || store_batch(sink, branches, examined),
            || queued.par_drain(..).map(examine).collect::<Result<_>>(),
        );
        stored?;
        self.examined = next?;
        self.queued_leaves = 0;
        // This may wait for the disk, so it is kept off the pool's threads, which restores need too.
        self.sink.end_batch()
    }

    /// Returns the root and the bytes added.
    fn finish(mut self) -> Result<(Option<Hash>, u64)> {
        self.advance()?;
        store_batch(&mut self.sink, &mut self.branches, &self.examined)?;
        let root = self.branches.finish(&mut self.sink)?;
        Ok((root, self.sink.finish()?))
    }
}

fn store_batch(sink: &mut Sink<'_, '_>, branches: &mut Branches, steps: &[Step<Leaf>]) -> Result<()> {
    let new_leaves = steps.iter().filter_map(|step| match step {
        Step::Leaf { leaf: Leaf::New(leaf), .. } => Some(&**leaf),
        _ => None,
    });
    sink.add_leaves(&new_leaves.collect::<Vec<_>>())?;
    steps.iter().try_for_each(|step| match *step {
        Step::Keep { level, first, hash } => branches.add(sink, level, first, hash),
        Step::Leaf { first, leaf: Leaf::Stored(hash) } => branches.add(sink, 0, first, hash),
        Step::Leaf { first, leaf: Leaf::New(ref leaf) } => branches.add(sink, 0, first, leaf.node.hash),
        Step::Leaf { leaf: Leaf::Zeros, .. } => Ok(()),
    })
}
