//! Making the index anew from the packs.
//!
//! This runs on the caller's thread alone: the pool's threads may all be waiting for the index.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::database::{Database, Family};
use super::{Entries, NodeEntry, Place, Places, runs_of};
use crate::BLOCK_SIZE;
use crate::error::{Context, Result};
use crate::files::{parent, sync_dir};
use crate::pack::{FrameRef, intact_frames};
use crate::store::inventory::{PackFile, inventory};
use crate::store::node::{FANOUT, Node};
#[cfg(feature = "remote")]
use crate::store::remote::listed_blocks;
use crate::store::tree::remote_note;

/// RocksDB takes a directory without this file for an empty one.
const CURRENT: &str = "CURRENT";
const MAX_PENDING_BLOCKS: usize = 100_000;

/// RocksDB does not sync the directory between creating a manifest and naming it in `CURRENT`, so power loss
/// may keep only the name.
pub(super) fn exists(path: &Path) -> bool {
    match fs::read_to_string(path.join(CURRENT)) {
        Ok(manifest) => path.join(manifest.trim_end()).exists(),
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

pub(super) fn rebuild(path: &Path, pack_dir: &Path) -> Result<()> {
    // A process may have been killed between moving a pack there and syncing the directory.
    sync_dir(pack_dir)?;
    let new = path.with_extension("new");
    unless_absent(fs::remove_dir_all(&new)).context("remove", &new)?;
    fill(&Database::open(&new, true)?, pack_dir).inspect_err(|_| _ = fs::remove_dir_all(&new))?;

    // A crash from here on leaves no index, which is rebuilt, and never half of the old one.
    if exists(path) {
        fs::remove_file(path.join(CURRENT)).context("remove", path)?;
        sync_dir(path)?;
    }
    unless_absent(fs::remove_dir_all(path)).context("remove", path)?;
    fs::rename(&new, path).context("publish", path)?;
    sync_dir(parent(path))
}

/// A leaf's hints need the places of all blocks, so the nodes come second. A local copy of a block
/// comes after a remote one, and so replaces it.
fn fill(database: &Database, pack_dir: &Path) -> Result<()> {
    let (local, remote): (Vec<_>, Vec<_>) = inventory(pack_dir)?.into_iter().partition(|pack| pack.is_local);
    for pack in remote {
        let blocks = listed_blocks(&remote_note(pack_dir, pack.id))?.into_iter().collect();
        database.insert(&Entries { blocks, ..Entries::default() })?;
    }
    let mut with_nodes = Vec::new();
    for pack in local {
        if add_blocks(database, pack_dir, &pack)? {
            with_nodes.push(pack);
        }
    }
    for pack in with_nodes {
        let mut entries = Entries::default();
        intact_frames(pack_dir, pack.id, &mut |frame, blocks, bytes| {
            if let Some((hash, node)) = Node::parse(bytes).filter(|_| blocks == 0) {
                entries.nodes.insert(hash, node_entry(database, frame, &node)?);
            }
            Ok(())
        })?;
        database.insert(&entries)?;
    }
    database.flush_beyond(0)
}

/// Returns whether the pack also holds nodes.
fn add_blocks(database: &Database, pack_dir: &Path, pack: &PackFile) -> Result<bool> {
    let (mut entries, mut has_nodes) = (Entries::default(), false);
    intact_frames(pack_dir, pack.id, &mut |frame, blocks, bytes| {
        has_nodes |= blocks == 0;
        let blocks = bytes.chunks(BLOCK_SIZE).zip(0..blocks);
        entries.blocks.extend(blocks.map(|(block, slot)| (blake3::hash(block), Place { frame, slot })));
        if entries.blocks.len() >= MAX_PENDING_BLOCKS {
            database.insert(&std::mem::take(&mut entries))?;
        }
        Ok(())
    })?;
    database.insert(&entries)?;
    Ok(has_nodes)
}

fn node_entry(database: &Database, frame: FrameRef, node: &Node) -> Result<NodeEntry> {
    let mut places: Places = [None; FANOUT];
    if node.level == 0 {
        let (positions, hashes): (Vec<_>, Vec<_>) = node.present().unzip();
        for (position, place) in
            positions.into_iter().zip(database.get(Family::Blocks, &hashes, Place::decode)?)
        {
            places[position] = Some(place.unwrap_or(Place::LOST));
        }
    }
    Ok(NodeEntry { frame, hints: runs_of(&places) })
}

/// Without remotes, such blocks cannot be read anyway.
#[cfg(not(feature = "remote"))]
fn listed_blocks(_: &Path) -> Result<Vec<(blake3::Hash, Place)>> {
    Ok(Vec::new())
}

fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
