//! After a full pull, freeing other disks from the remote too: those committed over the lazy one.

use std::collections::HashSet;

use blake3::Hash;

use crate::error::Result;
use crate::pack::PackId;
use crate::store::index::{Entries, NodeEntry, places_of, runs_of};
use crate::store::ingest::Lookup;
use crate::store::tree::remote_note;
use crate::{Meter, Store};

const BATCH_LEAVES: usize = 4096;

/// Turns the hints into these remote packs into hints at local copies, where there are any.
pub(super) fn localize(store: &Store, lookup: &Lookup<'_>, packs: Vec<PackId>, meter: &Meter) -> Result<()> {
    let noted: HashSet<_> =
        packs.into_iter().filter(|&pack| remote_note(&store.pack_dir, pack).exists()).collect();
    if noted.is_empty() {
        return Ok(());
    }
    let mut leaves = Vec::new();
    store.index.for_each_node(|hash, entry| {
        if entry.hints.iter().any(|run| noted.contains(&run.frame.pack)) {
            leaves.push(hash);
        }
    })?;
    for hashes in leaves.chunks(BATCH_LEAVES) {
        let mut changes = Vec::new();
        for (&hash, entry) in hashes.iter().zip(lookup.trees.entries(hashes)?) {
            meter.advance(0)?;
            let Some(entry) = entry else { continue };
            changes.push(localized(lookup, hash, &entry, &noted)?.map(|new| (hash, entry, new)));
        }
        store.index.insert_alone(|| {
            let mut entries = Entries::default();
            for (hash, old, new) in changes.into_iter().flatten() {
                if store.index.nodes(&[hash])? == [Some(old)] {
                    entries.nodes.insert(hash, new);
                }
            }
            Ok(entries)
        })?;
    }
    store.cache.drop_maps()
}

fn localized(
    lookup: &Lookup<'_>,
    hash: Hash,
    entry: &NodeEntry,
    noted: &HashSet<PackId>,
) -> Result<Option<NodeEntry>> {
    // The leaf is no part of this pull, and may be one that was collected.
    let Ok(node) = lookup.trees.node_at(entry.frame, hash, 0) else { return Ok(None) };
    let mut places = places_of(&entry.hints);
    let is_remote = |&(position, _): &(usize, Hash)| {
        places[position].is_some_and(|place| noted.contains(&place.frame.pack))
    };
    let (positions, hashes): (Vec<_>, Vec<_>) = node.present().filter(is_remote).unzip();
    for (position, local) in positions.into_iter().zip(lookup.blocks(&hashes)?) {
        places[position] = local.or(places[position]);
    }
    Ok(Some(NodeEntry { frame: entry.frame, hints: runs_of(&places) }).filter(|new| new != entry))
}
