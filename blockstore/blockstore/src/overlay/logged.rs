//! What the logs in an overlay's directory say, read with or without the writer's lock.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::data::Data;
use super::directory::{Owner, last_log, log_path};
use super::layer::Layer;
use super::log::{FORMAT, Header, Log};
use super::{MAX_LAYERS, Overlay};
use crate::error::{Context, Error, Result};
use crate::files::sync_dir;
use crate::ranges::BlockSet;
use crate::{BLOCK_BYTES, ManifestId};

/// How often a reader starts over because the writer rebased meanwhile.
const MAX_ATTEMPTS: usize = 16;

/// An overlay as of its last flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OverlayInfo {
    /// The manifest to open it over. Collection must keep it.
    pub base: ManifestId,
    /// The length in bytes.
    pub len: u64,
    /// How much of the disk was written or zeroed, in whole blocks.
    pub changed_bytes: u64,
    /// How many layers it has: one, and one more for each freeze since the last rebase.
    pub layers: usize,
    /// Whether a writer has it open.
    pub in_use: bool,
}

impl Overlay {
    /// Describes the overlay in `dir` without disturbing a process that has it open or is opening it.
    /// Returns `None` if there is none, or only what a crash left of one that was never flushed.
    pub fn inspect(dir: &Path) -> Result<Option<OverlayInfo>> {
        let Some(logged) = between_rebases(dir, || Logged::read(dir, false))? else { return Ok(None) };
        if logged.layers[0].header.layer > 0 {
            // The caller may collect the base before this one, so power loss must not undo the rebase.
            sync_dir(dir)?;
        }
        let blocks: u64 = logged.claimed().iter().map(|blocks| blocks.end - blocks.start).sum();
        let Logged { base, len, layers } = logged;
        let changed_bytes = len.min(blocks * BLOCK_BYTES);
        Ok(Some(OverlayInfo { base, len, changed_bytes, layers: layers.len(), in_use: Owner::exists(dir)? }))
    }
}

pub(super) struct Logged {
    pub base: ManifestId,
    pub len: u64,
    /// From the lowest up. At least one is read, but none lies beneath a freeze that was rebased onto.
    pub layers: Vec<LoggedLayer>,
}

pub(super) struct LoggedLayer {
    pub header: Header,
    log: Log,
    claimed: BlockSet,
}

impl Logged {
    /// Like [`Self::read`], with an error where there is no overlay.
    pub(super) fn require(dir: &Path, writable: bool) -> Result<Self> {
        Self::read(dir, writable)?.ok_or(ErrorKind::NotFound).context("open overlay", &log_path(dir, 0))
    }

    fn read(dir: &Path, writable: bool) -> Result<Option<Self>> {
        let Some((log, root)) = Log::open(&log_path(dir, 0), writable)? else { return Ok(None) };
        let mut logged = Self { base: ManifestId(root.beneath), len: root.len, layers: Vec::new() };
        if root.layer == 0 {
            logged.push(log, root)?;
        }
        let last = last_log(dir)?.max(root.layer);
        for layer in root.layer.max(1)..=last {
            let path = log_path(dir, layer);
            match Log::open(&path, writable)? {
                Some((log, header))
                    if (header.layer, header.len) == (layer, root.len)
                        && logged.layers.len() < MAX_LAYERS =>
                {
                    logged.push(log, header)?;
                }
                Some(_) => return Err(FORMAT.damaged(&path, 0, "the layer belongs to another overlay")),
                // Each log is durable before the next is created, so a crash can cut short only the last.
                None if layer == last && layer > root.layer => {}
                None => return Err(FORMAT.damaged(&path, 0, "the layer's log is missing or blank")),
            }
        }
        Ok(Some(logged))
    }

    fn push(&mut self, mut log: Log, header: Header) -> Result<()> {
        let claimed = log.read_claims(self.len)?;
        self.layers.push(LoggedLayer { header, log, claimed });
        Ok(())
    }

    /// The blocks that any layer claims.
    pub(super) fn claimed(&self) -> BlockSet {
        let mut claimed = BlockSet::default();
        self.layers.iter().flat_map(|layer| layer.claimed.iter()).for_each(|blocks| claimed.insert(blocks));
        claimed
    }

    pub(super) fn open_layers(self, dir: &Path, writable: bool) -> Result<Vec<Arc<Layer>>> {
        // Other overlays may share the data of those beneath the top.
        let count = self.layers.len();
        let open = |(position, LoggedLayer { header, log, claimed })| {
            let data = Data::open(dir, header, &claimed, writable && position + 1 == count)?;
            Ok(Layer::new(header, data, Some(log), claimed))
        };
        self.layers.into_iter().enumerate().map(open).collect()
    }
}

/// Runs `load` again if a rebase, which removes files, came in its way.
pub(super) fn between_rebases<T>(dir: &Path, load: impl Fn() -> Result<T>) -> Result<T> {
    let path = log_path(dir, 0);
    for _ in 0..MAX_ATTEMPTS {
        let before = Header::load(&path)?;
        let result = load();
        if Header::load(&path)? == before {
            return result;
        }
    }
    Err(Error::InUse { format: FORMAT.name, path: dir.to_owned() })
}
