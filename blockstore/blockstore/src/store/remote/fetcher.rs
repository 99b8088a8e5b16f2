//! Reading the frames of a lazy disk: from `cache/ID.fetched`, or else from the remote, with read-ahead.
//!
//! A fetched file has each frame at its offset in the pack, and holes elsewhere. A frame's checksum is all
//! that says whether it is there, so processes share the file with no lock, no sync and no map.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::frames::Piece;
use super::keys::SharedCredentials;
use super::listing::{Holds, Listed, end_of, pack_object};
use super::location::Location;
use super::note::{self, Note};
use super::session::{Part, Session, cut};
use super::{Credentials, Remote, bucket};
use crate::Meter;
use crate::error::{Context, Result};
use crate::format::narrow;
use crate::pack::{FrameRef, PackId, is_intact, next_frame};
use crate::store::create_private_dir;
use crate::store::tree::remote_note;
use crate::sync::{Recent, lock};

/// What a read far from all others fetches.
const MIN_FETCH_BYTES: u64 = 128 << 10;
const MAX_FETCH_BYTES: u64 = 8 << 20;
/// A read that follows fetched frames fetches this many times their size.
const GROWTH: u64 = 4;
/// Bounds the wait for decoding when frames compress well.
const MAX_FETCH_FRAMES: usize = 512;
const OPEN_REMOTES: usize = 4;
/// How many readers of a fleet's packs are told apart.
const STREAMS: usize = 16;

/// Frames by their numbers in a listed pack, and by their offsets in a fleet's.
type Stretch = (PackId, Range<usize>);

pub(crate) struct Fetcher {
    pack_dir: PathBuf,
    cache_dir: PathBuf,
    credentials: SharedCredentials,
    remotes: Recent<(Location, Credentials), Remote>,
    under_way: Mutex<Vec<Stretch>>,
    /// The latest of a fleet's packs.
    fetched: Mutex<VecDeque<Stretch>>,
    arrived: Condvar,
}

impl Fetcher {
    pub(crate) fn new(pack_dir: &Path, credentials: SharedCredentials) -> Self {
        Self {
            pack_dir: pack_dir.to_owned(),
            cache_dir: crate::files::parent(pack_dir).with_file_name("cache"),
            credentials,
            remotes: Recent::new(OPEN_REMOTES),
            under_way: Mutex::default(),
            fetched: Mutex::default(),
            arrived: Condvar::new(),
        }
    }

    pub(crate) fn has_note(&self, pack: PackId) -> bool {
        remote_note(&self.pack_dir, pack).exists()
    }

    pub(crate) fn is_shared(&self, pack: PackId) -> bool {
        bucket::note::is_shared(&remote_note(&self.pack_dir, pack))
    }

    /// A verified frame, as it is stored.
    pub(crate) fn read(&self, at: FrameRef) -> Result<Vec<u8>> {
        if let Some(stored) = read_fetched(&self.cache_dir, at) {
            return Ok(stored);
        }
        // It is read each time, since a later pull may have found the pack somewhere else.
        let path = remote_note(&self.pack_dir, at.pack);
        if bucket::note::is_shared(&path) {
            return self.read_shared(at, &path);
        }
        let Note { location, listing } = Note::load(&path)?;
        let number = (listing.frames.binary_search_by_key(&at, |listed| listed.at))
            .map_err(|_| note::FORMAT.damaged(&path, 0, "it does not list a frame that is in use"))?;

        let mut under_way = self.wait_for_others(at.pack, number);
        if let Some(stored) = read_fetched(&self.cache_dir, at) {
            return Ok(stored);
        }
        let numbers = self.window(&listing.frames, number, &under_way);
        under_way.push((at.pack, numbers.clone()));
        drop(under_way);
        let _turn = Turn { fetcher: self, frames: (at.pack, numbers.clone()) };
        self.fetch(location, &listing.frames[numbers])
    }

