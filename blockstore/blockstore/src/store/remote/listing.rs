//! The listing beside each remote pack: the names of what its frames hold.

use std::path::Path;

use blake3::Hash;

use super::sealed::{seal, unseal};
use crate::error::Result;
use crate::format::{Fields, Format, narrow};
use crate::pack::{FRAME_BLOCKS, FrameRef, MAX_PACK_BYTES, PACK_HEADER_BYTES, PackId};

pub(super) const FORMAT: Format = Format { name: "listing", magic: *b"RWRMLIST", version: 1 };
pub(super) const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    Blocks = 0,
    Nodes = 1,
}

impl Holds {
    pub(super) fn decode(byte: u8) -> Option<Self> {
        [Self::Blocks, Self::Nodes].get(usize::from(byte)).copied()
    }
}

#[derive(PartialEq, Eq)]
pub(super) struct Listing {
    pub pack: PackId,
    pub holds: Holds,
    /// End to end, from the pack's header on.
    pub frames: Vec<Listed>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Listed {
    pub at: FrameRef,
    pub hashes: Vec<Hash>,
}

impl Listing {
    pub(super) fn pack_len(&self) -> u64 {
        self.frames.last().map_or(PACK_HEADER_BYTES, |frame| end_of(frame.at))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        seal(&FORMAT, &self.contents())
    }

    pub(super) fn decode(bytes: &[u8], pack: PackId, path: &Path) -> Result<Self> {
        unseal(&FORMAT, bytes, path, |fields| Self::from_contents(fields).filter(|found| found.pack == pack))
    }

    pub(super) fn contents(&self) -> Vec<u8> {
        let mut bytes = self.pack.0.to_le_bytes().to_vec();
        bytes.push(self.holds as u8);
        for Listed { at, hashes } in &self.frames {
            bytes.extend(at.len.to_le_bytes());
            bytes.push(narrow(hashes.len()));
            hashes.iter().for_each(|hash| bytes.extend_from_slice(hash.as_bytes()));
        }
        bytes
    }

    pub(super) fn from_contents(mut fields: Fields<'_>) -> Option<Self> {
        let pack = PackId(fields.u64()?);
        let holds = Holds::decode(fields.u8()?)?;
        let most = if holds == Holds::Blocks { FRAME_BLOCKS } else { 1 };
        let mut listing = Self { pack, holds, frames: Vec::new() };
        while !fields.0.is_empty() {
            let at = FrameRef { pack, offset: narrow(listing.pack_len()), len: fields.u32()? };
            // Decoding judges the length.
            let at = FrameRef::decode(&mut Fields(&at.encode()))?;
            let count = usize::from(fields.u8()?);
            if !(1..=most).contains(&count) || end_of(at) > MAX_PACK_BYTES as u64 {
                return None;
            }
            let hashes = (0..count).map(|_| fields.array().map(Hash::from_bytes)).collect::<Option<_>>()?;
            listing.frames.push(Listed { at, hashes });
        }
        Some(listing)
    }
}

pub(super) fn end_of(frame: FrameRef) -> u64 {
    u64::from(frame.offset) + u64::from(frame.len)
}

pub(super) fn pack_object(pack: PackId) -> String {
    format!("packs/{:016x}.pack", pack.0)
}

pub(super) fn listing_object(pack: PackId) -> String {
    format!("packs/{:016x}.listing", pack.0)
}
