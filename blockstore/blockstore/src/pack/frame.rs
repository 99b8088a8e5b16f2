//! Frames: the unit of compression and of verification.

use std::cell::RefCell;

use zstd::bulk::Decompressor;

use super::PackId;
use crate::BLOCK_SIZE;
use crate::format::{Fields, checksum};

pub(crate) const FRAME_BLOCKS: usize = 16;
pub(super) const CHECKSUM_BYTES: usize = 16;
pub(super) const HEADER_BYTES: usize = CHECKSUM_BYTES + 6;
/// A frame that compression would not shrink is stored raw, so none is longer than this.
pub(super) const MAX_STORED_BYTES: usize = HEADER_BYTES + FRAME_BLOCKS * BLOCK_SIZE;

pub(super) const CODEC_RAW: u8 = 0;
pub(super) const CODEC_ZSTD: u8 = 1;

thread_local! {
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Where a frame is. `len` includes its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FrameRef {
    pub pack: PackId,
    pub offset: u32,
    pub len: u32,
}

impl FrameRef {
    pub(crate) fn encode(self) -> [u8; 16] {
        (u128::from(self.pack.0) | u128::from(self.offset) << 64 | u128::from(self.len) << 96).to_le_bytes()
    }

    pub(crate) fn decode(fields: &mut Fields<'_>) -> Option<Self> {
        let frame = Self { pack: PackId(fields.u64()?), offset: fields.u32()?, len: fields.u32()? };
        (HEADER_BYTES..=MAX_STORED_BYTES).contains(&(frame.len as usize)).then_some(frame)
    }

    /// Ties a checksum to this place, so that an intact frame found anywhere else is refused.
    pub(super) fn bind(self, checksum: [u8; CHECKSUM_BYTES]) -> [u8; CHECKSUM_BYTES] {
        (u128::from_le_bytes(checksum) ^ u128::from_le_bytes(self.encode())).to_le_bytes()
    }
}

pub(crate) fn is_intact(stored: &[u8], at: FrameRef) -> bool {
    stored.split_first_chunk().is_some_and(|(expected, rest)| *expected == at.bind(checksum(&[rest])))
}

/// The frame that `bytes` start with, if it is whole and belongs at `offset` in `pack`.
#[cfg(feature = "remote")]
pub(crate) fn next_frame(bytes: &[u8], pack: PackId, offset: u32) -> Option<FrameRef> {
    let stored = bytes.get(..HEADER_BYTES + Fields(bytes.get(CHECKSUM_BYTES..)?).u32()? as usize)?;
    Some(FrameRef { pack, offset, len: stored.len().try_into().ok()? }).filter(|&at| is_intact(stored, at))
}

/// Checks all of a frame that another store made. Returns its number of blocks, and its contents.
#[cfg(feature = "remote")]
pub(crate) fn decode_foreign(stored: &[u8], at: FrameRef) -> Result<(u8, Vec<u8>), &'static str> {
    if !is_intact(stored, at) {
        return Err("the frame does not match its checksum");
    }
    let decoded = || {
        let mut fields = Fields(stored.get(CHECKSUM_BYTES..)?);
        let (payload_len, _codec, blocks) = (fields.u32()?, fields.u8()?, fields.u8()?);
        let contents = decode(stored.to_vec())?;
        let is_whole = blocks == 0 || contents.len() == usize::from(blocks) * BLOCK_SIZE;
        (is_whole && payload_len as usize == fields.0.len()).then_some((blocks, contents))
    };
    decoded().ok_or("the frame does not decode")
}

pub(crate) fn decode(stored: Vec<u8>) -> Option<Vec<u8>> {
    let mut decoded = Vec::new();
    decode_into(&stored, &mut decoded).map(|()| decoded)
}

/// Replaces the contents of `decoded`.
pub(super) fn decode_into(stored: &[u8], decoded: &mut Vec<u8>) -> Option<()> {
    let mut fields = Fields(stored.get(CHECKSUM_BYTES..)?);
    let (_payload_len, codec, blocks) = (fields.u32()?, fields.u8()?, usize::from(fields.u8()?));
    decoded.clear();
    match codec {
        CODEC_RAW => decoded.extend_from_slice(fields.0),
        CODEC_ZSTD if blocks <= FRAME_BLOCKS => {
            decoded.reserve_exact(blocks * BLOCK_SIZE);
            let len =
                DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_to_buffer(fields.0, decoded)).ok()?;
            // A buffer that was used before has room for more.
            if len > blocks * BLOCK_SIZE {
                return None;
            }
        }
        _ => return None,
    }
    Some(())
}
