//! Fetching for others: a disk's recorded blocks before they are wanted, and the frames that a relay asks for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Store;
use super::decoder::Decoder;
use crate::error::Result;
use crate::format::Fields;
use crate::pack::FrameRef;
use crate::relay::MISSED;
use crate::{ManifestId, Reader, Reads};

/// These wait for a disk or a network, so they are kept off the pool.
const THREADS: usize = 8;

impl Store {
    /// Brings the blocks of `disk` that the stored list `reads` names into the page cache, and first from their
    /// remote if the disk is lazy.
    pub fn fetch_ahead(&self, disk: ManifestId, reads: ManifestId) -> Result<()> {
        let reader = self.open_reader(disk)?;
        let frames = Vec::from_iter(self.recorded_frames(&reader, reads)?);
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

    pub(super) fn recorded_frames(&self, disk: &Reader, reads: ManifestId) -> Result<BTreeSet<FrameRef>> {
        let (mut list, mut frames) = (Reads::default(), BTreeSet::new());
        list.add_encoded(&self.read_all(reads)?)?;
        for blocks in list.blocks.iter() {
            disk.map.for_each_run(blocks, |run| {
                frames.insert(run.frame);
                Ok(())
            })?;
        }
        Ok(frames)
    }

    /// A function from each datagram of a reader [with a relay](crate::Reader::with_relay), which need not be
    /// trusted, to the one that answers it. An empty answer need not be sent. It keeps its connections between calls.
    pub fn relay(&self) -> impl Fn(&[u8]) -> Vec<u8> + Send + Sync + use<> {
        let packs = Arc::new(self.packs());
        let decoder = Decoder::new(Arc::clone(&packs), self.cache.boot_dir().to_owned());
        move |request| {
            let mut fields = Fields(request);
            let Some(at) = FrameRef::decode(&mut fields) else { return request.to_vec() };
            if fields.0 == [MISSED] {
                decoder.add(at);
                return Vec::new();
            }
            match packs.read_stored(at).inspect_err(|error| tracing::warn!("{error}")) {
                // An answer to no request leaves the reader waiting, and it asks again.
                Err(error) if packs.is_outage(at.pack, &error) => Vec::new(),
                stored => [request, &stored.unwrap_or_default()].concat(),
            }
        }
    }
}