    fn wait_for_others(&self, pack: PackId, position: usize) -> MutexGuard<'_, Vec<Stretch>> {
        let is_taken = |all: &mut Vec<_>| covers(all, pack, position);
        self.arrived.wait_while(lock(&self.under_way), is_taken).unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a request to the remote at `location`, with keys that it accepts.
    fn ask<T>(
        &self,
        location: &Location,
        request: impl Fn(&Remote) -> Result<T>,
    ) -> Result<(Arc<Remote>, T)> {
        self.credentials.try_each(location, |credentials| {
            let open = || Remote::at(location.clone(), credentials);
            let remote = self.remotes.get_or_load((location.clone(), credentials.clone()), open)?;
            request(&remote).map(|answer| (remote, answer))
        })
    }

    /// A fleet's pack has no listing, so the frames after this one are found by their headers.
    fn read_shared(&self, at: FrameRef, note: &Path) -> Result<Vec<u8>> {
        let start = at.offset as usize;
        let mut under_way = self.wait_for_others(at.pack, start);
        if let Some(stored) = read_fetched(&self.cache_dir, at) {
            return Ok(stored);
        }
        let follows = |(pack, bytes): &&Stretch| {
            *pack == at.pack && (bytes.end..bytes.end + (64 << 10)).contains(&start)
        };
        let behind = lock(&self.fetched).iter().find(follows).map_or(0, |(_, bytes)| bytes.len() as u64);
        let end = u64::from(at.offset) + (behind * GROWTH).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        under_way.push((at.pack, start..narrow(end)));
        drop(under_way);
        let _turn = Turn { fetcher: self, frames: (at.pack, start..narrow(end)) };

        let object = bucket::object(at.pack);
        let get = |remote: &Remote| {
            Session::new(remote, &Meter::default()).get(&object, Part::Range(at.offset.into()..end))
        };
        let (remote, bytes) = match self.credentials.bucket.get() {
            Some(bucket) => (Arc::clone(bucket), get(bucket)?),
            None => self.ask(&bucket::note::load(note)?, get)?,
        };
        let good = bytes.as_ref().map(|bytes| &bytes[..whole_frames(bytes, at.pack, at.offset)]);
        let Some((good, wanted)) = good.and_then(|good| Some((good, good.get(..at.len as usize)?))) else {
            bucket::note::suspect(&self.cache_dir, at.pack);
            let damaged =
                |_| remote.damaged(&object, at.offset.into(), "the frame does not match its checksum");
            return Err(bytes.map_or_else(|| remote.missing(&object), damaged));
        };
        if let Err(error) = keep_fetched(&self.cache_dir, at.pack, [(at.offset, good)]) {
            tracing::debug!(%error, "fetched frames are not cached");
        }
        let mut fetched = lock(&self.fetched);
        fetched.push_front((at.pack, start..start + good.len()));
        fetched.truncate(STREAMS);
        is_intact(wanted, at)
            .then(|| wanted.to_vec())
            .ok_or_else(|| remote.damaged(&object, at.offset.into(), "no frame is there"))
    }

    /// The frames to fetch with frame `number`: more, the longer the stretch before it that was fetched.
    fn window(&self, frames: &[Listed], number: usize, under_way: &[Stretch]) -> Range<usize> {
        let pack = frames[number].at.pack;
        let has = has_fetched(&self.cache_dir, pack);
        let is_there = |other: usize| covers(under_way, pack, other) || has(frames[other].at);
        let start = u64::from(frames[number].at.offset);
        let behind = (0..number).rev().take(MAX_FETCH_FRAMES).take_while(|&other| is_there(other)).last();
        let behind = behind.map_or(0, |first| start - u64::from(frames[first].at.offset));
        let end = start + (behind * GROWTH).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        let ahead = (number + 1..frames.len().min(number + MAX_FETCH_FRAMES))
            .take_while(|&other| u64::from(frames[other].at.offset) < end && !is_there(other));
        number..number + 1 + ahead.count()
    }

