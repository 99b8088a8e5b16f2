//! Verified random reads of a manifest, without the index.

use std::fmt;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result, check_range};
use crate::format::narrow;
use crate::map::{Map, Run};
use crate::pack::{FrameRef, Packs};
use crate::sync::Recent;
use crate::{BLOCK_BYTES, BLOCK_SIZE, ManifestId, blocks_touching};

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
}

impl Resolved {
    pub(crate) fn open_map(&self) -> Result<Map> {
        match File::open(&self.map_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Evicted { id: self.manifest }),
            file => Map::open(file.context("open block map", &self.map_path)?, &self.map_path, self.manifest),
        }
    }
}

/// Reads the bytes of a manifest. It holds its block map open, so it outlives the deletion of the cache.
pub struct Reader {
    map: Map,
    packs: Packs,
    frames: Recent<FrameRef, Vec<u8>>,
}

impl Reader {
    /// Opens the block map and reads its header, and nothing else. Fails with [`Error::Evicted`] if the
    /// cache was deleted since the manifest was resolved.
    pub fn open(resolved: &Resolved) -> Result<Reader> {
        Ok(Self::new(resolved.open_map()?, &resolved.pack_dir))
    }

    pub(crate) fn new(map: Map, pack_dir: &Path) -> Self {
        Self { map, packs: Packs::new(pack_dir), frames: Recent::new(CACHED_FRAMES) }
    }

    pub(crate) fn id(&self) -> ManifestId {
        self.map.id()
    }

    /// The length in bytes.
    #[allow(clippy::len_without_is_empty, reason = "a disk is not a collection")]
    pub fn len(&self) -> u64 {
        self.map.disk_len()
    }

    /// Fills `buf` from `offset`. A range that passes the end is an error.
    pub fn read_at(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        check_range(offset, buf.len() as u64, self.len())?;
        self.read_padded(buf, offset)
    }

    /// Like [`Self::read_at`], with zeros past the end.
    pub(crate) fn read_padded(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        buf.fill(0);
        if buf.is_empty() || offset >= self.len() {
            return Ok(());
        }
        let end = offset + buf.len() as u64;
        self.map.for_each_run(blocks_touching(offset..end), |run| {
            let frame = self.frames.get_or_load(run.frame, || self.packs.read(run.frame))?;
            let bytes = bytes_of_run(&self.packs, &frame, run)?;
            let run_start = run.range().start * BLOCK_BYTES;
            let (from, to) = (offset.max(run_start), end.min(run.range().end * BLOCK_BYTES));
            buf[narrow(from - offset)..narrow(to - offset)]
                .copy_from_slice(&bytes[narrow(from - run_start)..narrow(to - run_start)]);
            Ok(())
        })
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
