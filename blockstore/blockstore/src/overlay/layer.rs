//! One layer of an overlay, and reading through a stack of them.
//!
//! A layer either claims a block, which is then read from its data, or leaves it to what lies beneath.
//! Zeroing claims a block and leaves a hole. So the claimed set only grows, and its log only appends.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use super::data::Data;
use super::directory::log_path;
use super::log::{Header, Log};
use crate::error::Result;
use crate::format::narrow;
use crate::ranges::BlockSet;
use crate::sync::{lock, read, write};
use crate::{BLOCK_BYTES, blocks_touching};

pub(super) struct Layer {
    pub header: Header,
    pub data: Data,
    claims: RwLock<Claims>,
    /// Shared by writes, and exclusive while a block is copied from beneath, which would undo them.
    gate: RwLock<()>,
    is_frozen: AtomicBool,
    /// Created by the first flush, once the layer beneath is durable.
    log: Mutex<Option<Log>>,
}

struct Claims {
    all: BlockSet,
    /// Claimed since the last flush.
    unlogged: BlockSet,
}

impl Layer {
    pub(super) fn new(header: Header, data: Data, log: Option<Log>, claimed: BlockSet) -> Arc<Self> {
        Arc::new(Self {
            header,
            data,
            claims: RwLock::new(Claims { all: claimed, unlogged: BlockSet::default() }),
            gate: RwLock::new(()),
            is_frozen: AtomicBool::new(false),
            log: Mutex::new(log),
        })
    }

    /// A layer without changes. It has no files yet, unless `log` is given.
    pub(super) fn empty(dir: &Path, header: Header, log: Option<Log>) -> Arc<Self> {
        Self::new(header, Data::new(dir, header), log, BlockSet::default())
    }

    pub(super) fn claims(&self, block: u64) -> bool {
        read(&self.claims).all.covers(block..block + 1)
    }

    /// Runs `apply`, which changes `bytes` of the data, and then claims their blocks. Returns false, and
    /// does neither, if the layer is frozen.
    pub(super) fn change(&self, bytes: Range<u64>, apply: impl Fn(&Data) -> Result<()>) -> Result<bool> {
        let _shared = read(&self.gate);
        if self.is_frozen.load(Ordering::SeqCst) {
            return Ok(false);
        }
        apply(&self.data)?;
        self.claim(blocks_touching(bytes));
        Ok(true)
    }

    /// Claims a block with the `contents` that it has beneath, so that a part of it can be changed.
    pub(super) fn copy_up(&self, block: u64, contents: &[u8]) -> Result<()> {
        let _exclusive = write(&self.gate);
        if !self.is_frozen.load(Ordering::SeqCst) && !self.claims(block) {
            self.data.write_at(contents, block * BLOCK_BYTES)?;
            self.claim(block..block + 1);
        }
        Ok(())
    }

    /// Refuses further changes. It does not wait for those under way, which may be waiting for the disk.
    pub(super) fn freeze(&self) {
        self.is_frozen.store(true, Ordering::SeqCst);
    }

    /// Waits for the changes that were under way when the layer was frozen.
    pub(super) fn settle(&self) {
        drop(write(&self.gate));
    }

    /// Sets `has_lost_writes` on a failure that a later flush cannot make up for.
    pub(super) fn flush(&self, dir: &Path, has_lost_writes: &mut bool) -> Result<()> {
        let log = &mut *lock(&self.log);
        let log = match log {
            Some(log) => log,
            None => log.insert(Log::create(&log_path(dir, self.header.layer), self.header)?),
        };
        // The claims are taken before the data is synced, so that the sync covers each of them.
        let unlogged = std::mem::take(&mut write(&self.claims).unlogged);
        self.data.sync().inspect_err(|_| *has_lost_writes = true)?;
        // A failed append loses nothing, so a flush can succeed once the disk has room again.
        log.append(&unlogged).inspect_err(|_| {
            unlogged.iter().for_each(|blocks| write(&self.claims).unlogged.insert(blocks));
        })?;
        log.sync().inspect_err(|_| *has_lost_writes = true)
    }

    fn claim(&self, blocks: Range<u64>) {
        if !read(&self.claims).all.covers(blocks.clone()) {
            let mut claims = write(&self.claims);
            claims.all.insert(blocks.clone());
            claims.unlogged.insert(blocks);
        }
    }
}

/// Splits `bytes`, in order, by the topmost of `layers` that claims them. `None` stands for no layer.
pub(super) fn for_each_owner<E>(
    layers: &[Arc<Layer>],
    mut bytes: Range<u64>,
    visit: &mut impl FnMut(Option<&Layer>, Range<u64>) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    if bytes.is_empty() {
        return Ok(());
    }
    let Some((top, beneath)) = layers.split_last() else { return visit(None, bytes) };
    while !bytes.is_empty() {
        let claimed = read(&top.claims).all.within(blocks_touching(bytes.clone())).next();
        let Some(claimed) = claimed else { break };
        let [from, to] =
            [claimed.start, claimed.end].map(|block| (block * BLOCK_BYTES).clamp(bytes.start, bytes.end));
        for_each_owner(beneath, bytes.start..from, visit)?;
        visit(Some(top), from..to)?;
        bytes.start = to;
    }
    for_each_owner(beneath, bytes, visit)
}

/// Fills `buf` from `layers`, and with `read_base` where they claim nothing.
pub(super) fn read_through(
    layers: &[Arc<Layer>],
    buf: &mut [u8],
    offset: u64,
    read_base: impl Fn(&mut [u8], u64) -> Result<()>,
) -> Result<()> {
    for_each_owner(layers, offset..offset + buf.len() as u64, &mut |layer, bytes| {
        let part = &mut buf[narrow(bytes.start - offset)..narrow(bytes.end - offset)];
        match layer {
            Some(layer) => layer.data.read_at(part, bytes.start),
            None => read_base(part, bytes.start),
        }
    })
}
