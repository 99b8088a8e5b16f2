//! The cache of decoded frames, which all readers of a store can share.
//!
//! Each pack has a sparse file, where a frame's place follows from its offset in the pack. So all who fill it
//! write the same bytes to the same places, and need no lock. A frame counts once its mark is written, which
//! comes last. Nothing is synced: the files last one boot. Every failure here is just a miss.
//!
//! A reader that faces a guest must not be able to change what other guests read. So it only reads the cache, and
//! asks the store's process to fill it.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Instant, SystemTime};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::statvfs::fstatvfs;

use crate::error::Context;
use crate::files::open_file_budget;
use crate::format::{Format, PREAMBLE_BYTES};
use crate::pack::{FRAME_BLOCKS, FrameRef, PackId};
use crate::sync::Recent;
use crate::{BLOCK_BYTES, BLOCK_SIZE};

const FORMAT: Format = Format { name: "decoded cache", magic: *b"RWRMDCOD", version: 1 };
/// Each stretch of a pack this long has one slot. Two frames that are no shorter cannot start in the same
/// stretch. A shorter one is left out, and is quick to decode.
const STRETCH_BYTES: u32 = 1 << 10;
/// Enough for the longest pack.
const SLOTS: u32 = 1 << 16;
const SLOT_BYTES: u64 = FRAME_BLOCKS as u64 * BLOCK_BYTES;
const MARKS_START: u64 = BLOCK_BYTES;
const SLOTS_START: u64 = (MARKS_START + SLOTS as u64).next_multiple_of(SLOT_BYTES);
const MARK: u8 = 1;

/// The cache leaves this much of the file system to writes that matter.
const SPARED_BYTES: u64 = 1 << 30;

/// What one user of the cache may do to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Fill,
}

pub(crate) struct Decoded {
    dir: PathBuf,
    pub(crate) access: Access,
    /// A file that cannot be used is remembered as such until the next sweep.
    files: Recent<PackId, Option<Blocks>>,
    created: Instant,
    swept_at_s: AtomicU64,
}

impl Decoded {
    pub(crate) fn new(dir: &Path, access: Access) -> Self {
        Self {
            dir: dir.to_owned(),
            access,
            files: Recent::new(open_file_budget()),
            created: Instant::now(),
            swept_at_s: 0.into(),
        }
    }

    /// The file in `dir` that has the frames of `pack`.
    pub(crate) fn path(dir: &Path, pack: PackId) -> PathBuf {
        dir.join(format!("{:016x}.{}.blocks", pack.0, FORMAT.version))
    }

    /// Whether the cache has a place for a frame.
    pub(crate) fn can_hold(frame: FrameRef) -> bool {
        frame.len >= STRETCH_BYTES && frame.offset / STRETCH_BYTES < SLOTS
    }

    /// Whether a frame is in the cache.
    pub(crate) fn holds(&self, frame: FrameRef) -> bool {
        self.sweep_each_second();
        self.with_slot(frame, Blocks::is_marked).unwrap_or(false)
    }

    /// Fills `buf` from `offset` in a frame. If it returns false, `buf` holds anything.
    pub(crate) fn read(&self, frame: FrameRef, offset: usize, buf: &mut [u8]) -> bool {
        self.sweep_each_second();
        self.with_slot(frame, |blocks, slot| blocks.read(slot, offset, buf)).unwrap_or(false)
    }

    /// Keeps the verified `contents` of a frame, if it can.
    pub(crate) fn fill(&self, frame: FrameRef, contents: &[u8]) {
        if let Some(Err(error)) = self.with_slot(frame, |blocks, slot| blocks.fill(slot, contents)) {
            tracing::debug!(%error, dir = %self.dir.display(), "cannot cache a decoded frame");
        }
    }