    /// Keeps the frames that are good, and returns the first. Damage to the others fails only their own reads.
    fn fetch(&self, location: Location, frames: &[Listed]) -> Result<Vec<u8>> {
        let (first, last) = (frames[0].at, frames[frames.len() - 1].at);
        let (object, start) = (pack_object(first.pack), first.offset.into());
        let (remote, bytes) = self.ask(&location, |remote| {
            Session::new(remote, &Meter::default()).get(&object, Part::Range(start..end_of(last)))
        })?;
        let bytes = bytes.ok_or_else(|| remote.missing(&object))?;

        let verified = |listed: &Listed| {
            let piece = Piece { at: listed.at, wanted: (0..).zip(listed.hashes.iter().copied()).collect() };
            let stored = cut(&bytes, start, listed.at)?;
            piece.verify(stored, Holds::Blocks).map(|_| (listed.at.offset, stored))
        };
        let wanted = verified(&frames[0]).map_err(|cause| remote.damaged(&object, start, cause))?;
        let good =
            std::iter::once(wanted).chain(frames[1..].iter().filter_map(|listed| verified(listed).ok()));
        if let Err(error) = keep_fetched(&self.cache_dir, first.pack, good) {
            tracing::debug!(%error, "fetched frames are not cached");
        }
        Ok(wanted.1.to_vec())
    }
}

/// Writes stored frames, each at its offset.
pub(super) fn keep_fetched<'a>(
    cache_dir: &Path,
    pack: PackId,
    frames: impl IntoIterator<Item = (u32, &'a [u8])>,
) -> Result<()> {
    create_private_dir(cache_dir)?;
    let path = fetched_path(cache_dir, pack);
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
    let file = file.context("open", &path)?;
    frames
        .into_iter()
        .try_for_each(|(offset, stored)| file.write_all_at(stored, offset.into()))
        .context("write", &path)
}

/// Tells whether a frame of `pack` looks fetched. Only reading it proves that.
pub(super) fn has_fetched(cache_dir: &Path, pack: PackId) -> impl Fn(FrameRef) -> bool + use<> {
    let file = File::open(fetched_path(cache_dir, pack)).ok();
    move |at| {
        let mut checksum = [0; 16];
        file.as_ref().is_some_and(|file| file.read_exact_at(&mut checksum, at.offset.into()).is_ok())
            && checksum != [0; 16]
    }
}

/// How many of `bytes`, which are those of `pack` from `offset` on, are intact frames.
pub(super) fn whole_frames(bytes: &[u8], pack: PackId, offset: u32) -> usize {
    let mut len = 0;
    while let Some(at) =
        offset.checked_add(narrow(len)).and_then(|offset| next_frame(&bytes[len..], pack, offset))
    {
        len += at.len as usize;
    }
    len
}

/// A frame of a remote pack, if it was fetched before and is intact.
pub(super) fn read_fetched(cache_dir: &Path, at: FrameRef) -> Option<Vec<u8>> {
    let file = File::open(fetched_path(cache_dir, at.pack)).ok()?;
    let mut stored = vec![0; at.len as usize];
    file.read_exact_at(&mut stored, at.offset.into()).ok()?;
    is_intact(&stored, at).then_some(stored)
}

fn fetched_path(cache_dir: &Path, pack: PackId) -> PathBuf {
    pack.path(cache_dir).with_extension("fetched")
}

fn covers(under_way: &[Stretch], pack: PackId, number: usize) -> bool {
    under_way.iter().any(|(other, numbers)| *other == pack && numbers.contains(&number))
}

/// The right to fetch some frames.
struct Turn<'a> {
    fetcher: &'a Fetcher,
    frames: Stretch,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.fetcher.under_way).retain(|frames| *frames != self.frames);
        self.fetcher.arrived.notify_all();
    }
}
