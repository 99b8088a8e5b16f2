//! Fetching for others: a disk's recorded blocks before they are wanted, and the frames that a relay asks for.

use std::collections::BTreeSet;

use super::Store;
use crate::error::Result;
use crate::format::Fields;
use crate::pack::FrameRef;
use crate::{ManifestId, Reads};

/// These wait for a disk or a network, so they are kept off the pool.
const THREADS: usize = 8;

impl Store {
    /// Brings the blocks of `disk` that the stored list `reads` names into the page cache, and first from their
    /// remote if the disk is lazy.
    pub fn fetch_ahead(&self, disk: ManifestId, reads: ManifestId) -> Result<()> {
        let (reader, mut list, mut frames) = (self.open_reader(disk)?, Reads::default(), BTreeSet::new());
        list.add_encoded(&self.read_all(reads)?)?;
        for blocks in list.blocks.iter() {
            reader.map.for_each_run(blocks, |run| {
                frames.insert(run.frame);
                Ok(())
            })?;
        }
        let frames = Vec::from_iter(frames);
        let fetch =
            |frames: &[FrameRef]| frames.iter().try_for_each(|&at| reader.packs.read_stored(at).map(drop));
        std::thread::scope(|scope| {
            let shares = frames.chunks(frames.len().div_ceil(THREADS).max(1));
            let threads: Vec<_> = shares.map(|share| scope.spawn(|| fetch(share))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    /// A function from each datagram of a reader [with a relay](crate::Reader::with_relay), which need not be
    /// trusted, to the one that answers it. It keeps its connections between calls.
    pub fn relay(&self) -> impl Fn(&[u8]) -> Vec<u8> + Send + Sync + use<> {
        let packs = self.packs();
        move |request| {
            let fetched = FrameRef::decode(&mut Fields(request)).map(|at| packs.read_stored(at));
            let stored =
                fetched.and_then(|stored| stored.inspect_err(|error| tracing::warn!("{error}")).ok());
            [request, &stored.unwrap_or_default()].concat()
        }
    }
}
