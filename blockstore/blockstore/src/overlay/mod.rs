//! Overlays: the private, writable changes to a manifest.
//!
//! An overlay is a stack of layers over its base. Only the top one is written. There is just one until the
//! overlay is frozen, and again after the frozen ones are committed and dropped.

mod branch;
mod data;
mod directory;
#[cfg(feature = "index")]
pub(crate) mod flushed;
mod freeze;
#[cfg(all(fuzzing, feature = "index"))]
pub(crate) mod fuzzing;
mod layer;
mod log;
mod logged;
mod quota;
mod room;

use std::fmt;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, RwLock};

use self::data::Data;
use self::directory::{Owner, log_path, remove_layers};
pub use self::freeze::Frozen;
use self::layer::{Layer, for_each_owner, read_through};
use self::log::{Header, Log};
use self::logged::Logged;
pub use self::logged::OverlayInfo;
use self::quota::Quota;
use crate::error::{Context, Error, Result, check_range};
use crate::files::{parent, sync_dir};
use crate::sync::{lock, read};
use crate::{BLOCK_BYTES, BLOCK_SIZE, MAX_DISK_BYTES, Reader, Reads, blocks_touching};

/// Bounds the open files, and the layers that a read may pass through.
const MAX_LAYERS: usize = 64;

/// A writable disk that starts as a copy of a manifest and keeps its changes in a directory.
pub struct Overlay {
    dir: PathBuf,
    len: u64,
    /// Locked only to copy or replace the pointer, never across I/O.
    stack: RwLock<Arc<Stack>>,
    flusher: Mutex<Flusher>,
    reads: OnceLock<Mutex<Reads>>,
    quota: Option<Quota>,
    /// Present if writes wait for room on the host's disk.
    on_wait: Option<fn(&Error)>,
    _owner: Owner,
}

struct Stack {
    base: Arc<Reader>,
    /// From the lowest up. All but the last are frozen.
    layers: Vec<Arc<Layer>>,
}

impl Stack {
    fn top(&self) -> &Layer {
        &self.layers[self.layers.len() - 1]
    }

    fn frozen(&self) -> &[Arc<Layer>] {
        &self.layers[..self.layers.len() - 1]
    }
}

#[derive(Default)]
struct Flusher {
    /// The top layer at the last flush that succeeded.
    top_layer: Option<u32>,
    has_lost_writes: bool,
}

impl Overlay {
    /// Creates an overlay of `len` bytes in `dir`, which is created and must not hold one already. What
    /// lies past the end of `base` reads as zeros. Nothing is durable before the first flush, which syncs
    /// `dir` and its parent.
    pub fn create(dir: &Path, base: Reader, len: u64) -> Result<Overlay> {
        if len > MAX_DISK_BYTES {
            return Err(Error::TooLarge { len });
        }
        if len < base.len() {
            return Err(Error::SmallerThanBase { len, base_len: base.len() });
        }
        let path = log_path(dir, 0);
        DirBuilder::new().recursive(true).mode(0o700).create(dir).context("create", dir)?;
        let owner = Owner::new(dir)?;
        if Header::load(&path)?.is_some() {
            return Err(ErrorKind::AlreadyExists).context("create overlay", &path);
        }
        remove_layers(dir, |_| true)?;
        let header = Header { layer: 0, beneath: base.id().0, len };
        let layer = Layer::empty(dir, header, Some(Log::create(&path, header)?));
        Ok(Self::new(dir, owner, base, len, vec![layer]))
    }

    /// Reopens an overlay over its base: the one that it was created with, or last rebased onto. Each sector
    /// holds what it held at the last flush, or something written to it later.
    pub fn open(dir: &Path, base: Reader) -> Result<Overlay> {
        let owner = Owner::new(dir)?;
        let logged = Logged::require(dir, true)?;
        if logged.base != base.id() {
            return Err(Error::WrongBase { path: dir.to_owned(), expected: logged.base, given: base.id() });
        }
        let len = logged.len;
        let layers = logged.open_layers(dir, true)?;
        remove_layers(dir, |number| layers.iter().all(|layer| layer.header.layer != number))?;
        Ok(Self::new(dir, owner, base, len, layers))
    }

