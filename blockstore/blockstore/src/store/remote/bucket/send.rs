//! Putting some manifests in the bucket: the packs that it lacks, perhaps a bundle, and a chart.

use std::collections::{BTreeSet, VecDeque};
use std::fs;

use super::super::session::{Session, cut};
use super::chart::Chart;
use super::{Bucket, ObjectId, Parts, note, object, prefetch, spans};
use crate::error::{Context, Error, Result};
use crate::files::random_id;
use crate::pack::{FrameRef, PackId, is_intact};
use crate::store::tree::{Trees, remote_note};
use crate::{Meter, Store};

/// Uploads that are under way hold their objects in memory.
const WINDOW_BYTES: usize = 128 << 20;

/// Manifests that are in the bucket.
#[derive(Clone, Debug)]
pub struct Charted {
    /// Their chart.
    pub chart: ObjectId,
    /// All that they need, the chart included.
    pub objects: Vec<ObjectId>,
}

impl Bucket {
    /// Makes `parts` complete and durable in the bucket. `announce` is told of the new objects and their sizes before
    /// any is written.
    ///
    /// With `for_start`, they can be [fetched ahead](Self::prefetch) in few requests. That may hold an earlier chart,
    /// whose bundles are used again.
    pub fn send<E: From<Error>>(
        &self,
        store: &Store,
        parts: &Parts,
        for_start: Option<Option<ObjectId>>,
        announce: impl FnOnce(&[(ObjectId, u64)]) -> std::result::Result<(), E>,
    ) -> std::result::Result<Charted, E> {
        let (meter, trees) = (Meter::default(), store.trees());
        let session = Session::new(&self.0, &meter);
        let pins: Vec<_> = parts.manifests().map(|id| store.pin(id)).collect::<Result<_>>()?;
        let (mut chart, mut made) = (Chart::of(&trees, &pins)?, Vec::new());
        if let Some(earlier) = for_start {
            let frames = prefetch::first_frames(store, parts)?;
            let old = earlier.and_then(|id| self.chart(store, &session, id).ok()).unwrap_or_default().bundles;
            let id = PackId(random_id()?);
            chart.bundles = spans::bundles(&frames, &old, id);
            if let Some(new) = chart.bundles.last().filter(|bundle| bundle.id == id) {
                let stored: Result<Vec<_>> =
                    new.frames.iter().map(|&at| trees.packs.read_stored(at)).collect();
                made.push((id, stored?.concat()));
            }
        }
        let (id, frames) = (PackId(random_id()?), chart.frames());
        made.push((id, chart.encode()));

        let packs: BTreeSet<_> = frames.iter().map(|frame| frame.pack).collect();
        let is_new = |pack: &PackId| !note::is_shared(&remote_note(&store.pack_dir, *pack));
        let new: Vec<_> = packs.iter().copied().filter(is_new).collect();
        let mut sizes: Vec<_> = made.iter().map(|(id, bytes)| (ObjectId(id.0), bytes.len() as u64)).collect();
        for &pack in &new {
            sizes.push((ObjectId(pack.0), self.local_size(store, pack)?));
        }
        announce(&sizes)?;
        let loaded = new.iter().map(|&pack| Ok((pack, load(store, &trees, pack, &frames)?)));
        upload(&session, made.into_iter().map(Ok).chain(loaded))?;
        note::publish(store, &self.0.location, &new)?;

        let objects = packs.into_iter().chain(chart.bundles.iter().map(|bundle| bundle.id)).chain([id]);
        Ok(Charted { chart: ObjectId(id.0), objects: objects.map(|id| ObjectId(id.0)).collect() })
    }

    fn local_size(&self, store: &Store, pack: PackId) -> Result<u64> {
        let path = pack.path(&store.pack_dir);
        if !path.exists() && remote_note(&store.pack_dir, pack).exists() {
            return Err(self
                .0
                .location
                .error("a lazy pull left part of this elsewhere; pull it again without --lazy"));
        }
        Ok(fs::metadata(&path).context("inspect", &path)?.len())
    }
}

/// Damage to a frame that is needed must not spread.
fn load(store: &Store, trees: &Trees<'_>, pack: PackId, needed: &BTreeSet<FrameRef>) -> Result<Vec<u8>> {
    let path = pack.path(&store.pack_dir);
    let bytes = fs::read(&path).context("read", &path)?;
    let mut within = needed.range(FrameRef { pack, offset: 0, len: 0 }..).take_while(|at| at.pack == pack);
    match within.find(|&&at| !cut(&bytes, 0, at).is_ok_and(|stored| is_intact(stored, at))) {
        Some(&at) => Err(trees.packs.damaged(at, "the frame does not match its checksum")),
        None => Ok(bytes),
    }
}

pub(super) fn upload(
    session: &Session<'_>,
    objects: impl Iterator<Item = Result<(PackId, Vec<u8>)>>,
) -> Result<()> {
    // An upload may take minutes, so a server that is silent is found out by a read first.
    session.has_marker()?;
    let (mut started, mut under_way) = (VecDeque::new(), 0);
    for loaded in objects {
        let (id, bytes) = loaded?;
        under_way += bytes.len();
        started.push_back((bytes.len(), session.start_put(vec![(object(id), bytes)])?));
        while (under_way > WINDOW_BYTES || started.len() > 16)
            && let Some((len, request)) = started.pop_front()
        {
            session.wait(&request)?;
            under_way -= len;
        }
    }
    started.iter().try_for_each(|(_, request)| session.wait(request))
}
