//! Fetching what the store lacks of some manifests, or for a lazy disk only their trees.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use blake3::Hash;
use rayon::prelude::*;

use super::catalog::Catalog;
use super::closure::{self, Closure};
use super::download::Downloader;
use super::frames::{Opened, Regrouper};
use super::intake::Intake;
use super::inventory::readable_packs;
use super::listing::{Holds, Listing, pack_object};
use super::localize::localize;
use super::note::Note;
use super::session::Session;
use super::walk::{Visitor, walk};
use super::{Remote, Transferred};
use crate::error::Result;
use crate::pack::{FrameRef, PackId};
use crate::store::cache::Kind;
use crate::store::index::{NodeEntry, Place, runs_of};
use crate::store::ingest::Lookup;
use crate::store::node::{Node, ROOT_LEVEL, span};
use crate::store::tree::{PackState, Trees};
use crate::{BLOCK_BYTES, ManifestId, Meter, Pin, Store};

/// How many blocks one task looks up.
const LOOKUP_BLOCKS: usize = 1024;
const MALFORMED: &str = "its tree is malformed";

impl Store {
    /// Makes the manifests complete and durable in the store, by fetching the blocks and tree nodes that it
    /// lacks. A pull that fails keeps the blocks that it has verified for the next one.
    ///
    /// With `lazy` the blocks stay at the remote, and are fetched as they are read.
    pub fn pull(
        &self,
        remote: &Remote,
        manifests: &[ManifestId],
        lazy: bool,
        meter: &Meter,
    ) -> Result<(Vec<Pin>, Transferred)> {
        let session = Session::new(remote, meter);
        session.require_marker()?;
        let catalog = Catalog::new(self, &session);
        let inventory = if lazy { Some(readable_packs(&session)?) } else { None };
        let (cache_dir, packs) = (self.cache.dir(), HashSet::new());
        let mut downloader = Downloader { session: &session, catalog: &catalog, cache_dir, packs };
        let mut pins = Vec::new();
        for &id in manifests {
            let lookup = Lookup::new(self.trees());
            let pull = Pull {
                store: self,
                lookup: &lookup,
                closure: closure::require(&session, id)?,
                inventory: inventory.as_ref(),
                downloader: &mut downloader,
                intake: Intake::new(self, &lookup.trees),
                noted: HashSet::new(),
                late_claims: Vec::new(),
            };
            pins.push(pull.run(id)?);
        }
        let (bytes, requests) = (session.received_bytes.load(Relaxed), session.requests.load(Relaxed));
        Ok((pins, Transferred { bytes, packs: downloader.packs.len() as u64, requests }))
    }
}

struct Pull<'a, 'b> {
    store: &'a Store,
    lookup: &'a Lookup<'a>,
    closure: Closure,
    /// The packs' sizes, in a lazy pull, which cannot tell in any other way that they are there.
    inventory: Option<&'a BTreeMap<PackId, u64>>,
    downloader: &'a mut Downloader<'b>,
    intake: Intake<'a>,
    noted: HashSet<PackId>,
    late_claims: Vec<Trees<'a>>,
}

/// A node, where it is in the store, and whether it was there before.
struct Loaded {
    hash: Hash,
    node: Node,
    frame: FrameRef,
    is_new: bool,
}

impl Pull<'_, '_> {
    fn run(mut self, id: ManifestId) -> Result<Pin> {
        walk(self.closure.manifest.root, &mut self)?;
        self.check_length()?;
        if self.inventory.is_none() {
            localize(
                self.store,
                self.lookup,
                self.closure.packs_of(Holds::Blocks),
                self.downloader.session.meter,
            )?;
        }
        self.store.index.settle()?;
        // An earlier pull may have been killed between moving blocks and dropping the maps.
        self.store.cache.evict(id, Kind::Map)?;
        // The claims keep the packs until the pin takes over.
        self.store.publish(self.closure.manifest)
    }

    /// Reads nodes from the store, and fetches and writes those that it lacks.
    fn load(&mut self, hashes: &[Hash], level: u8) -> Result<Vec<Loaded>> {
        let trees = &self.lookup.trees;
        let stored = hashes.par_iter().zip(trees.entries(hashes)?).map(|(&hash, entry)| {
            // A pack that a collection has given up can still be read for a moment.
            let frame = entry.filter(|entry| trees.state(entry.frame.pack) != PackState::Gone)?.frame;
            Some(Loaded { hash, node: trees.node_at(frame, hash, level).ok()?, frame, is_new: false })
        });
        let mut loaded: Vec<_> = stored.collect();
        let absent = hashes.iter().enumerate().filter(|&(number, _)| loaded[number].is_none());
        let numbers: HashMap<Hash, usize> = absent.map(|(number, &hash)| (hash, number)).collect();

        let missing = numbers.keys().copied().collect();
        let pieces = self.downloader.locate(&self.closure, Holds::Nodes, missing, |_| Ok(()))?;
        let remote = self.downloader.session.remote;
        self.downloader.fetch(&pieces, Holds::Nodes, |opened| {
            for piece in opened {
                let Opened::Node(hash, bytes) = piece else { continue };
                let node = Node::decode(&bytes, hash, level).filter(|node| node.present().next().is_some());
                let node = node.ok_or_else(|| self.closure.damaged(remote, MALFORMED))?;
                let frame = self.intake.add_node(&bytes)?;
                loaded[numbers[&hash]] = Some(Loaded { hash, node, frame, is_new: true });
            }
            Ok(())
        })?;
        Ok(loaded.into_iter().flatten().collect())
    }

