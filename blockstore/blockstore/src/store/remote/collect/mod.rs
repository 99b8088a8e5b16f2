//! Freeing the packs that no name at a remote needs.
//!
//! Nobody takes a lock, so a crash leaves none. As in a fleet's bucket, a pack is first *set aside*, and deleted a
//! grace period later. These rules make that safe beside pushes and other collections:
//!
//! 1. A pack's mark is deleted only after the pack, and no pack's id is used again.
//! 2. A collection deletes a pack only if it knew of the mark *before* it read the names, and no name needs the pack.
//! 3. A push succeeds only if it finds no mark on its packs *after* it has written its name and its manifests.
//!
//! So either the push sees the mark and sends the data again, or the collection sees the name. That holds however
//! slow either is. The grace period is for those who do not follow rule 3: pulls and lazy disks of a name that has been
//! replaced, pushes that crash, and pushes of the first release. Those know of no marks, so a pack that is set aside
//! also loses its listing, without which they do not use it. If a name needs it after all, the listing is put back.
//!
//! Manifests and revisions are never deleted. They are small, and their names are used again.

pub(super) mod sparse;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::closure::{self, Closure};
use super::inventory::{self, PackObjects, mark_object};
use super::listing::{self, listing_object, pack_object};
use super::session::{Entry, Part, Session};
use super::{Remote, names};
use crate::error::{Context, Error, Result};
use crate::pack::PackId;
use crate::store::inventory::metadata;
use crate::store::list_dir;
use crate::store::tree::remote_note;
use crate::{ManifestId, Meter, Store};

/// The object that is written to read the remote's clock, by which all ages are judged.
const CLOCK: &str = "clock";
/// How many listings are held in memory while they are copied.
const BATCH_LISTINGS: usize = 16;
/// A temporary file in a folder may still be written to until it is this old.
const MIN_LEFTOVER_AGE: Duration = Duration::from_hours(1);
const NO_NAMES: &str = "it has no names, so nothing says what is needed; a backup's blocks are such a remote";

/// What a collection of a remote did. Sizes are those of packs with their listings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Swept {
    /// The packs that were deleted.
    pub deleted_packs: u64,
    /// All that was deleted.
    pub freed_bytes: u64,
    /// What nothing needs, and is kept for the grace period.
    pub waiting_bytes: u64,
    /// What a name needs, or a lazy disk in the collecting store.
    pub live_bytes: u64,
    /// The part of that in packs of which less than half is needed. Pushes no longer build on those.
    pub sparse_bytes: u64,
}

impl Store {
    /// Sets aside the packs at `remote` that are `grace` old and that no name there needs, and deletes those that were
    /// set aside `grace` ago. With no grace it does both at once. It keeps what this store's lazy disks read.
    ///
    /// It is safe beside pushes, pulls and other collections. If a name or its manifest cannot be read, it fails
    /// and deletes nothing. A manifest that was pushed and given no name is not needed.
    pub fn collect_remote(&self, remote: &Remote, grace: Duration, meter: &Meter) -> Result<Swept> {
        let session = Session::new(remote, meter);
        session.require_marker()?;
        session.ensure_marker()?;
        let now = session.touch(CLOCK)?;
        let packs = inventory::all_packs(&session)?;
        let mut collection =
            Collection { store: self, session: &session, grace, now, packs, needed: BTreeSet::new() };

        let mut closures = collection.read_names()?;
        let newly_marked = collection.set_aside()?;
        if !newly_marked.is_empty() {
            // Rule 2: a push may have published a name before these marks were there to be seen.
            closures = collection.read_names()?;
        }
        collection.put_back(&newly_marked)?;
        let mut swept = collection.delete(&newly_marked)?;
        if let Some(folder) = &remote.clients.folder {
            swept.freed_bytes += collection.delete_leftovers(&folder.join("packs"))?;
        }
        let sparse = sparse::update(self, &session, &Catalog::new(self, &session), &closures)?;
        swept.sparse_bytes =
            sparse.iter().filter_map(|pack| collection.packs.get(pack)).map(stored_bytes).sum();
        Ok(swept)
    }
}

struct Collection<'a> {
    store: &'a Store,
    session: &'a Session<'a>,
    grace: Duration,
    /// The remote's time when the collection began.
    now: SystemTime,
    /// As they were before the names were read.
    packs: BTreeMap<PackId, PackObjects>,
    needed: BTreeSet<PackId>,
}

