//! Verified random reads of a manifest, without the index.

use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::decoded::{Access, Decoded};
use crate::error::{Context, Error, Result, check_range};
use crate::format::narrow;
use crate::map::{Map, Run};
use crate::pack::frame::{decode as decode_frame, is_intact};
use crate::pack::{FrameRef, Packs};
use crate::relay::Relay;
use crate::sync::{Recent, lock};
use crate::{BLOCK_BYTES, BLOCK_SIZE, ManifestId, blocks_touching, pack_list};

/// 1 MiB of decoded blocks.
const CACHED_FRAMES: usize = 16;

/// A manifest resolved to places in packs: all that another process needs in order to read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resolved {
    /// The manifest.
    pub manifest: ManifestId,
    /// The directory of packs.
    pub pack_dir: PathBuf,
    /// The block map, a file under `cache/`.
    pub map_path: PathBuf,
    /// The part of `cache/` that lasts no longer than this boot.
    pub boot_cache_dir: PathBuf,
}

/// Reads the bytes of a manifest. It holds its block map open and its packs pinned, so it outlives the
/// deletion of the cache, of the manifest and of the process that resolved it.
pub struct Reader {
    resolved: Resolved,
    pub(crate) map: Map,
    pub(crate) packs: Packs,
    frames: Recent<FrameRef, Vec<u8>>,
    decoded: Option<Decoded>,
    relay: Option<Relay>,
    pack_list: File,
    /// The same manifest by a later map, which leads to new copies of damaged blocks.
    repaired: Mutex<Option<Box<Reader>>>,
}

