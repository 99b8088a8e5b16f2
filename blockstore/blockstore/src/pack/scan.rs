//! Finding the frames of a pack without the index.

use std::fs;
use std::path::Path;

use super::frame::{self, CHECKSUM_BYTES, CODEC_ZSTD, HEADER_BYTES};
use super::{FORMAT, FRAME_BLOCKS, FrameRef, PackId};
use crate::BLOCK_SIZE;
use crate::error::{Context, Error, Result};
use crate::format::{Fields, PREAMBLE_BYTES};

/// Is given a frame's place, its number of blocks, which is 0 for a node, and its decoded contents.
type Visit<'a> = dyn FnMut(FrameRef, u8, &[u8]) -> Result<()> + 'a;

/// Visits the frames of a pack that can be read, in order.
pub(crate) fn intact_frames(dir: &Path, pack: PackId, visit: &mut Visit<'_>) -> Result<()> {
    let path = pack.path(dir);
    let bytes = fs::read(&path).context("read", &path)?;
    match FORMAT.check(&bytes, &path) {
        Ok(_) => scan(&bytes, pack, visit),
        // A reader refuses such a pack as a whole.
        Err(Error::Damaged { .. } | Error::WrongFormat { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

/// After damage or a hole, the next frame is sought byte by byte. Its checksum is tied to its place.
pub(crate) fn scan(bytes: &[u8], pack: PackId, visit: &mut Visit<'_>) -> Result<()> {
    let mut offset = PREAMBLE_BYTES;
    while offset < bytes.len() {
        match frame_at(bytes, pack, offset) {
            Some((at, blocks, decoded)) => {
                visit(at, blocks, &decoded)?;
                offset += at.len as usize;
            }
            None => offset += 1,
        }
    }
    Ok(())
}

fn frame_at(bytes: &[u8], pack: PackId, offset: usize) -> Option<(FrameRef, u8, Vec<u8>)> {
    let mut fields = Fields(bytes.get(offset + CHECKSUM_BYTES..)?);
    let (payload_len, codec, blocks) = (fields.u32()? as usize, fields.u8()?, fields.u8()?);
    let is_plausible = (1..=FRAME_BLOCKS * BLOCK_SIZE).contains(&payload_len)
        && codec <= CODEC_ZSTD
        && usize::from(blocks) <= FRAME_BLOCKS;
    let stored = bytes.get(offset..offset + HEADER_BYTES + payload_len).filter(|_| is_plausible)?;
    let at = FrameRef { pack, offset: offset.try_into().ok()?, len: stored.len().try_into().ok()? };
    frame::is_intact(stored, at).then(|| frame::decode(stored.to_vec()))?.map(|decoded| (at, blocks, decoded))
}
