//! The note that stands in the store for a pack of a lazy disk: where the pack is, and its listing.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use blake3::Hash;

use super::listing::{self, Listing};
use super::location::Location;
use super::sealed::{seal, unseal};
use crate::error::{Context, Result};
use crate::files::publish_through;
use crate::format::{Fields, Format, narrow};
use crate::store::Store;
use crate::store::index::Place;
use crate::store::tree::remote_note;

pub(super) const FORMAT: Format = Format { name: "remote pack's note", magic: *b"RWRMNOTE", version: 1 };
const MAX_BYTES: u64 = 2 * listing::MAX_BYTES;

pub(super) struct Note {
    pub location: Location,
    pub listing: Listing,
}

impl Note {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
            .context("read", path)?;
        Self::decode(&bytes, path)
    }

    pub(super) fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        unseal(&FORMAT, bytes, path, |mut fields| {
            let len = fields.u32()?;
            let (location, listing) = fields.0.split_at_checked(len as usize)?;
            let location = serde_json::from_slice(location).ok()?;
            Some(Self { location, listing: Listing::from_contents(Fields(listing))? })
        })
    }

    /// Writes the note durably. The pack must be claimed. An older note's location is replaced.
    pub(super) fn publish(&self, store: &Store) -> Result<()> {
        let Self { location, listing } = self;
        let path = remote_note(&store.pack_dir, listing.pack);
        // A place must never change its meaning, and here the remote chose the id.
        if listing.pack.path(&store.pack_dir).exists()
            || Self::load(&path).is_ok_and(|old| old.listing != *listing)
        {
            let object = listing::pack_object(listing.pack);
            return Err(location.error(format!("{object} has the id of another pack; pull it in full")));
        }
        let json = serde_json::to_vec(location).map_err(|error| location.error(error.to_string()))?;
        let len: u32 = narrow(json.len());
        let bytes = seal(&FORMAT, &[&len.to_le_bytes()[..], &json, &listing.contents()].concat());
        if fs::read(&path).is_ok_and(|old| old == bytes) {
            // The pull that wrote it may have been killed before it synced the name.
            return crate::files::sync_dir(&store.pack_dir);
        }
        publish_through(&store.temp_dir, &path, &bytes)
    }
}

/// The blocks of the remote pack that a note stands for. A fleet's note lists none.
pub(in crate::store) fn listed_blocks(note: &Path) -> Result<Vec<(Hash, Place)>> {
    if super::bucket::note::is_shared(note) {
        return Ok(Vec::new());
    }
    let frames = Note::load(note)?.listing.frames.into_iter();
    let blocks = frames.flat_map(|listed| {
        listed.hashes.into_iter().zip(0..).map(move |(hash, slot)| (hash, Place { frame: listed.at, slot }))
    });
    Ok(blocks.collect())
}
