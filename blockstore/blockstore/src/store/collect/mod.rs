//! Collection: mark and sweep, beside running ingests and readers.
//!
//! 1. The ledger starts to note every manifest and pack that this process uses. Those are spared.
//! 2. The other manifests that are not roots are deleted, durably, so that none can be taken up again.
//! 3. The remaining ones are marked. Any published later consists of these and of spared packs.
//! 4. Packs with no marks are deleted. That needs no free space.
//! 5. What is live in sparse, small and damaged packs moves to new ones, and those are deleted too.
//! 6. The index forgets the deleted packs. Until then, an entry that leads to one counts as absent.

mod readers;
mod repack;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;

use serde::{Deserialize, Serialize};

use self::readers::Readers;
use super::Store;
use super::inventory::{PackFile, inventory};
use super::ledger::Collection;
use super::manifest::Manifest;
use super::marks::Marks;
use super::tree::{Trees, damage_marker, remote_note};
use crate::decoded::Decoded;
use crate::error::{Context, Error, Result};
use crate::files::sync_dir;
use crate::pack::{PACK_HEADER_BYTES, PackId};
use crate::{ManifestId, Meter, sparse};

/// A pack is rewritten once this many percent of it are dead.
const DEAD_PERCENT: u64 = 10;
/// A pack that a reader has pinned stays until a later collection, so rewriting it takes more space first.
const PINNED_DEAD_PERCENT: u64 = 50;
/// Packs below this size are merged once there are enough of them.
const SMALL_PACK_BYTES: u64 = 2 << 20;
const MIN_SMALL_PACKS: usize = 16;

/// What a collection did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Collected {
    /// By how much the packs shrank.
    pub freed_bytes: u64,
    /// Packs that were deleted, whether dead or rewritten.
    pub deleted_packs: u64,
    /// Packs that were written.
    pub written_packs: u64,
    /// Packs that only readers or other work in progress still need. A later collection frees them.
    pub deferred_bytes: u64,
    /// Whether the disk was too full to rewrite packs, so that holes were punched in them instead.
    pub lacked_space: bool,
}

impl Store {
    /// Deletes all that neither `roots` nor a [`Pin`](crate::Pin) leads to. `roots` is called once the
    /// collection has begun, so it must see every manifest whose pin was dropped before that.
    ///
    /// If the tree of a root cannot be read, no data is deleted.
    pub fn collect(
        &self,
        roots: impl FnOnce() -> Result<Vec<ManifestId>>,
        meter: &Meter,
    ) -> Result<Collected> {
        let collection = self.ledger.begin_collection();
        let packs = inventory(&self.pack_dir)?;
        let (trees, mut marks) =
            (Trees::new(&self.index, self.packs(), &self.pack_dir, None), Marks::default());
        for id in self.delete_manifests(&collection, roots()?.into_iter().collect())? {
            Manifest::load(&self.manifest_dir, id)
                .and_then(|manifest| marks.add_manifest(&trees, &manifest, meter))
                .map_err(|cause| match cause {
                    Error::Cancelled => cause,
                    _ => Error::Unmarkable { id, cause: Box::new(cause) },
                })?;
        }
        drop(trees);
        let readers = Readers::survey(&self.pack_dir)?;
        let (retired, outcome) = Default::default();
        Sweep { store: self, collection, marks, readers, packs, retired, outcome, written_bytes: 0 }
            .run(meter)
    }

    /// Returns the manifests to mark.
    fn delete_manifests(
        &self,
        collection: &Collection<'_>,
        mut kept: HashSet<ManifestId>,
    ) -> Result<HashSet<ManifestId>> {
        for id in self.manifests()? {
            let path = self.manifest_dir.join(id.to_string());
            let delete = || {
                self.evict(id)?;
                fs::remove_file(&path).context("remove", &path)
            };
            if !kept.contains(&id) && !collection.delete_manifest(id, delete)? {
                kept.insert(id);
            }
        }
        sync_dir(&self.manifest_dir)?;
        Ok(kept)
    }
}

struct Sweep<'a> {
    store: &'a Store,
    collection: Collection<'a>,
    marks: Marks,
    readers: Readers,
    /// As they were when the collection began.
    packs: Vec<PackFile>,
    retired: HashSet<PackId>,
    outcome: Collected,
    written_bytes: u64,
}