impl Reader {
    /// Opens the block map, and pins its packs. Fails with [`Error::Evicted`] if the cache was deleted, or
    /// the store collected, since the manifest was resolved.
    pub fn open(resolved: &Resolved) -> Result<Reader> {
        match File::open(&resolved.map_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(Error::Evicted { id: resolved.manifest })
            }
            map => Self::with_map(resolved, map.context("open block map", &resolved.map_path)?),
        }
    }

    pub(crate) fn with_map(resolved: &Resolved, map: File) -> Result<Self> {
        let map = Map::open(map, &resolved.map_path, resolved.manifest)?;
        let pack_list = pack_list::hold(&resolved.pack_dir, resolved.manifest, map.pack_list)?;
        Ok(Self::new(resolved, map, pack_list.ok_or(Error::Evicted { id: resolved.manifest })?))
    }

    /// What another process needs for [`Self::inherit`], which nothing can come between.
    pub fn share(&self) -> (&Resolved, [BorrowedFd<'_>; 2]) {
        (&self.resolved, [self.map.file.as_fd(), self.pack_list.as_fd()])
    }

    /// Opens a copy of a reader from what it [shared](Self::share).
    pub fn inherit(resolved: &Resolved, [map, pack_list]: [File; 2]) -> Result<Reader> {
        Ok(Self::new(resolved, Map::open(map, &resolved.map_path, resolved.manifest)?, pack_list))
    }

    fn new(resolved: &Resolved, map: Map, pack_list: File) -> Self {
        let (packs, frames) = (Packs::new(&resolved.pack_dir), Recent::new(CACHED_FRAMES));
        Self {
            resolved: resolved.clone(),
            map,
            packs,
            frames,
            decoded: None,
            relay: None,
            pack_list,
            repaired: Mutex::default(),
        }
    }

    /// Makes random reads fast, for a reader that serves many. It keeps the frames that it decodes in files
    /// under [`Resolved::boot_cache_dir`], which other readers share, and up to 32 MiB of its map in memory.
    #[must_use]
    pub fn with_decoded_cache(self) -> Reader {
        self.with_cache(Access::Fill)
    }

    /// The same for a reader that must not write to those files. With a [relay](Self::with_relay), it has the store
    /// add the frames that it missed, and those that follow them.
    #[must_use]
    pub fn with_read_only_cache(self) -> Reader {
        self.with_cache(Access::Read)
    }

    fn with_cache(mut self, access: Access) -> Reader {
        self.decoded = Some(Decoded::new(&self.resolved.boot_cache_dir, access));
        self.map.cache_many_pages();
        self
    }

    /// Gets the data of a lazy disk over `socket`, whose other end passes each datagram to `Store::relay`.
    #[must_use]
    pub fn with_relay(self, socket: UnixDatagram) -> Reader {
        Self { relay: Some(Relay::new(socket)), ..self }
    }

    pub(crate) fn id(&self) -> ManifestId {
        self.map.id()
    }

    /// The length in bytes.
    #[allow(clippy::len_without_is_empty, reason = "a disk is not a collection")]
    pub fn len(&self) -> u64 {
        self.map.disk_len()
    }

    /// Whether all of its data is in packs on this host, so that no read has anything to fetch.
    pub fn is_local(&self) -> bool {
        let packs = pack_list::read(&self.pack_list, &self.resolved.pack_dir).ok().flatten();
        packs.is_some_and(|packs| packs.iter().all(|pack| pack.path(&self.resolved.pack_dir).exists()))
    }

    /// Fills `buf` from `offset`. A range that passes the end is an error.
    pub fn read_at(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        check_range(offset, buf.len() as u64, self.len())?;
        self.read_padded(buf, offset)
    }

    /// Like [`Self::read_at`], with zeros past the end.
    pub(crate) fn read_padded(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        self.read_mapped(buf, offset).or_else(|error| self.read_repaired(buf, offset).ok_or(error))
    }

    /// The store resolves a manifest again when it has replaced damaged blocks that a reader may need.
    fn read_repaired(&self, buf: &mut [u8], offset: u64) -> Option<()> {
        let mut repaired = lock(&self.repaired);
        if repaired.as_ref().is_some_and(|reader| reader.read_mapped(buf, offset).is_ok()) {
            return Some(());
        }
        let map_path = self.resolved.boot_cache_dir.join(self.resolved.map_path.file_name()?);
        let newer = Self::open(&Resolved { map_path, ..self.resolved.clone() }).ok();
        let newer = newer.filter(|newer| newer.map.pack_list != self.map.pack_list)?;
        repaired.insert(Box::new(newer)).read_mapped(buf, offset).ok()
    }

    fn read_mapped(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        let end = offset + buf.len() as u64;
        // What no run covers is zeros.
        let mut filled = 0;
        if !buf.is_empty() && offset < self.len() {
            self.map.for_each_run(blocks_touching(offset..end), |run| {
                let run_start = run.range().start * BLOCK_BYTES;
                let from = offset.max(run_start);
                let to = end.min(run.range().end * BLOCK_BYTES);
                let part: Range<usize> = narrow(from - offset)..narrow(to - offset);
                buf[filled.min(part.start)..part.start].fill(0);
                filled = filled.max(part.end);
                self.read_run(run, narrow(from - run_start), &mut buf[part])
            })?;
        }
        buf[filled..].fill(0);
        Ok(())
    }

    /// Whether reading `bytes` has next to nothing to decode, and nothing to fetch.
    pub(crate) fn has_at_hand(&self, bytes: Range<u64>) -> bool {
        let is_at_hand = |frame| {
            self.decoded.as_ref().is_some_and(|decoded| decoded.holds(frame))
                || self.frames.contains(&frame)
                || !Decoded::can_hold(frame) && self.packs.is_local(frame.pack)
        };
        let check = |run: Run| if is_at_hand(run.frame) { Ok(()) } else { Err(Error::Cancelled) };
        bytes.start >= self.len() || self.map.for_each_run(blocks_touching(bytes), check).is_ok()
    }

    /// Fills `buf` from `offset` within a run.
    fn read_run(&self, run: Run, offset: usize, buf: &mut [u8]) -> Result<()> {
        let offset_in_frame = usize::from(run.slot) * BLOCK_SIZE + offset;
        if self.decoded.as_ref().is_some_and(|decoded| decoded.read(run.frame, offset_in_frame, buf)) {
            return Ok(());
        }
        let frame = self.frames.get_or_load(run.frame, || {
            let frame = match &self.relay {
                Some(relay) => self.read_or_ask(relay, run.frame)?,
                None => self.packs.read(run.frame)?,
            };
            match (&self.decoded, &self.relay) {
                (Some(decoded), _) if decoded.access == Access::Fill => decoded.fill(run.frame, &frame),
                (Some(_), Some(relay)) if Decoded::can_hold(run.frame) => relay.tell_of_miss(run.frame),
                _ => {}
            }
            Ok(frame)
        })?;
        buf.copy_from_slice(&bytes_of_run(&self.packs, &frame, run)?[offset..][..buf.len()]);
        Ok(())
    }

    fn read_or_ask(&self, relay: &Relay, at: FrameRef) -> Result<Vec<u8>> {
        match self.packs.read(at) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let stored = relay.fetch(at).context("fetch from", &at.pack.path(&self.resolved.pack_dir))?;
                let frame = is_intact(&stored, at).then(|| decode_frame(stored)).flatten();
                frame.ok_or_else(|| self.packs.damaged(at, "the frame was damaged on its way"))
            }
            result => result,
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Reader").field("manifest", &self.id()).finish_non_exhaustive()
    }
}

/// The part of the decoded `frame` that `run` refers to.
pub(crate) fn bytes_of_run<'a>(packs: &Packs, frame: &'a [u8], run: Run) -> Result<&'a [u8]> {
    let start = usize::from(run.slot) * BLOCK_SIZE;
    frame
        .get(start..start + usize::from(run.blocks) * BLOCK_SIZE)
        .ok_or_else(|| packs.damaged(run.frame, "the frame holds too few blocks"))
}