    fn new(dir: &Path, owner: Owner, base: Reader, len: u64, layers: Vec<Arc<Layer>>) -> Self {
        let stack = RwLock::new(Arc::new(Stack { base: Arc::new(base), layers }));
        Self {
            dir: dir.to_owned(),
            len,
            stack,
            flusher: Mutex::default(),
            reads: OnceLock::new(),
            quota: None,
            on_wait: None,
            _owner: owner,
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
        if let Some(reads) = self.reads.get() {
            lock(reads).add(blocks_touching(offset..offset + buf.len() as u64));
        }
        let stack = self.stack();
        read_through(&stack.layers, buf, offset, |part, offset| stack.base.read_padded(part, offset))
    }

    /// Whether a read of `bytes` would only copy: it has next to nothing to decode, and nothing to fetch.
    pub fn has_at_hand(&self, bytes: Range<u64>) -> bool {
        let stack = self.stack();
        let mut check = |layer: Option<&Layer>, bytes| {
            if layer.is_some() || stack.base.has_at_hand(bytes) { Ok(()) } else { Err(()) }
        };
        bytes.end <= self.len && for_each_owner(&stack.layers, bytes, &mut check).is_ok()
    }

    /// The blocks that were read since the last call. The first call finds none, and starts the recording.
    pub fn take_reads(&self) -> Reads {
        std::mem::take(&mut lock(self.reads.get_or_init(Mutex::default)))
    }

    /// Calls `visit`, in order, with the parts of `bytes` that may hold something other than zeros, until it
    /// breaks. No two parts touch.
    pub fn for_each_data(
        &self,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(Range<u64>) -> ControlFlow<()>,
    ) -> Result<()> {
        check_range(bytes.start, bytes.end.saturating_sub(bytes.start), self.len)?;
        let stack = self.stack();
        let (mut pending, mut has_stopped) = (0..0, false);
        let mut found = |part: Range<u64>| {
            if part.start == pending.end {
                pending.end = part.end;
                return Ok(());
            }
            let complete = std::mem::replace(&mut pending, part);
            has_stopped = !complete.is_empty() && visit(complete).is_break();
            if has_stopped { Err(Error::Cancelled) } else { Ok(()) }
        };
        let result = for_each_owner(&stack.layers, bytes, &mut |layer, bytes| match layer {
            Some(layer) => layer.data.for_each_extent(bytes, &mut found),
            None => stack.base.map.for_each_run(blocks_touching(bytes.clone()), |run| {
                let Range { start, end } = run.range();
                found(bytes.start.max(start * BLOCK_BYTES)..bytes.end.min(end * BLOCK_BYTES))
            }),
        });
        if has_stopped {
            return Ok(());
        }
        result?;
        if !pending.is_empty() {
            let _ = visit(pending);
        }
        Ok(())
    }

    /// Writes all of `buf` at `offset`.
    pub fn write_at(&self, buf: &[u8], offset: u64) -> Result<()> {
        if let Some(quota) = &self.quota {
            quota.admit(buf.len() as u64, || self.stack())?;
        }
        self.once_there_is_room(|| self.change(offset, buf.len() as u64, |data| data.write_at(buf, offset)))
    }

    /// Makes a range read as zeros and frees its space. This also serves as discard.
    pub fn write_zeroes(&self, offset: u64, len: u64) -> Result<()> {
        self.once_there_is_room(|| self.change(offset, len, |data| data.punch(offset, len)))
    }

    /// Makes every write and every freeze that has returned durable.
    pub fn flush(&self) -> Result<()> {
        self.once_there_is_room(|| self.flush_now())
    }

    /// [`flush`](Self::flush), which fails on a full disk even if the overlay is [waiting for room](Self::waiting_for_room).
    pub fn flush_now(&self) -> Result<()> {
        self.flush_with(&mut lock(&self.flusher))
    }

    fn flush_with(&self, flusher: &mut Flusher) -> Result<()> {
        if flusher.has_lost_writes {
            return Err(Error::FlushFailed { path: self.dir.clone() });
        }
        let stack = self.stack();
        stack.frozen().iter().for_each(|layer| layer.settle());
        // From the lowest up, so that a layer's log proves that those beneath it are complete.
        stack.layers.iter().try_for_each(|layer| layer.flush(&self.dir, &mut flusher.has_lost_writes))?;
        if flusher.top_layer.is_none() {
            sync_dir(parent(&self.dir))?;
        }
        flusher.top_layer = Some(stack.top().header.layer);
        Ok(())
    }

    fn stack(&self) -> Arc<Stack> {
        Arc::clone(&read(&self.stack))
    }

    /// Runs `apply`, which changes a range of the data, on the top layer.
    fn change(&self, offset: u64, len: u64, apply: impl Fn(&Data) -> Result<()>) -> Result<()> {
        check_range(offset, len, self.len)?;
        if len == 0 {
            return Ok(());
        }
        // It goes round again only if a freeze came in between.
        loop {
            let stack = self.stack();
            for edge in [offset, offset + len] {
                if !edge.is_multiple_of(BLOCK_BYTES) && !stack.top().claims(edge / BLOCK_BYTES) {
                    copy_up(&stack, edge / BLOCK_BYTES)?;
                }
            }
            if stack.top().change(offset..offset + len, &apply)? {
                return Ok(());
            }
        }
    }
}

impl fmt::Debug for Overlay {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Overlay").field("dir", &self.dir).finish_non_exhaustive()
    }
}

fn copy_up(stack: &Stack, block: u64) -> Result<()> {
    // The copy would hide a write to another part of the block that is still on its way to a frozen layer.
    stack.frozen().iter().for_each(|layer| layer.settle());
    let mut contents = [0; BLOCK_SIZE];
    let read_base = |part: &mut [u8], offset| stack.base.read_padded(part, offset);
    read_through(stack.frozen(), &mut contents, block * BLOCK_BYTES, read_base)?;
    stack.top().copy_up(block, &contents)
}