impl Sweep<'_> {
    fn run(mut self, meter: &Meter) -> Result<Collected> {
        let is_dead = |pack: &&PackFile| self.marks.within(pack.id).next().is_none();
        let dead: Vec<_> = self.packs.iter().filter(is_dead).map(|pack| pack.id).collect();
        let unread: Vec<_> = dead.iter().copied().filter(|&pack| !self.readers.have(pack)).collect();
        self.delete(&self.collection.retire(&unread, |_| Ok(()))?)?;
        self.outcome.deferred_bytes +=
            self.bytes_of(|pack| dead.contains(&pack) && !self.retired.contains(&pack));

        let sparse = self.worth_rewriting()?;
        match self.repack(&sparse, meter) {
            Err(error) if error.is_full() => {
                self.outcome.lacked_space = true;
                self.store.trim_cache(0)?;
                self.punch_holes(&sparse)?;
            }
            result => result?,
        }
        match self.purge_index() {
            Err(error) if error.is_full() => self.outcome.lacked_space = true,
            result => result?,
        }
        self.outcome.freed_bytes = self.outcome.freed_bytes.saturating_sub(self.written_bytes);
        Ok(self.outcome)
    }

    fn worth_rewriting(&self) -> Result<Vec<PackId>> {
        let (mut sparse, mut small) = (HashSet::new(), Vec::new());
        // A copy of a pack that is in a fleet's bucket would be sent there too.
        let is_only_here =
            |pack: &&PackFile| pack.is_local && !remote_note(&self.store.pack_dir, pack.id).exists();
        for pack in self.packs.iter().filter(is_only_here).filter(|pack| !self.collection.is_spared(pack.id))
        {
            let (mut bytes, mut blocks) = (0, 0);
            for (frame, slots) in self.marks.within(pack.id) {
                bytes += u64::from(frame.len);
                blocks += u64::from(slots.count_ones());
            }
            if bytes == 0 {
                continue;
            }
            let percent = |part: u64, whole: u64| (part * 100).checked_div(whole).unwrap_or(100);
            let live = percent(bytes + PACK_HEADER_BYTES, pack.len)
                .min(percent(blocks, pack.blocks(&self.store.pack_dir)?));
            let is_pinned = self.readers.have(pack.id);
            if live <= 100 - if is_pinned { PINNED_DEAD_PERCENT } else { DEAD_PERCENT }
                || damage_marker(&self.store.pack_dir, pack.id).exists()
            {
                sparse.insert(pack.id);
            } else if pack.len < SMALL_PACK_BYTES && !is_pinned {
                small.push(pack.id);
            }
        }
        if small.len() >= MIN_SMALL_PACKS {
            sparse.extend(small);
        }
        Ok(self.packs.iter().map(|pack| pack.id).filter(|pack| sparse.contains(pack)).collect())
    }

    /// Deletes the files of packs that were retired, unless a reader has them.
    fn delete(&mut self, packs: &[PackId]) -> Result<()> {
        let (read, unread): (HashSet<_>, HashSet<_>) =
            packs.iter().copied().partition(|&pack| self.readers.have(pack));
        self.retired.extend(packs);
        let dir = &self.store.pack_dir;
        let files_of = |&pack: &PackId| {
            let decoded = Decoded::path(self.store.cache.boot_dir(), pack);
            [pack.path(dir), remote_note(dir, pack), damage_marker(dir, pack), decoded]
        };
        for path in unread.iter().flat_map(files_of) {
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result.context("remove", &path)?,
            }
        }
        self.outcome.deleted_packs += unread.len() as u64;
        self.outcome.freed_bytes += self.bytes_of(|pack| unread.contains(&pack));
        self.outcome.deferred_bytes += self.bytes_of(|pack| read.contains(&pack));
        // A map that is in use stays valid, so new readers would go on pinning the old packs.
        if read.is_empty() { Ok(()) } else { self.store.cache.drop_maps() }
    }

    /// Frees the dead frames of packs in place, which needs no space. Their places then lead to an error.
    fn punch_holes(&mut self, packs: &[PackId]) -> Result<()> {
        let is_ours = |pack: &PackId| !self.retired.contains(pack) && !self.readers.have(*pack);
        let packs: Vec<_> = packs.iter().copied().filter(is_ours).collect();
        self.collection.while_unclaimed(&packs, |packs| {
            packs.iter().try_for_each(|&pack| {
                let path = pack.path(&self.store.pack_dir);
                let file = File::options().write(true).open(&path).context("open", &path)?;
                let len = file.metadata().context("inspect", &path)?.len();
                let live = self.marks.within(pack).map(|(frame, _)| (frame.offset.into(), frame.len.into()));
                let mut start = PACK_HEADER_BYTES;
                for (offset, len) in live.chain([(len, 0)]) {
                    if start < offset {
                        sparse::punch(&file, start..offset).context("punch a hole in", &path)?;
                    }
                    start = offset + len;
                }
                Ok(())
            })
        })?;
        let after = inventory(&self.store.pack_dir)?.into_iter().filter(|pack| packs.contains(&pack.id));
        let after = after.map(|pack| pack.stored_bytes).sum();
        self.outcome.freed_bytes += self.bytes_of(|pack| packs.contains(&pack)).saturating_sub(after);
        Ok(())
    }

    /// This also clears up after a collection that was interrupted.
    fn purge_index(&self) -> Result<()> {
        if self.retired.is_empty() {
            return Ok(());
        }
        let dir = &self.store.pack_dir;
        let known: HashMap<_, _> =
            self.packs.iter().map(|pack| (pack.id, self.retired.contains(&pack.id))).collect();
        let newer = RefCell::new(HashMap::new());
        let is_gone = |pack: PackId| {
            let is_absent = || !pack.path(dir).exists() && !remote_note(dir, pack).exists();
            known
                .get(&pack)
                .copied()
                .unwrap_or_else(|| *newer.borrow_mut().entry(pack).or_insert_with(is_absent))
        };
        self.store.index.purge(
            |place| is_gone(place.frame.pack),
            |entry| {
                // A live leaf may have hints to a pack that is gone, if its blocks have other copies.
                let is_newer = !known.contains_key(&entry.frame.pack) && !is_gone(entry.frame.pack);
                !is_newer && self.marks.get(entry.frame).is_none() && entry.packs().into_iter().any(is_gone)
            },
        )
    }

    fn bytes_of(&self, is_meant: impl Fn(PackId) -> bool) -> u64 {
        self.packs.iter().filter(|pack| is_meant(pack.id)).map(|pack| pack.stored_bytes).sum()
    }
}
