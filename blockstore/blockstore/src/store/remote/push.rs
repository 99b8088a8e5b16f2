//! Sending a remote what it lacks of some manifests.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;

use blake3::Hash;
use rayon::prelude::*;

use super::catalog::{Catalog, Sizes};
use super::closure::{self, Closure};
use super::frames::{Piece, Regrouper};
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
use crate::{BLOCK_BYTES, Meter, Pin, Store};

/// How many frames are read and checked in parallel.
const BATCH_FRAMES: usize = 128;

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
            inventory: catalog.inventory()?,
            catalog: &catalog,
            branches: Vec::new(),
            used: BTreeMap::new(),
            sent_packs: 0,
        };
        // A push that was killed may have left a listing whose name is not durable yet.
        if let Some(folder) = remote.clients.folder.as_ref().filter(|_| !push.inventory.is_empty()) {
            sync_dir(&folder.join("packs"))?;
        }
        manifests.iter().try_for_each(|pin| push.manifest(pin))?;
        let (bytes, requests) = (session.sent_bytes.load(Relaxed), session.requests.load(Relaxed));
        Ok(Transferred { bytes, packs: push.sent_packs, requests })
    }
}

struct Push<'a> {
    trees: Trees<'a>,
    session: &'a Session<'a>,
    catalog: &'a Catalog<'a>,
    inventory: BTreeMap<PackId, Sizes>,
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
    fn manifest(&mut self, pin: &Pin) -> Result<()> {
        if self.is_complete(pin)? {
            // As above, for the manifest's name.
            return self
                .session
                .remote
                .clients
                .folder
                .iter()
                .try_for_each(|dir| sync_dir(&dir.join("manifests")));
        }
        walk(pin.contents.root, self)?;
        let closure = Closure { manifest: pin.contents, packs: std::mem::take(&mut self.used) };
        self.session.wait(&self.session.start_put(vec![(closure::object(pin.manifest()), closure.encode())])?)
    }

    fn is_complete(&self, pin: &Pin) -> Result<bool> {
        let closure = match closure::find(self.session, pin.manifest()) {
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
        self.scan(self.inventory.keys().copied(), |listing| {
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
