//! How much a store holds, and on whose account.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::inventory::{inventory, metadata};
use super::marks::{Marks, Slots};
use super::tree::{PackState, Trees};
use super::{Pin, Store, list_dir};
use crate::error::Result;
use crate::pack::{EncodedFrame, FrameRef};
use crate::{BLOCK_BYTES, Meter};

/// The size of a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Pack files.
    pub packs: u64,
    /// Blocks in packs. A block counts twice if two concurrent ingests both found it new, or if a damaged
    /// copy was replaced.
    pub blocks: u64,
    /// Those blocks before compression.
    pub unique_bytes: u64,
    /// The length of all packs and manifests.
    pub stored_bytes: u64,
    /// Disk space that the index takes.
    pub index_bytes: u64,
    /// Disk space that `cache/` takes.
    pub cache_bytes: u64,
}

/// What some manifests take, together. A frame's bytes are split evenly among its blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Their lengths.
    pub logical_bytes: u64,
    /// Their distinct blocks that are not zeros, before compression.
    pub unique_bytes: u64,
    /// What those blocks and their trees take in packs here.
    pub stored_bytes: u64,
    /// The part of that which no other owner shares.
    pub exclusive_bytes: u64,
    /// The part of `unique_bytes` that a lazy pull left at its remote.
    pub remote_bytes: u64,
}

impl Store {
    /// Measures the store.
    pub fn stats(&self) -> Result<Stats> {
        let mut stats = Stats::default();
        for pack in inventory(&self.pack_dir)? {
            stats.stored_bytes += pack.stored_bytes;
            if pack.is_local {
                stats.packs += 1;
                stats.blocks += pack.blocks(&self.pack_dir)?;
            }
        }
        for_each_file(&self.manifest_dir, &mut |metadata| stats.stored_bytes += metadata.len())?;
        stats.unique_bytes = stats.blocks * BLOCK_BYTES;
        stats.index_bytes = disk_usage(self.index.path())?;
        stats.cache_bytes = disk_usage(self.cache.dir())?;
        Ok(stats)
    }

    /// Measures each of `owners`, which are sets of manifests. One whose tree is damaged gets an error.
    pub fn usage(&self, owners: &[Vec<Pin>]) -> Vec<Result<Usage>> {
        let trees = self.trees();
        let (mut seen, mut shared) = (Marks::default(), Marks::default());
        let mut measure = |pins: &Vec<Pin>| {
            let mut marks = Marks::default();
            pins.iter().try_for_each(|pin| marks.add_manifest(&trees, &pin.contents, &Meter::default()))?;
            let mut usage = Usage { logical_bytes: pins.iter().map(Pin::len).sum(), ..Usage::default() };
            // What this owner is the first to hold, and so may turn out to hold alone.
            let mut first = Vec::new();
            for (frame, slots) in marks.iter() {
                let bytes = u64::from(slots.count_ones()) * BLOCK_BYTES;
                usage.unique_bytes += bytes;
                if trees.state(frame.pack) == PackState::Remote {
                    usage.remote_bytes += bytes;
                    continue;
                }
                // A node is shared whole or not at all.
                let (slots, before) =
                    (if slots == 0 { Slots::MAX } else { slots }, seen.get(frame).unwrap_or(0));
                seen.add(frame, slots);
                usage.stored_bytes += share(&trees, frame, slots, slots | before);
                shared.add(frame, slots & before);
                first.extend((slots & !before != 0).then_some((frame, slots & !before)));
            }
            Ok((usage, first))
        };
        let measured: Vec<Result<_>> = owners.iter().map(&mut measure).collect();
        let finish = |(usage, first): (Usage, Vec<(FrameRef, Slots)>)| {
            let alone = first.into_iter().map(|(frame, slots)| {
                share(
                    &trees,
                    frame,
                    slots & !shared.get(frame).unwrap_or(0),
                    seen.get(frame).unwrap_or(slots),
                )
            });
            Usage { exclusive_bytes: alone.sum(), ..usage }
        };
        measured.into_iter().map(|owner| owner.map(finish)).collect()
    }
}

/// The bytes of a frame that `slots` account for, given that it has at least the slots `known`.
fn share(trees: &Trees<'_>, frame: FrameRef, slots: Slots, known: Slots) -> u64 {
    let at_least = Slots::BITS - known.leading_zeros();
    let blocks = match at_least {
        Slots::BITS => at_least,
        _ => (trees.packs.read_stored(frame))
            .map_or(at_least, |stored| at_least.max(EncodedFrame::of_stored(stored).blocks().into())),
    };
    u64::from(frame.len) * u64::from(slots.count_ones()) / u64::from(blocks)
}

fn disk_usage(dir: &Path) -> Result<u64> {
    let (mut inodes, mut bytes) = (HashSet::new(), 0);
    for_each_file(dir, &mut |metadata| {
        if inodes.insert(metadata.ino()) {
            bytes += metadata.blocks() * 512;
        }
    })?;
    Ok(bytes)
}

/// Visits every file under `dir`, passing over those that vanish meanwhile.
fn for_each_file(dir: &Path, visit: &mut dyn FnMut(&Metadata)) -> Result<()> {
    for path in list_dir(dir)? {
        match metadata(&path)? {
            Some(metadata) if metadata.is_dir() => for_each_file(&path, visit)?,
            found => found.iter().for_each(&mut *visit),
        }
    }
    Ok(())
}
