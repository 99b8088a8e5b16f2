//! Sending a remote what it lacks of some manifests.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use blake3::Hash;
use rayon::prelude::*;

use super::catalog::{Catalog, Sizes};
use super::closure::{self, Closure};
use super::collect::sparse;
use super::frames::{Piece, Regrouper};
use super::inventory::usable_packs;
use super::listing::{Holds, Listing, pack_object};
use super::session::Session;
use super::upload::Uploader;
use super::walk::{Visitor, walk};
use super::{Remote, Transferred};
use crate::error::{Error, Result};
use crate::files::sync_dir;
use crate::map::Run;
use crate::pack::{FrameRef, PackId};
use crate::store::index::places_of;
use crate::store::node::Node;
use crate::store::tree::Trees;
use crate::{BLOCK_BYTES, ManifestId, Meter, Pin, Store};

/// How many frames are read and checked in parallel.
const BATCH_FRAMES: usize = 128;
/// How often to send a manifest whose packs a collection of the remote sets aside meanwhile.
const ATTEMPTS: usize = 3;

impl Store {
    /// Makes the manifests complete and durable at the remote, by sending the blocks and tree nodes that it
    /// lacks. A push that fails leaves its finished packs for the next one.
    pub fn push(&self, remote: &Remote, manifests: &[Pin], meter: &Meter) -> Result<Transferred> {
        let session = Session::new(remote, meter);
        session.ensure_marker()?;
        let catalog = Catalog::new(self, &session);
        let mut push = Push {
            trees: self.trees(),
            session: &session,
            catalog: &catalog,
            inventory: BTreeMap::new(),
            sparse: sparse::read(&session)?,
            branches: Vec::new(),
            used: BTreeMap::new(),
            sent_packs: 0,
        };
        // A collection may have taken packs before it could see the new manifests, so the last step is always a check.
        for attempt in 0.. {
            let incomplete = push.incomplete(manifests)?;
            match incomplete.first() {
                None => break,
                Some(pin) if attempt == ATTEMPTS => return Err(remote.collected(pin.manifest())),
                Some(_) => push.complete(&incomplete)?,
            }
        }
        let (bytes, requests) = (session.sent_bytes.load(Relaxed), session.requests.load(Relaxed));
        Ok(Transferred { bytes, packs: push.sent_packs, requests })
    }
}

struct Push<'a> {
    trees: Trees<'a>,
    session: &'a Session<'a>,
    catalog: &'a Catalog<'a>,
    inventory: BTreeMap<PackId, Sizes>,
    /// The packs that a new manifest does not build on.
    sparse: BTreeSet<PackId>,
    /// Those since the last round.
    branches: Vec<(Hash, FrameRef)>,
    /// The remote's packs that hold some of the current manifest.
    used: BTreeMap<PackId, Holds>,
    sent_packs: u64,
}

struct Leaf {
    at: FrameRef,
    node: Node,
    runs: Vec<Run>,
}

impl Push<'_> {
    fn take_inventory(&mut self) -> Result<()> {
        self.inventory = usable_packs(self.session)?;
        // A push that was killed may have left a listing whose name is not durable yet.
        if self.inventory.is_empty() { Ok(()) } else { self.sync("packs") }
    }

    fn sync(&self, name: &str) -> Result<()> {
        self.session.remote.clients.folder.iter().try_for_each(|folder| sync_dir(&folder.join(name)))
    }

    /// The manifests that the remote does not have whole now, each once.
    fn incomplete<'p>(&mut self, manifests: &'p [Pin]) -> Result<Vec<&'p Pin>> {
        self.take_inventory()?;
        let (mut seen, mut incomplete) = (HashSet::new(), Vec::new());
        for pin in manifests.iter().filter(|pin| seen.insert(pin.manifest())) {
            if self.is_complete(pin.manifest())? {
                // A push that was killed may not have made the manifest's name durable either.
                self.sync("manifests")?;
            } else {
                incomplete.push(pin);
            }
        }
        Ok(incomplete)
    }

    /// Sends what the remote lacks of the manifests, and then the manifests.
    fn complete(&mut self, manifests: &[&Pin]) -> Result<()> {
        let mut closures = Vec::new();
        for pin in manifests {
            walk(pin.contents.root, self)?;
            let packs = std::mem::take(&mut self.used);
            closures.push((pin.manifest(), Closure { manifest: pin.contents, packs }));
        }
        // Another push may have given the same manifest a name meanwhile. Its packs must stay the needed ones, since
        // lazy disks may be reading them.
        self.take_inventory()?;
        for (id, closure) in closures {
            if closure.is_within(&self.inventory) && !self.is_complete(id)? {
                self.session.wait(&self.session.start_put(vec![(closure::object(id), closure.encode())])?)?;
            }
        }
        Ok(())
    }

    fn is_complete(&self, id: ManifestId) -> Result<bool> {
        let closure = match closure::find(self.session, id) {
            Ok(Some(closure)) => closure,
            Ok(None) | Err(Error::Damaged { .. } | Error::WrongFormat { .. }) => return Ok(false),
            Err(error) => return Err(error),
        };
        let mut sound = 0;
        self.scan(closure.packs.keys().copied(), |_| sound += 1)?;
        Ok(sound == closure.packs.len())
    }

    /// Visits the listings of those packs that look whole. What the others held is sent again.
    fn scan(&self, packs: impl Iterator<Item = PackId>, mut visit: impl FnMut(&Listing)) -> Result<()> {
        self.catalog.scan(packs.filter(|pack| self.inventory.contains_key(pack)), |listing| {
            match listing {
                Ok(listing) if self.inventory[&listing.pack].fit(&listing) => visit(&listing),
                Ok(listing) => {
                    tracing::warn!(object = pack_object(listing.pack), "ignoring a truncated pack")
                }
                Err(error @ Error::NewerVersion { .. }) => return Err(error),
                Err(error) => tracing::warn!(%error, "ignoring a remote pack"),
            }
            Ok(())
        })
    }

    fn send(&self, uploader: &mut Uploader<'_>, pieces: &[Piece], holds: Holds) -> Result<()> {
        let (packs, mut regrouper) = (&self.trees.packs, Regrouper::default());
        for batch in pieces.chunks(BATCH_FRAMES) {
            let opened = batch.par_iter().map(|piece| {
                piece
                    .open(&packs.read_stored(piece.at)?, holds)
                    .map_err(|cause| packs.damaged(piece.at, cause))
            });
            uploader.add(regrouper.add(opened.collect::<Result<_>>()?), holds)?;
        }
        uploader.add(regrouper.finish(), holds)
    }
}

