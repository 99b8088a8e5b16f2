//! Overlays: the private, writable layer over a manifest.
//!
//! A block is either claimed, and read from the overlay's data, or read from the base. Zeroing claims a
//! block and leaves a hole. So the claimed set only grows, and the log that records it only appends.

pub(crate) mod data;
pub(crate) mod log;

use std::fmt;
use std::fs::DirBuilder;
use std::ops::Range;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};

use self::data::Data;
use self::log::Log;
use crate::error::{Context, Error, Result, check_range};
use crate::files::{parent, sync_dir};
use crate::format::narrow;
use crate::ranges::BlockSet;
use crate::sync::lock;
use crate::{BLOCK_BYTES, BLOCK_SIZE, MAX_DISK_BYTES, Reader, blocks_touching};

/// A writable disk that starts as a copy of a manifest and keeps its changes in a directory.
pub struct Overlay {
    dir: PathBuf,
    base: Reader,
    len: u64,
    data: Data,
    claims: Mutex<Claims>,
    /// Shared by writes, and exclusive while a block is copied from the base, which would undo them.
    copying: RwLock<()>,
    flusher: Mutex<Flusher>,
}

struct Claims {
    all: BlockSet,
    /// Claimed since the last flush.
    unlogged: BlockSet,
}

struct Flusher {
    log: Log,
    has_flushed: bool,
    has_failed: bool,
}

impl Overlay {
    /// Creates an overlay of `len` bytes in `dir`, which is created and must not hold one already. What
    /// lies past the end of `base` reads as zeros. Nothing is durable before the first flush.
    pub fn create(dir: &Path, base: Reader, len: u64) -> Result<Overlay> {
        if len > MAX_DISK_BYTES {
            return Err(Error::TooLarge { len });
        }
        if len < base.len() {
            return Err(Error::SmallerThanBase { len, base_len: base.len() });
        }
        DirBuilder::new().recursive(true).mode(0o700).create(dir).context("create", dir)?;
        let log = Log::create(dir, base.id(), len)?;
        Ok(Self::new(dir, base, len, log, Data::new(dir, len), BlockSet::default()))
    }

    /// Reopens an overlay over the base that it was created with. Each sector holds what it held at the
    /// last flush, or something written to it later.
    pub fn open(dir: &Path, base: Reader) -> Result<Overlay> {
        let (log, contents) = Log::open(dir)?;
        if contents.base != base.id() {
            return Err(Error::WrongBase { path: dir.to_owned(), expected: contents.base, given: base.id() });
        }
        let data = Data::open(dir, contents.len, &contents.claimed, true)?;
        Ok(Self::new(dir, base, contents.len, log, data, contents.claimed))
    }

    fn new(dir: &Path, base: Reader, len: u64, log: Log, data: Data, claimed: BlockSet) -> Self {
        Self {
            dir: dir.to_owned(),
            base,
            len,
            data,
            claims: Mutex::new(Claims { all: claimed, unlogged: BlockSet::default() }),
            copying: RwLock::new(()),
            flusher: Mutex::new(Flusher { log, has_flushed: false, has_failed: false }),
        }
    }

    /// The length in bytes.
    #[allow(clippy::len_without_is_empty, reason = "a disk is not a collection")]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Fills `buf` from `offset`.
    pub fn read_at(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        check_range(offset, buf.len() as u64, self.len)?;
        let end = offset + buf.len() as u64;
        let claimed: Vec<_> = lock(&self.claims).all.within(blocks_touching(offset..end)).collect();
        let position_of = |block: u64| narrow((block * BLOCK_BYTES).clamp(offset, end) - offset);
        let mut done = 0;
        for blocks in claimed {
            let (from, to) = (position_of(blocks.start), position_of(blocks.end));
            self.base.read_padded(&mut buf[done..from], offset + done as u64)?;
            self.data.read_at(&mut buf[from..to], offset + from as u64)?;
            done = to;
        }
        self.base.read_padded(&mut buf[done..], offset + done as u64)
    }

    /// Writes all of `buf` at `offset`.
    pub fn write_at(&self, buf: &[u8], offset: u64) -> Result<()> {
        self.change(offset, buf.len() as u64, || self.data.write_at(buf, offset))
    }

    /// Makes a range read as zeros and frees its space. This also serves as discard.
    pub fn write_zeroes(&self, offset: u64, len: u64) -> Result<()> {
        self.change(offset, len, || self.data.punch(offset, len))
    }

    /// Makes every write that has returned durable.
    pub fn flush(&self) -> Result<()> {
        let mut flusher = lock(&self.flusher);
        if flusher.has_failed {
            return Err(Error::FlushFailed { path: self.dir.clone() });
        }
        // The claims are taken before the data is synced, so that the sync covers each of them.
        let unlogged = std::mem::take(&mut lock(&self.claims).unlogged);
        self.data.sync().inspect_err(|_| flusher.has_failed = true)?;
        // A failed append loses nothing, so a flush can succeed once the disk has room again.
        let has_appended = flusher.log.append(&unlogged).inspect_err(|_| {
            let mut claims = lock(&self.claims);
            unlogged.iter().for_each(|blocks| claims.unlogged.insert(blocks));
        })?;
        if has_appended || !flusher.has_flushed {
            flusher.log.sync().inspect_err(|_| flusher.has_failed = true)?;
        }
        if !flusher.has_flushed {
            sync_dir(parent(&self.dir))?;
            flusher.has_flushed = true;
        }
        Ok(())
    }

    /// Runs `apply`, which changes a range of the data, and then claims that range's blocks.
    fn change(&self, offset: u64, len: u64, apply: impl FnOnce() -> Result<()>) -> Result<()> {
        check_range(offset, len, self.len)?;
        if len == 0 {
            return Ok(());
        }
        for edge in [offset, offset + len] {
            if !edge.is_multiple_of(BLOCK_BYTES) {
                self.copy_from_base(edge / BLOCK_BYTES)?;
            }
        }
        let _shared = self.copying.read().unwrap_or_else(PoisonError::into_inner);
        apply()?;
        self.claim(blocks_touching(offset..offset + len));
        Ok(())
    }

    /// Claims a block with its present contents, so that a part of it can be changed.
    fn copy_from_base(&self, block: u64) -> Result<()> {
        let is_claimed = || lock(&self.claims).all.covers(block..block + 1);
        if is_claimed() {
            return Ok(());
        }
        let mut bytes = [0; BLOCK_SIZE];
        self.base.read_padded(&mut bytes, block * BLOCK_BYTES)?;
        let _exclusive = self.copying.write().unwrap_or_else(PoisonError::into_inner);
        if !is_claimed() {
            self.data.write_at(&bytes, block * BLOCK_BYTES)?;
            self.claim(block..block + 1);
        }
        Ok(())
    }

    fn claim(&self, blocks: Range<u64>) {
        let mut claims = lock(&self.claims);
        if !claims.all.covers(blocks.clone()) {
            claims.all.insert(blocks.clone());
            claims.unlogged.insert(blocks);
        }
    }
}

impl fmt::Debug for Overlay {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Overlay").field("dir", &self.dir).finish_non_exhaustive()
    }
}
