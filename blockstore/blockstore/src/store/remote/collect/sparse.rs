//! The list of sparse packs: those of which the names need less than half.
//!
//! A pack is freed only whole, since lazy disks read its frames by their offsets. A few blocks that each generation of an
//! image shares with the one before would so keep every pack for ever. A push therefore sends again what it finds only
//! in sparse packs, and those are freed once the older names have been replaced. The list is only advice.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use blake3::Hash;

use super::super::catalog::Catalog;
use super::super::closure::Closure;
use super::super::download::Downloader;
use super::super::frames::Opened;
use super::super::listing::Holds;
use super::super::sealed::{seal, unseal};
use super::super::session::{Part, Session};
use super::super::walk::{Visitor, walk};
use crate::Store;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::pack::PackId;
use crate::store::node::Node;

const FORMAT: Format = Format { name: "list of sparse packs", magic: *b"RWRMSPRS", version: 1 };
const OBJECT: &str = "sparse";
const MAX_BYTES: u64 = 32 << 20;
/// One name in this many is counted, to save memory. A full pack has at least 4,096.
const SAMPLING: u8 = 16;

/// The packs that the last collection found sparse. A list that is damaged counts as empty.
pub(in super::super) fn read(session: &Session<'_>) -> Result<BTreeSet<PackId>> {
    let bytes = session.get(OBJECT, Part::Whole { max_bytes: MAX_BYTES })?;
    Ok(bytes.and_then(|bytes| decode(&bytes).ok()).unwrap_or_default())
}

fn decode(bytes: &[u8]) -> Result<BTreeSet<PackId>> {
    unseal(&FORMAT, bytes, Path::new(OBJECT), |mut fields| {
        Some(std::iter::from_fn(|| fields.u64().map(PackId)).collect())
    })
}

/// Finds the sparse packs of these manifests by reading their trees, and writes the list.
pub(super) fn update(
    store: &Store,
    session: &Session<'_>,
    catalog: &Catalog<'_>,
    closures: &[Closure],
) -> Result<BTreeSet<PackId>> {
    let mut downloader = Downloader { session, catalog, cache_dir: store.cache.dir(), packs: HashSet::new() };
    let (mut needed, mut seen_leaves) = (HashSet::new(), HashSet::new());
    let mut packs: BTreeSet<_> = closures.iter().flat_map(|closure| closure.packs.keys().copied()).collect();
    for closure in closures {
        let mut counter = Counter {
            downloader: &mut downloader,
            closure,
            needed: &mut needed,
            seen_leaves: &mut seen_leaves,
        };
        match walk(closure.manifest.root, &mut counter) {
            Ok(()) => {}
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => {
                tracing::warn!(%error, "a tree at the remote cannot be read, so its packs count as full");
                packs.retain(|pack| !closure.packs.contains_key(pack));
            }
        }
    }

    let mut sparse = BTreeSet::new();
    catalog.scan(packs, |listing| {
        // A pack whose listing cannot be read is of no use to a push anyway.
        let Ok(listing) = listing else { return Ok(()) };
        let sample = listing.frames.iter().flat_map(|frame| &frame.hashes).filter(|hash| is_sampled(hash));
        let (used, unused): (Vec<&Hash>, Vec<&Hash>) = sample.partition(|&hash| needed.contains(hash));
        if used.len() < unused.len() {
            sparse.insert(listing.pack);
        }
        Ok(())
    })?;
    let ids: Vec<u8> = sparse.iter().flat_map(|pack| pack.0.to_le_bytes()).collect();
    session.wait(&session.start_put(vec![(OBJECT.to_owned(), seal(&FORMAT, &ids))])?)?;
    Ok(sparse)
}

fn is_sampled(hash: &Hash) -> bool {
    hash.as_bytes()[0].is_multiple_of(SAMPLING)
}

/// Notes the sampled blocks and nodes of one tree at the remote.
struct Counter<'a, 'b> {
    downloader: &'a mut Downloader<'b>,
    closure: &'a Closure,
    needed: &'a mut HashSet<Hash>,
    /// Those of earlier trees too, which are not fetched again.
    seen_leaves: &'a mut HashSet<Hash>,
}

impl Counter<'_, '_> {
    fn fetch(&mut self, hashes: HashSet<Hash>, level: u8) -> Result<Vec<Node>> {
        self.needed.extend(hashes.iter().copied().filter(is_sampled));
        let remote = self.downloader.session.remote;
        let pieces = self.downloader.locate(self.closure, Holds::Nodes, hashes, |_| Ok(()))?;
        let mut nodes = Vec::new();
        self.downloader.fetch(&pieces, Holds::Nodes, |opened| {
            for piece in opened {
                let Opened::Node(hash, bytes) = piece else { continue };
                let node = Node::decode(&bytes, hash, level);
                nodes.push(node.ok_or_else(|| self.closure.damaged(remote, "its tree is malformed"))?);
            }
            Ok(())
        })?;
        Ok(nodes)
    }
}

impl Visitor for Counter<'_, '_> {
    fn branches(&mut self, hashes: &[Hash], level: u8) -> Result<Vec<Node>> {
        self.fetch(hashes.iter().copied().collect(), level)
    }

    fn round(&mut self, leaves: &[Hash]) -> Result<()> {
        let unseen: HashSet<_> =
            leaves.iter().copied().filter(|leaf| !self.seen_leaves.contains(leaf)).collect();
        for leaf in self.fetch(unseen, 0)? {
            self.needed.extend(leaf.present().map(|(_, block)| block).filter(is_sampled));
        }
        self.seen_leaves.extend(leaves);
        Ok(())
    }
}