impl Visitor for Push<'_> {
    fn branches(&mut self, hashes: &[Hash], level: u8) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for &hash in hashes {
            let at = self.trees.entry(hash)?.frame;
            nodes.push(self.trees.node_at(at, hash, level)?);
            self.branches.push((hash, at));
        }
        Ok(nodes)
    }

    fn round(&mut self, hashes: &[Hash]) -> Result<()> {
        let trees = &self.trees;
        let leaves = hashes.par_iter().map(|&hash| {
            let entry = trees.entry(hash)?;
            let (at, node) = (entry.frame, trees.node_at(entry.frame, hash, 0)?);
            Ok(Leaf { at, node, runs: trees.follow(hash, entry)? })
        });
        let leaves: Vec<Leaf> = leaves.collect::<Result<_>>()?;
        let mut nodes = std::mem::take(&mut self.branches);
        nodes.extend(hashes.iter().zip(&leaves).map(|(&hash, leaf)| (hash, leaf.at)));

        let mut missing: HashSet<_> = nodes.iter().map(|&(hash, _)| hash).collect();
        missing.extend(leaves.iter().flat_map(|leaf| leaf.node.present()).map(|(_, hash)| hash));
        let mut used = Vec::new();
        self.scan(self.inventory.keys().copied().filter(|pack| !self.sparse.contains(pack)), |listing| {
            let listed = listing.frames.iter().flat_map(|frame| &frame.hashes);
            if listed.filter(|&hash| missing.remove(hash)).count() > 0 {
                used.push((listing.pack, listing.holds));
            }
        })?;
        self.used.extend(used);

        nodes.retain(|(hash, _)| missing.remove(hash));
        let nodes: Vec<_> =
            nodes.into_iter().map(|(hash, at)| Piece { at, wanted: vec![(0, hash)] }).collect();
        self.session.meter.expect(missing.len() as u64 * BLOCK_BYTES);
        let blocks = pieces(leaves, missing)?;
        let mut uploader = Uploader::new(self.session, self.catalog);
        self.send(&mut uploader, &blocks, Holds::Blocks)?;
        self.send(&mut uploader, &nodes, Holds::Nodes)?;
        for (pack, holds, sizes) in uploader.finish()? {
            self.inventory.insert(pack, sizes);
            self.used.insert(pack, holds);
            self.sent_packs += 1;
        }
        Ok(())
    }
}

/// The frames that hold the missing blocks, in the order in which the disk first uses them, which is the
/// order in which a lazy disk reads ahead.
fn pieces(leaves: Vec<Leaf>, mut missing: HashSet<Hash>) -> Result<Vec<Piece>> {
    let (mut pieces, mut numbers) = (Vec::new(), HashMap::new());
    for leaf in leaves {
        let places = places_of(&leaf.runs);
        for (position, hash) in leaf.node.present().filter(|(_, hash)| missing.remove(hash)) {
            let place = places[position].ok_or(Error::NotIndexed { object: "block", hash })?;
            let number = *numbers.entry(place.frame).or_insert_with(|| {
                pieces.push(Piece { at: place.frame, wanted: Vec::new() });
                pieces.len() - 1
            });
            pieces[number].wanted.push((place.slot, hash));
        }
    }
    pieces.iter_mut().for_each(|piece| piece.wanted.sort_unstable_by_key(|&(slot, _)| slot));
    Ok(pieces)
}
