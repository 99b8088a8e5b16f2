//! Taking a chart's manifests into a store, with their blocks left in the bucket.

use std::collections::BTreeSet;

use super::super::fetcher::keep_fetched;
use super::super::session::{Part, Session};
use super::chart::{self, Bundle, Chart};
use super::{Bucket, ObjectId, note};
use crate::error::{Error, Result};
use crate::pack::PackId;
use crate::store::index::Entries;
use crate::store::tree::{PackState, remote_note};
use crate::{Meter, Pin, Store};

/// The manifests of a chart, which are in the store while this lives.
pub struct Adopted {
    /// What keeps them.
    pub pins: Vec<Pin>,
    pub(super) bundles: Vec<Bundle>,
}

impl Bucket {
    /// Makes a chart's manifests readable in `store`, with one request. Doing so again mends what leads to them.
    pub fn adopt(&self, store: &Store, id: ObjectId) -> Result<Adopted> {
        let chart = self.chart(store, &Session::new(&self.0, &Meter::default()), id)?;
        let packs: BTreeSet<_> = chart.nodes.iter().flat_map(|node| node.entry.packs()).collect();
        let trees = loop {
            let trees = store.trees();
            if packs.iter().all(|&pack| trees.claim(pack)) {
                break trees;
            }
            // A collection is deleting an older note of one. Once it has ended, the id is free.
            drop(trees);
            drop(store.ledger.begin_collection());
        };
        let hashes: Vec<_> = chart.nodes.iter().map(|node| node.hash).collect();
        let (present, mut entries) = (trees.entries(&hashes)?, Entries::default());
        let unnoted: Vec<_> =
            packs.into_iter().filter(|&pack| !remote_note(&store.pack_dir, pack).exists()).collect();
        note::publish(store, &self.0.location, &unnoted)?;
        for (node, present) in chart.nodes.into_iter().zip(present) {
            if let Some(stored) = &node.branch {
                // One that is not kept is fetched when it is read.
                _ = keep_fetched(
                    store.cache.dir(),
                    node.entry.frame.pack,
                    [(node.entry.frame.offset, &stored[..])],
                );
            }
            let is_local = |pack| trees.state(pack) == PackState::Sound;
            if !present
                .is_some_and(|present| present == node.entry || present.packs().into_iter().all(is_local))
            {
                entries.nodes.insert(node.hash, node.entry);
            }
        }
        if !entries.nodes.is_empty() {
            store.index.insert(&entries)?;
            store.index.settle()?;
        }
        // The claims keep the notes until the pins take over.
        let pins = chart.manifests.iter().map(|&manifest| store.publish(manifest)).collect::<Result<_>>()?;
        Ok(Adopted { pins, bundles: chart.bundles })
    }

    pub(super) fn chart(&self, store: &Store, session: &Session<'_>, id: ObjectId) -> Result<Chart> {
        let object = id.to_string();
        let bytes = session.get(&object, Part::Whole { max_bytes: chart::MAX_BYTES })?;
        let chart = bytes
            .ok_or_else(|| self.0.missing(&object))
            .and_then(|bytes| Chart::decode(&bytes, &self.0.path(&object)));
        if chart.as_ref().is_err_and(|error| !matches!(error, Error::NewerVersion { .. })) {
            note::suspect(store.cache.dir(), PackId(id.0));
        }
        chart
    }
}
