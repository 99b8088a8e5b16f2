//! Turning a source into a manifest.
//!
//! One walk goes down the base's tree, entering only the subtrees that the source touches, and queues steps
//! in address order. The leaves of one batch are examined on every core while the batch before it is
//! written, so memory holds two batches whatever the size of the disk.

mod branches;
mod buffers;
mod leaf;
mod lookup;
mod patch;
mod sink;
mod source;

use std::io::Read;

use blake3::Hash;
use rayon::prelude::*;

use self::branches::Branches;
use self::buffers::Buffers;
use self::leaf::{Input, Leaf, NewLeaf};
pub(super) use self::lookup::Lookup;
pub(super) use self::lookup::is_damage;
pub use self::patch::{Contents, Patch};
use self::sink::{Frames, Sink};
pub(super) use self::source::Source;
pub use self::source::data_extents;
use super::manifest::Manifest;
use super::node::{FANOUT, Node, ROOT_LEVEL, span};
use super::{Pin, Store};
use crate::error::{Error, Result};
use crate::{BLOCK_BYTES, BLOCK_SIZE, MAX_DISK_BYTES, ManifestId, Meter};

const BATCH_LEAVES: usize = 64;
const BATCH_BYTES: usize = BATCH_LEAVES * FANOUT * BLOCK_SIZE;

/// What an ingest or a commit produced.
#[derive(Clone, Debug)]
pub struct Ingested {
    /// Names the contents. Equal contents get equal names, however they came in.
    pub manifest: ManifestId,
    /// The length of the contents in bytes.
    pub len: u64,
    /// How much the packs grew: new blocks after compression, and new tree nodes.
    pub added_bytes: u64,
    /// Keep this until the manifest is among the roots that a collection is given.
    pub pin: Pin,
}

pub(super) fn run(store: &Store, source: &Source<'_>, meter: &Meter) -> Result<Ingested> {
    let Patch { len, base, written, .. } = &source.patch;
    meter.expect(written.iter().map(|blocks| (blocks.end - blocks.start) * BLOCK_BYTES).sum());
    let root = base.as_ref().and_then(|base| base.contents.root);
    with_pipeline(store, meter, |pipeline| pipeline.walk(source, ROOT_LEVEL, 0, root).map(|()| *len))
}

pub(super) fn stream(store: &Store, input: &mut dyn Read, meter: &Meter) -> Result<Ingested> {
    with_pipeline(store, meter, |pipeline| {
        let mut len = 0;
        loop {
            let mut bytes = pipeline.buffers.take(FANOUT * BLOCK_SIZE);
            let read =
                input.take(span(0) * BLOCK_BYTES).read_to_end(&mut bytes).map_err(source::unreadable)?;
            let first = len / BLOCK_BYTES;
            len += read as u64;
            if len > MAX_DISK_BYTES {
                return Err(Error::TooLarge { len });
            }
            bytes.resize(read.next_multiple_of(BLOCK_SIZE), 0);
            pipeline.queue_leaf(first, Input::Bytes(bytes))?;
            if read < FANOUT * BLOCK_SIZE {
                return Ok(len);
            }
        }
    })
}

/// `feed` queues the subtrees, and returns the length of the contents.
fn with_pipeline<'a>(
    store: &Store,
    meter: &Meter,
    feed: impl FnOnce(&mut Pipeline<'_, '_, 'a>) -> Result<u64>,
) -> Result<Ingested> {
    let lookup = Lookup::new(store.trees());
    let written = std::thread::scope(|scope| {
        let mut pipeline = Pipeline {
            lookup: &lookup,
            meter,
            sink: Sink::new(store, &lookup, scope),
            branches: Branches::new(),
            buffers: Buffers::default(),
            queued: Vec::new(),
            queued_leaves: 0,
            examined: Vec::new(),
        };
        Ok((feed(&mut pipeline)?, pipeline.finish()?))
    });
    // An ingest that failed may still have replaced some of the damage that it found.
    let recorded = store.record_damage(&lookup.damaged_packs());
    let (len, (root, added_bytes)) = written?;
    recorded?;
    store.index.settle()?;
    // The lookup's claims keep the packs until the pin takes over.
    let pin = store.publish(Manifest { len, root })?;
    Ok(Ingested { manifest: pin.manifest(), len, added_bytes, pin })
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

struct Pipeline<'scope, 'env, 'a> {
    lookup: &'env Lookup<'env>,
    meter: &'env Meter,
    sink: Sink<'scope, 'env>,
    branches: Branches,
    buffers: Buffers,
    /// The next batch.
    queued: Vec<Step<Input<'a>>>,
    queued_leaves: usize,
    /// The batch before it.
    examined: Vec<Step<Leaf>>,
}

