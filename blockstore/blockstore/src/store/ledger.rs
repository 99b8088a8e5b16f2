//! What this process is using, and so what a collection must leave alone.
//!
//! A [`Pin`] keeps a manifest, and a [`Claims`] keeps the packs that one operation has met. A collection
//! spares whatever was in use at any moment since it began, since its marks know nothing of that.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard};

use super::manifest::Manifest;
use crate::pack::PackId;
use crate::sync::lock;
use crate::{ManifestId, Result};

struct Uses<T> {
    counts: HashMap<T, usize>,
    /// Present while a collection runs.
    spared: Option<HashSet<T>>,
}

impl<T> Default for Uses<T> {
    fn default() -> Self {
        Self { counts: HashMap::new(), spared: None }
    }
}

impl<T: Copy + Eq + Hash> Uses<T> {
    fn add(&mut self, item: T) {
        *self.counts.entry(item).or_default() += 1;
        if let Some(spared) = &mut self.spared {
            spared.insert(item);
        }
    }

    fn remove(&mut self, item: T) {
        if let Some(count) = self.counts.remove(&item).filter(|&count| count > 1) {
            self.counts.insert(item, count - 1);
        }
    }

    fn start_sparing(&mut self) {
        self.spared = Some(self.counts.keys().copied().collect());
    }

    fn is_spared(&self, item: T) -> bool {
        self.spared.as_ref().is_some_and(|spared| spared.contains(&item))
    }
}

#[derive(Default)]
struct PackUses {
    uses: Uses<PackId>,
    /// How many collections have ended.
    epoch: u64,
    /// When each pack was given up. An operation that began by then may have read index entries that lead
    /// to it and have since been changed.
    retired: HashMap<PackId, u64>,
}

#[derive(Default)]
pub(super) struct Ledger {
    manifests: Arc<Mutex<Uses<ManifestId>>>,
    packs: Arc<Mutex<PackUses>>,
    collecting: Mutex<()>,
}

impl Ledger {
    /// The pin counts before `manifest` runs, so a collection cannot delete the file that it reads or writes.
    pub(super) fn pin(&self, id: ManifestId, manifest: impl FnOnce() -> Result<Manifest>) -> Result<Pin> {
        lock(&self.manifests).add(id);
        let count = Arc::new(Count { id, uses: Arc::clone(&self.manifests) });
        Ok(Pin { count, contents: manifest()? })
    }

    pub(super) fn claims(&self) -> Claims {
        Claims { packs: Arc::clone(&self.packs), epoch: lock(&self.packs).epoch, claimed: HashSet::new() }
    }

    /// Waits for any other collection to end.
    pub(super) fn begin_collection(&self) -> Collection<'_> {
        let turn = lock(&self.collecting);
        lock(&self.packs).uses.start_sparing();
        lock(&self.manifests).start_sparing();
        Collection { ledger: self, _turn: turn }
    }
}

/// Keeps a manifest, and all that it holds, from collection until the last clone is dropped.
#[derive(Clone)]
pub struct Pin {
    count: Arc<Count>,
    pub(super) contents: Manifest,
}

struct Count {
    id: ManifestId,
    uses: Arc<Mutex<Uses<ManifestId>>>,
}

impl Drop for Count {
    fn drop(&mut self) {
        lock(&self.uses).remove(self.id);
    }
}

impl Pin {
    /// The manifest.
    pub fn manifest(&self) -> ManifestId {
        self.count.id
    }

    /// The length of its contents in bytes.
    #[allow(clippy::len_without_is_empty, reason = "a disk is not a collection")]
    pub fn len(&self) -> u64 {
        self.contents.len
    }
}

impl fmt::Debug for Pin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Pin({})", self.manifest())
    }
}

/// The packs that one operation relies on.
pub(super) struct Claims {
    packs: Arc<Mutex<PackUses>>,
    epoch: u64,
    claimed: HashSet<PackId>,
}

impl Claims {
    /// Returns false if a collection has given the pack up.
    pub(super) fn claim(&mut self, pack: PackId) -> bool {
        if !self.claimed.contains(&pack) {
            let mut packs = lock(&self.packs);
            if packs.retired.get(&pack).is_some_and(|&epoch| epoch >= self.epoch) {
                return false;
            }
            packs.uses.add(pack);
            self.claimed.insert(pack);
        }
        true
    }
}

impl Drop for Claims {
    fn drop(&mut self) {
        let mut packs = lock(&self.packs);
        self.claimed.iter().for_each(|&pack| packs.uses.remove(pack));
    }
}

/// The one running collection.
pub(super) struct Collection<'a> {
    ledger: &'a Ledger,
    _turn: MutexGuard<'a, ()>,
}

impl Collection<'_> {
    /// Runs `delete` unless the manifest has been in use. Returns whether it ran.
    pub(super) fn delete_manifest(
        &self,
        id: ManifestId,
        delete: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let manifests = lock(&self.ledger.manifests);
        if manifests.is_spared(id) { Ok(false) } else { delete().map(|()| true) }
    }

    pub(super) fn is_spared(&self, pack: PackId) -> bool {
        lock(&self.ledger.packs).uses.is_spared(pack)
    }

    /// Runs `change` on those of `packs` that have not been in use, while nobody can claim any.
    pub(super) fn while_unclaimed<T>(
        &self,
        packs: &[PackId],
        change: impl FnOnce(&[PackId]) -> Result<T>,
    ) -> Result<T> {
        change(&unspared(&lock(&self.ledger.packs), packs))
    }

    /// Like [`Self::while_unclaimed`], and then gives those packs up. Returns which they were.
    pub(super) fn retire(
        &self,
        packs: &[PackId],
        forward: impl FnOnce(&[PackId]) -> Result<()>,
    ) -> Result<Vec<PackId>> {
        let mut state = lock(&self.ledger.packs);
        let (packs, epoch) = (unspared(&state, packs), state.epoch);
        forward(&packs)?;
        state.retired.extend(packs.iter().map(|&pack| (pack, epoch)));
        Ok(packs)
    }
}

fn unspared(state: &PackUses, packs: &[PackId]) -> Vec<PackId> {
    packs.iter().copied().filter(|&pack| !state.uses.is_spared(pack)).collect()
}

impl Drop for Collection<'_> {
    fn drop(&mut self) {
        lock(&self.ledger.manifests).spared = None;
        let mut packs = lock(&self.ledger.packs);
        packs.uses.spared = None;
        packs.epoch += 1;
    }
}