    fn with_slot<T>(&self, frame: FrameRef, apply: impl FnOnce(&Blocks, u32) -> T) -> Option<T> {
        if !Self::can_hold(frame) {
            return None;
        }
        let open = || match Blocks::open(&self.dir, frame.pack, self.access) {
            // A failure is not remembered, and this file may be made at any moment.
            Err(error) if self.access == Access::Read && error.kind() == ErrorKind::NotFound => {
                Err(error).context("open a file in", &self.dir)
            }
            Err(error) => {
                tracing::debug!(%error, dir = %self.dir.display(), "cannot open a decoded cache");
                Ok(None)
            }
            Ok(blocks) => Ok(Some(blocks)),
        };
        let blocks: Arc<_> = self.files.get_or_load(frame.pack, open).ok()?;
        Option::as_ref(&blocks).map(|blocks| apply(blocks, frame.offset / STRETCH_BYTES))
    }

    /// Closes the files that were evicted, which frees their space, and marks those in use as recent.
    fn sweep_each_second(&self) {
        let now_s = self.created.elapsed().as_secs();
        if self.swept_at_s.load(Relaxed) >= now_s || self.swept_at_s.fetch_max(now_s, Relaxed) >= now_s {
            return;
        }
        self.files.retain(|blocks| {
            let Some(Blocks { file, was_read, .. }) = blocks else { return false };
            if was_read.swap(false, Relaxed) {
                let _ = file.set_modified(SystemTime::now());
            }
            file.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
        });
    }
}

/// The decoded frames of one pack.
struct Blocks {
    file: File,
    /// A bit for each mark that was seen in this file, which saves reading it again.
    marks: Box<[AtomicU64]>,
    was_read: AtomicBool,
}

impl Blocks {
    fn open(dir: &Path, pack: PackId, access: Access) -> io::Result<Self> {
        let path = Decoded::path(dir, pack);
        let fills = access == Access::Fill;
        let open =
            || File::options().read(true).write(fills).create(fills).truncate(false).mode(0o600).open(&path);
        let file = match open() {
            Err(error) if fills && error.kind() == ErrorKind::NotFound => {
                DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| open())
            }
            file => file,
        }?;
        // Reading ahead would fill memory with the holes between frames.
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
        let mut preamble = [0; PREAMBLE_BYTES];
        match file.read_at(&mut preamble, 0)? {
            0 if fills => file.write_all_at(&FORMAT.preamble(), 0)?,
            0 => return Err(ErrorKind::NotFound.into()),
            len => _ = FORMAT.check(&preamble[..len], &path)?,
        }
        let marks = (0..SLOTS / u64::BITS).map(|_| AtomicU64::new(0)).collect();
        Ok(Self { file, marks, was_read: false.into() })
    }

    fn is_marked(&self, slot: u32) -> bool {
        let (word, bit) = self.seen_mark(slot);
        if word.load(Acquire) & bit == 0 {
            let mut mark = [0];
            if self.file.read_exact_at(&mut mark, MARKS_START + u64::from(slot)).is_err() || mark != [MARK] {
                return false;
            }
            word.fetch_or(bit, Release);
        }
        true
    }

    fn read(&self, slot: u32, offset: usize, buf: &mut [u8]) -> bool {
        if !self.is_marked(slot) {
            return false;
        }
        self.was_read.store(true, Relaxed);
        // No stored block is all zeros, so one that reads as such was lost, say to a failed write-back.
        self.file.read_exact_at(buf, slot_start(slot) + offset as u64).is_ok()
            && !buf.as_chunks().0.contains(&[0; BLOCK_SIZE])
    }

    fn fill(&self, slot: u32, contents: &[u8]) -> io::Result<()> {
        let space = fstatvfs(&self.file)?;
        if space.blocks_available().saturating_mul(space.fragment_size()) < SPARED_BYTES {
            return Err(ErrorKind::StorageFull.into());
        }
        self.file.write_all_at(contents, slot_start(slot))?;
        self.file.write_all_at(&[MARK], MARKS_START + u64::from(slot))?;
        let (word, bit) = self.seen_mark(slot);
        word.fetch_or(bit, Release);
        Ok(())
    }

    fn seen_mark(&self, slot: u32) -> (&AtomicU64, u64) {
        (&self.marks[(slot / u64::BITS) as usize], 1 << (slot % u64::BITS))
    }
}

fn slot_start(slot: u32) -> u64 {
    SLOTS_START + u64::from(slot) * SLOT_BYTES
}
