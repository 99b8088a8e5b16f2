//! Fetching, in few requests, the frames that a start would wait for one by one.

use std::collections::BTreeSet;

use super::super::fetcher::{has_fetched, keep_fetched};
use super::super::session::{Part, Session};
use super::chart::{Bundle, Chart};
use super::{Adopted, Bucket, Parts, note, object, spans};
use crate::error::Result;
use crate::format::narrow;
use crate::pack::{FrameRef, is_intact};
use crate::store::tree::remote_note;
use crate::{Meter, Store, blocks_touching};

impl Bucket {
    /// Whether [`Self::prefetch`] would have anything to do.
    pub fn lacks(&self, store: &Store, parts: &Parts) -> Result<bool> {
        Ok(!missing(store, first_frames(store, parts)?).is_empty())
    }

    /// Brings into `cache/` all that `parts` need but the disk's unrecorded blocks. They must be in the store, and a
    /// chart that was just `adopted` spares requests.
    pub fn prefetch(&self, store: &Store, parts: &Parts, adopted: Option<&Adopted>) -> Result<()> {
        let bundles = adopted.map_or(&[][..], |adopted| &adopted.bundles);
        let frames = first_frames(store, parts)?;
        if !bundles.is_empty()
            && let Err(error) = self.fetch(store, missing(store, frames.clone()), bundles)?
        {
            tracing::warn!("{error}");
        }
        // The packs have what a damaged bundle did not give.
        self.fetch(store, missing(store, frames), &[])?
    }

    /// Does the same for their trees, which a snapshot over them reads.
    pub fn prefetch_trees(&self, store: &Store, parts: &Parts) -> Result<()> {
        let pins: Vec<_> = parts.manifests().map(|id| store.pin(id)).collect::<Result<_>>()?;
        let frames = Chart::of(&store.trees(), &pins)?.nodes.iter().map(|node| node.entry.frame).collect();
        self.fetch(store, missing(store, frames), &[])?
    }

    /// It keeps what is good. The inner result is the first damage.
    fn fetch(&self, store: &Store, frames: BTreeSet<FrameRef>, bundles: &[Bundle]) -> Result<Result<()>> {
        let (meter, mut outcome, cache_dir) = (Meter::default(), Ok(()), store.cache.dir());
        let parts = spans::plan(&frames, bundles).into_iter().map(|span| {
            let (name, range) = (object(span.object), span.range.clone());
            (span, name, Part::Range(range))
        });
        Session::new(&self.0, &meter).get_each(parts, |span, bytes| {
            let mut good = Vec::new();
            for &(offset, at) in &span.frames {
                let start: usize = narrow(offset - span.range.start);
                match bytes.as_ref().and_then(|bytes| bytes.get(start..start + at.len as usize)) {
                    Some(stored) if is_intact(stored, at) => good.push((at, stored)),
                    _ if outcome.is_err() => {}
                    _ => {
                        let name = object(span.object);
                        outcome = Err(match bytes {
                            Some(_) => self.0.damaged(&name, offset, "the frame does not match its checksum"),
                            None => self.0.missing(&name),
                        });
                        if span.object == at.pack {
                            note::suspect(cache_dir, at.pack);
                        }
                    }
                }
            }
            good.chunk_by(|(left, _), (right, _)| left.pack == right.pack).try_for_each(|frames| {
                keep_fetched(
                    cache_dir,
                    frames[0].0.pack,
                    frames.iter().map(|&(at, stored)| (at.offset, stored)),
                )
            })
        })?;
        Ok(outcome)
    }
}

pub(super) fn first_frames(store: &Store, parts: &Parts) -> Result<BTreeSet<FrameRef>> {
    let mut frames = BTreeSet::new();
    for &id in parts.whole.iter().chain(&parts.reads) {
        let reader = store.open_reader(id)?;
        reader.map.for_each_run(blocks_touching(0..reader.len()), |run| {
            frames.insert(run.frame);
            Ok(())
        })?;
    }
    if let Some(reads) = parts.reads {
        frames.extend(store.recorded_frames(&store.open_reader(parts.disk)?, reads)?);
    }
    Ok(frames)
}

fn missing(store: &Store, frames: BTreeSet<FrameRef>) -> BTreeSet<FrameRef> {
    let (frames, dir) = (Vec::from_iter(frames), &store.pack_dir);
    let is_far = |frames: &&[FrameRef]| {
        !frames[0].pack.path(dir).exists() && note::is_shared(&remote_note(dir, frames[0].pack))
    };
    let lacking = frames.chunk_by(|left, right| left.pack == right.pack).filter(is_far).flat_map(|frames| {
        let has = has_fetched(store.cache.dir(), frames[0].pack);
        frames.iter().copied().filter(move |&at| !has(at))
    });
    lacking.collect()
}