impl<'a> Pipeline<'_, '_, 'a> {
    fn walk(&mut self, source: &'a Source<'a>, level: u8, first: u64, base: Option<Hash>) -> Result<()> {
        let blocks = first..first + span(level);
        let Patch { replaced, written, .. } = &source.patch;
        let base = base.filter(|_| !replaced.covers(blocks.clone()));
        if written.within(blocks.clone()).next().is_none() {
            let Some(hash) = base else { return Ok(()) };
            if replaced.within(blocks).next().is_none() {
                self.queued.push(Step::Keep { level, first, hash });
                return Ok(());
            }
        }
        if level == 0 {
            return self.queue_leaf(first, Input::Patched { source, base });
        }
        let node = base.map_or(Ok(Node::empty(level)), |hash| self.lookup.trees.node(hash, level))?;
        (0..)
            .zip(&node.children)
            .try_for_each(|(at, &child)| self.walk(source, level - 1, first + at * span(level - 1), child))
    }

    fn queue_leaf(&mut self, first: u64, leaf: Input<'a>) -> Result<()> {
        self.queued.push(Step::Leaf { first, leaf });
        self.queued_leaves += 1;
        if self.queued_leaves == BATCH_LEAVES { self.advance() } else { Ok(()) }
    }

    /// Examines the queued batch while it stores the examined one.
    fn advance(&mut self) -> Result<()> {
        let Self { lookup, meter, sink, branches, buffers, queued, examined, .. } = self;
        let examine = |step| match step {
            Step::Keep { level, first, hash } => Ok(Step::Keep { level, first, hash }),
            Step::Leaf { first, leaf } => {
                Ok(Step::Leaf { first, leaf: leaf::examine(leaf, lookup, buffers, first, meter)? })
            }
        };
        let frames = compress_batch(sink, examined);
        // Storing takes one thread, so this is when the others examine.
        let (stored, next) = rayon::join(
            || store_batch(sink, branches, examined, frames),
            || queued.par_drain(..).map(examine).collect::<Result<_>>(),
        );
        stored?;
        for step in std::mem::replace(examined, next?) {
            if let Step::Leaf { leaf: Leaf::New(leaf), .. } = step {
                buffers.give_back(leaf.bytes);
            }
        }
        self.queued_leaves = 0;
        // This may wait for the disk, so it is kept off the pool's threads, which restores need too.
        self.sink.end_batch()
    }

    /// Returns the root and the bytes added.
    fn finish(mut self) -> Result<(Option<Hash>, u64)> {
        self.advance()?;
        let frames = compress_batch(&mut self.sink, &self.examined);
        store_batch(&mut self.sink, &mut self.branches, &self.examined, frames)?;
        let root = self.branches.finish(&mut self.sink)?;
        Ok((root, self.sink.finish()?))
    }
}

fn new_leaves(steps: &[Step<Leaf>]) -> Vec<&NewLeaf> {
    let leaves = steps.iter().filter_map(|step| match step {
        Step::Leaf { leaf: Leaf::New(leaf), .. } => Some(&**leaf),
        _ => None,
    });
    leaves.collect()
}

fn compress_batch(sink: &mut Sink<'_, '_>, steps: &[Step<Leaf>]) -> Frames {
    let stored_leaves = steps.iter().filter(|step| matches!(step, Step::Leaf { leaf: Leaf::Stored(_), .. }));
    sink.compress(&new_leaves(steps), stored_leaves.count())
}

fn store_batch(
    sink: &mut Sink<'_, '_>,
    branches: &mut Branches,
    steps: &[Step<Leaf>],
    frames: Frames,
) -> Result<()> {
    sink.add_leaves(&new_leaves(steps), frames)?;
    steps.iter().try_for_each(|step| match *step {
        Step::Keep { level, first, hash } => branches.add(sink, level, first, hash),
        Step::Leaf { first, leaf: Leaf::Stored(hash) } => branches.add(sink, 0, first, hash),
        Step::Leaf { first, leaf: Leaf::New(ref leaf) } => branches.add(sink, 0, first, leaf.node.hash),
        Step::Leaf { leaf: Leaf::Zeros, .. } => Ok(()),
    })
}