    /// Fetches blocks into the store. Those that arrived before a failure are kept.
    fn fetch_blocks(&mut self, missing: HashSet<Hash>, places: &mut HashMap<Hash, Place>) -> Result<()> {
        let pieces = self.downloader.locate(&self.closure, Holds::Blocks, missing, |_| Ok(()))?;
        let (intake, mut regrouper) = (&mut self.intake, Regrouper::default());
        let mut add = |frames| intake.add_blocks(frames, |hash, place| _ = places.insert(hash, place));
        let fetched = self.downloader.fetch(&pieces, Holds::Blocks, |opened| add(regrouper.add(opened)));
        let saved = add(regrouper.finish()).and_then(|()| intake.save_blocks());
        fetched.and(saved)
    }

    /// Leaves blocks at the remote, with a note for each of their packs.
    fn note_blocks(
        &mut self,
        inventory: &BTreeMap<PackId, u64>,
        missing: HashSet<Hash>,
        places: &mut HashMap<Hash, Place>,
    ) -> Result<()> {
        let remote = self.downloader.session.remote;
        let note = |listing: Listing| {
            let (pack, object) = (listing.pack, pack_object(listing.pack));
            if !self.noted.insert(pack) {
                return Ok(());
            }
            let len = *inventory.get(&pack).ok_or_else(|| remote.missing(&object))?;
            if len < listing.pack_len() {
                return Err(remote.damaged(&object, len, "it is truncated"));
            }
            if !self.lookup.trees.claim(pack) {
                // A collection is deleting an older note of this pack. Once it has ended, the id is free.
                drop(self.store.ledger.begin_collection());
                let trees = self.store.trees();
                if !trees.claim(pack) {
                    return Err(remote.location.error(format!("{object} keeps being collected; pull again")));
                }
                self.late_claims.push(trees);
            }
            Note { location: remote.location.clone(), listing }.publish(self.store)
        };
        for piece in self.downloader.locate(&self.closure, Holds::Blocks, missing, note)? {
            places
                .extend(piece.wanted.into_iter().map(|(slot, hash)| (hash, Place { frame: piece.at, slot })));
        }
        Ok(())
    }

    /// Growing a disk would bring to light any block past its end.
    fn check_length(&self) -> Result<()> {
        let manifest = self.closure.manifest;
        let Some(mut hash) = manifest.root else { return Ok(()) };
        let mut last_block = 0;
        for level in (0..=ROOT_LEVEL).rev() {
            let Some((position, child)) = self.lookup.trees.node(hash, level)?.present().last() else {
                break;
            };
            last_block += position as u64 * level.checked_sub(1).map_or(1, span);
            hash = child;
        }
        if last_block * BLOCK_BYTES >= manifest.len {
            return Err(self.closure.damaged(self.downloader.session.remote, MALFORMED));
        }
        Ok(())
    }
}

impl Visitor for Pull<'_, '_> {
    fn branches(&mut self, hashes: &[Hash], level: u8) -> Result<Vec<Node>> {
        let loaded = self.load(hashes, level)?;
        let new = loaded.iter().filter(|branch| branch.is_new);
        self.intake
            .nodes
            .extend(new.map(|new| (new.hash, NodeEntry { frame: new.frame, hints: Vec::new() })));
        Ok(loaded.into_iter().map(|branch| branch.node).collect())
    }

    fn round(&mut self, hashes: &[Hash]) -> Result<()> {
        let (lookup, meter) = (self.lookup, self.downloader.session.meter);
        let incomplete = hashes.par_iter().map(|&hash| {
            meter.advance(0)?;
            Ok((!lookup.has_node(hash, 0)?).then_some(hash))
        });
        let incomplete: Vec<Hash> = incomplete.filter_map(Result::transpose).collect::<Result<_>>()?;
        let leaves = self.load(&incomplete, 0)?;

        let blocks: Vec<_> =
            leaves.iter().flat_map(|leaf| leaf.node.present()).map(|(_, hash)| hash).collect();
        let found = blocks
            .par_chunks(LOOKUP_BLOCKS)
            .map(|hashes| meter.advance(0).and_then(|()| lookup.blocks(hashes)));
        let (mut places, mut missing) = (HashMap::with_capacity(blocks.len()), HashSet::new());
        for (place, hash) in found.collect::<Result<Vec<_>>>()?.into_iter().flatten().zip(blocks) {
            match place {
                Some(place) => _ = places.insert(hash, place),
                None => _ = missing.insert(hash),
            }
        }
        let damaged = lookup.damaged_packs();
        self.store.record_damage(&damaged)?;
        match self.inventory {
            Some(inventory) => self.note_blocks(inventory, missing, &mut places)?,
            None => self.fetch_blocks(missing, &mut places)?,
        }

        let have_moved = !damaged.is_empty() || leaves.iter().any(|leaf| !leaf.is_new);
        for Loaded { hash, node, frame, .. } in leaves {
            let hints = runs_of(&node.children.map(|child| places.get(&child?).copied()));
            let is_lazy = hints.iter().any(|run| self.noted.contains(&run.frame.pack));
            let entries = if is_lazy { &mut self.intake.lazy_leaves } else { &mut self.intake.nodes };
            entries.insert(hash, NodeEntry { frame, hints });
        }
        self.intake.save_nodes()?;
        if have_moved { self.store.cache.drop_maps() } else { Ok(()) }
    }
}
