//! Encoding frames and writing packs.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use tempfile::NamedTempFile;
use zstd::bulk::Compressor;

use super::frame::{self, CHECKSUM_BYTES, CODEC_RAW, CODEC_ZSTD};
use super::{FORMAT, FrameRef, PackId};
use crate::BLOCK_SIZE;
use crate::error::{Context, Result};
use crate::files::{random_id, sync_and_rename};
use crate::format::{checksum, narrow};

pub(crate) const MAX_PACK_BYTES: usize = 64 << 20;
const HEADER_BYTES: usize = 32;
pub(crate) const PACK_HEADER_BYTES: u64 = HEADER_BYTES as u64;
/// The page cache takes a few large, aligned writes for much less than one for each frame.
const WRITE_BYTES: usize = 256 << 10;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
}

/// How hard to compress, as a level of zstd. Reading costs the same at each.
#[derive(Clone, Copy)]
pub(crate) enum Effort {
    Quick = 1,
    /// Four times the work, for a tenth less to store.
    Thorough = 6,
}

/// A frame that lacks only its place in a pack. Making one is the costly step, and any thread can do it.
pub(crate) struct EncodedFrame {
    checksum: [u8; CHECKSUM_BYTES],
    blocks: u8,
    stored: Vec<u8>,
}

impl EncodedFrame {
    /// Compresses up to a frame's worth of whole blocks.
    pub(crate) fn of_blocks(blocks: &[u8], effort: Effort) -> Self {
        let count = narrow(blocks.len() / BLOCK_SIZE);
        let compress = |zstd: &mut Compressor<'_>| {
            zstd.set_compression_level(effort as i32)?;
            zstd.compress(blocks)
        };
        match COMPRESSOR.with_borrow_mut(compress) {
            Ok(compressed) if compressed.len() < blocks.len() => Self::new(CODEC_ZSTD, count, &compressed),
            _ => Self::new(CODEC_RAW, count, blocks),
        }
    }

    /// A tree node consists of hashes, which do not compress.
    pub(crate) fn of_node(node: &[u8]) -> Self {
        Self::new(CODEC_RAW, 0, node)
    }

    /// A verified frame as another pack stores it, to be moved without compressing it again.
    pub(crate) fn of_stored(stored: Vec<u8>) -> Self {
        Self {
            checksum: checksum(&[&stored[CHECKSUM_BYTES..]]),
            blocks: stored[frame::HEADER_BYTES - 1],
            stored,
        }
    }

    /// 0 for a tree node.
    pub(crate) fn blocks(&self) -> u8 {
        self.blocks
    }

    /// The frame's reference and its bytes, at `offset` in `pack`.
    pub(crate) fn place(mut self, pack: PackId, offset: usize) -> (FrameRef, Vec<u8>) {
        let at = FrameRef { pack, offset: narrow(offset), len: narrow(self.stored.len()) };
        self.stored[..CHECKSUM_BYTES].copy_from_slice(&at.bind(self.checksum));
        (at, self.stored)
    }

    fn new(codec: u8, blocks: u8, payload: &[u8]) -> Self {
        let mut stored = Vec::with_capacity(frame::HEADER_BYTES + payload.len());
        stored.extend([0; CHECKSUM_BYTES]);
        stored.extend(narrow::<u32, _>(payload.len()).to_le_bytes());
        stored.extend([codec, blocks]);
        stored.extend_from_slice(payload);
        Self { checksum: checksum(&[&stored[CHECKSUM_BYTES..]]), blocks, stored }
    }
}

/// A pack being written. Dropping it removes the file.
pub(crate) struct PackWriter {
    id: PackId,
    file: NamedTempFile,
    /// The end of the pack, from the last multiple of [`WRITE_BYTES`].
    unwritten: Vec<u8>,
    len: usize,
    frames: u32,
    blocks: u32,
}

impl PackWriter {
    pub(crate) fn create(temp_dir: &Path) -> Result<Self> {
        let id = PackId(random_id()?);
        let file = NamedTempFile::new_in(temp_dir).context("create a pack in", temp_dir)?;
        Ok(Self { id, file, unwritten: vec![0; HEADER_BYTES], len: HEADER_BYTES, frames: 0, blocks: 0 })
    }

    pub(crate) fn id(&self) -> PackId {
        self.id
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn append(&mut self, frame: EncodedFrame) -> Result<FrameRef> {
        let blocks = frame.blocks;
        let (at, stored) = frame.place(self.id, self.len);
        self.unwritten.extend_from_slice(&stored);
        self.len += stored.len();
        if self.unwritten.len() >= WRITE_BYTES {
            self.write_out(WRITE_BYTES)?;
        }
        self.frames += 1;
        self.blocks += u32::from(blocks);
        Ok(at)
    }

    /// Syncs the pack and moves it into `dir`, which the caller then syncs.
    pub(crate) fn publish(mut self, dir: &Path) -> Result<()> {
        self.write_out(self.unwritten.len())?;
        self.write(&pack_header(self.id, self.len, self.frames, self.blocks), 0)?;
        sync_and_rename(self.file, &self.id.path(dir))
    }

    fn write_out(&mut self, len: usize) -> Result<()> {
        self.write(&self.unwritten[..len], (self.len - self.unwritten.len()) as u64)?;
        self.unwritten.drain(..len);
        Ok(())
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.file.as_file().write_all_at(bytes, offset).context("write pack", self.file.path())
    }
}

pub(crate) fn pack_header(id: PackId, len: usize, frames: u32, blocks: u32) -> Vec<u8> {
    let mut header = FORMAT.preamble();
    header.extend(narrow::<u32, _>(len).to_le_bytes());
    header.extend(id.0.to_le_bytes());
    header.extend(frames.to_le_bytes());
    header.extend(blocks.to_le_bytes());
    header
}

/// How many blocks the pack at `path` says that it holds.
pub(crate) fn count_blocks(path: &Path) -> Result<u32> {
    let file = File::open(path).context("open pack", path)?;
    let [.., a, b, c, d] = FORMAT.read_header::<HEADER_BYTES>(&file, path)?;
    Ok(u32::from_le_bytes([a, b, c, d]))
}