impl Collection<'_> {
    /// Adds to the needed packs, and returns the manifests of all names.
    fn read_names(&mut self) -> Result<Vec<Closure>> {
        let location = &self.session.remote.location;
        let mut closures = BTreeMap::<ManifestId, Closure>::new();
        let mut has_names = false;
        for name in names::all(self.session)? {
            let mut read = || {
                let Some(record) = names::latest(self.session, &name)? else { return Ok(()) };
                has_names = true;
                for id in record.manifests {
                    closures.insert(id, closure::require(self.session, id)?);
                }
                Ok(())
            };
            read().map_err(|error| match error {
                Error::Cancelled | Error::NewerVersion { .. } => error,
                _ => location.error(format!("nothing is freed while {name} cannot be read: {error}")),
            })?;
        }
        if !has_names {
            return Err(location.error(NO_NAMES));
        }
        self.needed.extend(closures.values().flat_map(|closure| closure.packs.keys()));
        for &pack in self.packs.keys() {
            if metadata(&remote_note(&self.store.pack_dir, pack))?.is_some() {
                self.needed.insert(pack);
            }
        }
        Ok(closures.into_values().collect())
    }

    fn age(&self, modified: SystemTime) -> Duration {
        self.now.duration_since(modified).unwrap_or_default()
    }

    fn is_old(&self, entry: &Entry) -> bool {
        self.age(entry.modified) >= self.grace
    }

    /// Marks the unneeded packs, and takes their listings away. Returns the packs that it marked.
    fn set_aside(&self) -> Result<BTreeSet<PackId>> {
        let (mut listed, mut marked) = (Vec::new(), BTreeSet::new());
        for (&pack, objects) in self.packs.iter().filter(|(pack, _)| !self.needed.contains(pack)) {
            // A younger pack is likely to be that of a push under way, which would have to send it again.
            if !objects.pack.iter().chain(&objects.listing).all(|entry| self.is_old(entry)) {
                continue;
            }
            if objects.listing.is_some() {
                // If it has a mark too, its listing was put back or a crash came between. Its grace begins anew.
                listed.push(pack);
            } else if objects.mark.is_none() {
                // This must not replace the listing that another collection has just moved there.
                self.session.create(&mark_object(pack), Vec::new())?;
                marked.insert(pack);
            }
        }
        for batch in listed.chunks(BATCH_LISTINGS) {
            let copied = self.copy_listings(batch, listing_object, mark_object)?;
            self.session.delete_each(copied.iter().map(|&pack| listing_object(pack)))?;
            marked.extend(copied);
        }
        Ok(marked)
    }

    /// Gives their listings back to the needed packs that were set aside. Their marks stay, by rule 1.
    fn put_back(&self, newly_marked: &BTreeSet<PackId>) -> Result<()> {
        let mut hidden = Vec::new();
        for (&pack, objects) in self.packs.iter().filter(|(pack, _)| self.needed.contains(pack)) {
            if newly_marked.contains(&pack) || (objects.mark.is_some() && objects.listing.is_none()) {
                hidden.push(pack);
            }
        }
        for batch in hidden.chunks(BATCH_LISTINGS) {
            self.copy_listings(batch, mark_object, listing_object)?;
        }
        Ok(())
    }

    /// Copies each pack's listing, undecoded, from one object to another. Returns the packs that had one.
    fn copy_listings(
        &self,
        packs: &[PackId],
        from: fn(PackId) -> String,
        to: fn(PackId) -> String,
    ) -> Result<Vec<PackId>> {
        let parts =
            packs.iter().map(|&pack| (pack, from(pack), Part::Whole { max_bytes: listing::MAX_BYTES }));
        let (mut copied, mut writes) = (Vec::new(), Vec::new());
        self.session.get_each(parts, |pack, bytes| {
            if let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) {
                writes.push(self.session.start_put(vec![(to(pack), bytes)])?);
                copied.push(pack);
            }
            Ok(())
        })?;
        writes.iter().try_for_each(|write| self.session.wait(write))?;
        Ok(copied)
    }

    /// Deletes the unneeded packs whose grace is over, and counts all packs.
    fn delete(&self, newly_marked: &BTreeSet<PackId>) -> Result<Swept> {
        let (mut swept, mut due) = (Swept::default(), Vec::new());
        for (&pack, objects) in &self.packs {
            let is_due = if newly_marked.contains(&pack) {
                self.grace.is_zero()
            } else {
                objects.listing.is_none() && objects.mark.as_ref().is_some_and(|mark| self.is_old(mark))
            };
            if self.needed.contains(&pack) {
                swept.live_bytes += stored_bytes(objects);
            } else if is_due {
                swept.deleted_packs += u64::from(objects.pack.is_some());
                swept.freed_bytes += stored_bytes(objects);
                due.push(pack);
            } else {
                swept.waiting_bytes += stored_bytes(objects);
            }
        }
        // Rule 1: the marks go last.
        self.session.delete_each(due.iter().map(|&pack| pack_object(pack)))?;
        self.session.delete_each(due.iter().map(|&pack| mark_object(pack)))?;
        Ok(swept)
    }

    /// Deletes the files `ID.pack#N` that killed pushes left in a folder, which no list shows. Returns their size.
    fn delete_leftovers(&self, packs_dir: &Path) -> Result<u64> {
        let mut freed_bytes = 0;
        for path in list_dir(packs_dir)? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_temporary = name.split_once('#').is_some_and(|(object, number)| {
                inventory::parse_id(object, ".pack").is_some() && number.parse::<u32>().is_ok()
            });
            if is_temporary
                && let Some(file) = metadata(&path)?
                && self.age(file.modified().context("inspect", &path)?) >= self.grace.max(MIN_LEFTOVER_AGE)
            {
                match std::fs::remove_file(&path) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                    removed => removed.context("remove", &path)?,
                }
                freed_bytes += file.len();
            }
        }
        Ok(freed_bytes)
    }
}

fn stored_bytes(objects: &PackObjects) -> u64 {
    [&objects.pack, &objects.listing, &objects.mark].into_iter().flatten().map(|entry| entry.size).sum()
}
