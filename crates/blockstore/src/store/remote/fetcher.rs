//! Reading the frames of a lazy disk: from `cache/ID.fetched`, or else from the remote, with read-ahead.
//!
//! A fetched file has each frame at its offset in the pack, and holes elsewhere. A frame's checksum is all
//! that says whether it is there, so processes share the file with no lock, no sync and no map.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::frames::Piece;
use super::listing::{Holds, Listed, end_of, pack_object};
use super::location::Location;
use super::note::{self, Note};
use super::session::{Part, Session, cut};
use super::{Credentials, Remote};
use crate::Meter;
use crate::error::{Context, Result};
use crate::pack::{FrameRef, PackId, is_intact};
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

/// Shared with the store, so that a disk that is being served gets renewed keys.
pub(crate) type SharedCredentials = Arc<Mutex<Credentials>>;

pub(crate) struct Fetcher {
    pack_dir: PathBuf,
    cache_dir: PathBuf,
    credentials: SharedCredentials,
    remotes: Recent<(Location, Credentials), Remote>,
    /// Frames by their numbers in a pack.
    under_way: Mutex<Vec<(PackId, Range<usize>)>>,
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
            arrived: Condvar::new(),
        }
    }

    pub(crate) fn has_note(&self, pack: PackId) -> bool {
        remote_note(&self.pack_dir, pack).exists()
    }

    /// A verified frame, as it is stored.
    pub(crate) fn read(&self, at: FrameRef) -> Result<Vec<u8>> {
        if let Some(stored) = read_fetched(&self.cache_dir, at) {
            return Ok(stored);
        }
        // It is read each time, since a later pull may have found the pack somewhere else.
        let path = remote_note(&self.pack_dir, at.pack);
        let Note { location, listing } = Note::load(&path)?;
        let number = (listing.frames.binary_search_by_key(&at, |listed| listed.at))
            .map_err(|_| note::FORMAT.damaged(&path, 0, "it does not list a frame that is in use"))?;

        let is_taken = |all: &mut Vec<_>| covers(all, at.pack, number);
        let mut under_way =
            self.arrived.wait_while(lock(&self.under_way), is_taken).unwrap_or_else(PoisonError::into_inner);
        if let Some(stored) = read_fetched(&self.cache_dir, at) {
            return Ok(stored);
        }
        let numbers = self.window(&listing.frames, number, &under_way);
        under_way.push((at.pack, numbers.clone()));
        drop(under_way);
        let _turn = Turn { fetcher: self, frames: (at.pack, numbers.clone()) };
        self.fetch(location, &listing.frames[numbers])
    }

    /// The frames to fetch with frame `number`: more, the longer the stretch before it that was fetched.
    fn window(&self, frames: &[Listed], number: usize, under_way: &[(PackId, Range<usize>)]) -> Range<usize> {
        let pack = frames[number].at.pack;
        let file = File::open(fetched_path(&self.cache_dir, pack)).ok();
        let is_there = |other: usize| {
            let mut checksum = [0; 16];
            let read =
                file.as_ref().map(|file| file.read_exact_at(&mut checksum, frames[other].at.offset.into()));
            covers(under_way, pack, other) || matches!(read, Some(Ok(()))) && checksum != [0; 16]
        };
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
        let credentials = lock(&self.credentials).clone();
        let key = (location.clone(), credentials.clone());
        let remote = self.remotes.get_or_load(key, || Remote::at(location, &credentials))?;
        let (first, last) = (frames[0].at, frames[frames.len() - 1].at);
        let (object, start) = (pack_object(first.pack), first.offset.into());
        let bytes =
            Session::new(&remote, &Meter::default()).get(&object, Part::Range(start..end_of(last)))?;
        let bytes = bytes.ok_or_else(|| remote.missing(&object))?;

        let verified = |listed: &Listed| {
            let piece = Piece { at: listed.at, wanted: (0..).zip(listed.hashes.iter().copied()).collect() };
            let stored = cut(&bytes, start, listed.at)?;
            piece.verify(stored, Holds::Blocks).map(|_| (listed.at, stored))
        };
        let wanted = verified(&frames[0]).map_err(|cause| remote.damaged(&object, start, cause))?;
        let good =
            std::iter::once(wanted).chain(frames[1..].iter().filter_map(|listed| verified(listed).ok()));
        if let Err(error) = self.keep(first.pack, good) {
            tracing::debug!(%error, "fetched frames are not cached");
        }
        Ok(wanted.1.to_vec())
    }

    fn keep<'a>(&self, pack: PackId, mut frames: impl Iterator<Item = (FrameRef, &'a [u8])>) -> Result<()> {
        create_private_dir(&self.cache_dir)?;
        let path = fetched_path(&self.cache_dir, pack);
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
        let file = file.context("open", &path)?;
        frames
            .try_for_each(|(at, stored)| file.write_all_at(stored, at.offset.into()))
            .context("write", &path)
    }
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

fn covers(under_way: &[(PackId, Range<usize>)], pack: PackId, number: usize) -> bool {
    under_way.iter().any(|(other, numbers)| *other == pack && numbers.contains(&number))
}

/// The right to fetch some frames.
struct Turn<'a> {
    fetcher: &'a Fetcher,
    frames: (PackId, Range<usize>),
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.fetcher.under_way).retain(|frames| *frames != self.frames);
        self.fetcher.arrived.notify_all();
    }
}
