//! Keeping a store within its budget, and deleting and mending the bucket's objects.

use std::fs;
use std::io::ErrorKind;

use super::super::fetcher::whole_frames;
use super::super::session::Session;
use super::send::upload;
use super::{Bucket, ObjectId, note};
use crate::error::{Context, Result};
use crate::format::narrow;
use crate::pack::{PACK_HEADER_BYTES, PackId};
use crate::store::inventory::{inventory, metadata};
use crate::store::list_dir;
use crate::store::tree::{damage_marker, remote_note};
use crate::{Meter, Store};

impl Bucket {
    /// The objects that `store` counts on, or is yet to send. A collection of the store makes them fewer.
    pub fn needed_by(&self, store: &Store) -> Result<Vec<ObjectId>> {
        Ok(inventory(&store.pack_dir)?.iter().map(|pack| ObjectId(pack.id.0)).collect())
    }

    /// Deletes from `store` the packs that are in the bucket too: those that are damaged, and then the least recently
    /// read until all packs fit `budget_bytes`. Their notes stay. Returns the bytes deleted.
    pub fn trim(&self, store: &Store, budget_bytes: u64) -> Result<u64> {
        let (dir, mut total, mut spare) = (&store.pack_dir, 0, Vec::new());
        for pack in inventory(dir)?.into_iter().filter(|pack| pack.is_local) {
            total += pack.stored_bytes;
            if note::is_shared(&remote_note(dir, pack.id)) {
                let read = metadata(&pack.id.path(dir))?.and_then(|file| file.accessed().ok());
                let is_sound = !damage_marker(dir, pack.id).exists();
                spare.push((is_sound, read.max(Some(pack.modified)), pack.id, pack.stored_bytes));
            }
        }
        spare.sort_unstable();
        let mut deleted = 0;
        for (is_sound, _, pack, bytes) in spare {
            if is_sound && total - deleted <= budget_bytes {
                break;
            }
            for path in [pack.path(dir), damage_marker(dir, pack)] {
                match fs::remove_file(&path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    result => result.context("remove", &path)?,
                }
            }
            deleted += bytes;
        }
        Ok(deleted)
    }

    /// One that is gone already is no failure.
    pub fn delete(&self, objects: &[ObjectId]) -> Result<()> {
        Session::new(&self.0, &Meter::default()).delete_each(objects.iter().map(ObjectId::to_string))
    }

    /// The objects that readers of `store` have found damaged or missing since the last call.
    pub fn take_suspects(&self, store: &Store) -> Result<Vec<ObjectId>> {
        let suspects = list_dir(store.cache.dir())?.into_iter().filter_map(|path| {
            let digits = path.file_name()?.to_str()?.strip_suffix(".suspect")?;
            let id = u64::from_str_radix(digits, 16).ok()?;
            fs::remove_file(&path).ok().map(|()| ObjectId(id))
        });
        Ok(suspects.collect())
    }

    /// Writes a pack to the bucket anew. Returns false unless `store` has all of it intact.
    pub fn send_again(&self, store: &Store, id: ObjectId) -> Result<bool> {
        let (pack, start) = (PackId(id.0), narrow(PACK_HEADER_BYTES));
        let Ok(bytes) = fs::read(pack.path(&store.pack_dir)) else { return Ok(false) };
        let frames = bytes.get(start..).filter(|frames| !frames.is_empty());
        if frames.is_none_or(|frames| whole_frames(frames, pack, narrow(start)) != frames.len()) {
            return Ok(false);
        }
        upload(&Session::new(&self.0, &Meter::default()), [Ok((pack, bytes))].into_iter()).map(|()| true)
    }
}
