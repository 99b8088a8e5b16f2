//! The index: where each block and each node is.

mod database;
mod entry;
mod rebuild;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, RwLock};

use blake3::Hash;

use self::database::{Database, Family};
pub(super) use self::entry::{Entries, NodeEntry, Place, Places, places_of, runs_of};
use super::list_dir;
use crate::error::Result;
use crate::sync::{lock, read, write};

/// Opening replays the write-ahead log, so an ingest leaves no more than this in it.
const MAX_UNFLUSHED_ENTRIES: u64 = 4096;
/// How many entries are deleted in one write.
const PURGE_BATCH: usize = 1 << 16;

/// The database is opened on first use, since a restore from a warm cache never needs it.
pub(super) struct Index {
    path: PathBuf,
    pack_dir: PathBuf,
    database: RwLock<Option<Database>>,
    /// Held by every write, so that a collection can read an entry and then replace it.
    writing: Mutex<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

impl Index {
    pub(super) fn new(path: PathBuf, pack_dir: PathBuf) -> Self {
        Self { path, pack_dir, database: RwLock::new(None), writing: Mutex::new(()) }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn blocks(&self, hashes: &[Hash]) -> Result<Vec<Option<Place>>> {
        self.with(Access::Read, |database| database.get(Family::Blocks, hashes, Place::decode))
    }

    pub(super) fn nodes(&self, hashes: &[Hash]) -> Result<Vec<Option<NodeEntry>>> {
        self.with(Access::Read, |database| database.get(Family::Nodes, hashes, NodeEntry::decode))
    }

    pub(super) fn for_each_node(&self, mut visit: impl FnMut(Hash, NodeEntry)) -> Result<()> {
        self.with(Access::Read, |database| {
            database.scan(Family::Nodes, &[], &mut |hash, value| {
                NodeEntry::decode(value).into_iter().for_each(|entry| visit(hash, entry));
                true
            })
        })
    }

    /// Adds `entries` atomically and durably. Their packs must be durable already.
    pub(super) fn insert(&self, entries: &Entries) -> Result<()> {
        let _writing = lock(&self.writing);
        self.with(Access::Write, |database| database.insert(entries))
    }

    /// Like [`Self::insert`], with no other write between the lookups that `entries` makes and its own.
    pub(super) fn insert_alone(&self, entries: impl FnOnce() -> Result<Entries>) -> Result<()> {
        let _writing = lock(&self.writing);
        let entries = entries()?;
        self.with(Access::Write, |database| database.insert(&entries))
    }

    /// Deletes the entries that are stale.
    pub(super) fn purge(
        &self,
        is_stale_block: impl Fn(Place) -> bool,
        is_stale_node: impl Fn(NodeEntry) -> bool,
    ) -> Result<()> {
        self.purge_family(Family::Nodes, NodeEntry::decode, is_stale_node)?;
        self.purge_family(Family::Blocks, Place::decode, is_stale_block)?;
        self.with(Access::Write, |database| database.flush_beyond(0))
    }

    /// Moves a long write-ahead log into tables, which are smaller and need no replay.
    pub(super) fn settle(&self) -> Result<()> {
        self.with(Access::Write, |database| database.flush_beyond(MAX_UNFLUSHED_ENTRIES))
    }

    /// Makes the index anew from the packs. Its other users wait meanwhile.
    pub(super) fn rebuild(&self) -> Result<()> {
        let mut database = write(&self.database);
        *database = None;
        rebuild::rebuild(&self.path, &self.pack_dir)
    }

    fn purge_family<T>(
        &self,
        family: Family,
        decode: fn(&[u8]) -> Option<T>,
        is_stale: impl Fn(T) -> bool,
    ) -> Result<()> {
        let (mut from, mut deleted) = (Vec::new(), 0);
        loop {
            let mut stale = Vec::new();
            self.with(Access::Read, |database| {
                database.scan(family, &from, &mut |hash, value| {
                    if decode(value).is_some_and(&is_stale) {
                        stale.push(hash);
                    }
                    stale.len() < PURGE_BATCH
                })
            })?;
            let Some(last) = stale.last() else { break };
            from = [&last.as_bytes()[..], &[0]].concat();
            // An ingest may have replaced an entry since the scan.
            let _writing = lock(&self.writing);
            self.with(Access::Write, |database| {
                let current = stale.iter().zip(database.get(family, &stale, decode)?);
                database.delete(family, current.filter_map(|(&hash, entry)| is_stale(entry?).then_some(hash)))
            })?;
            deleted += stale.len() as u64;
        }
        self.with(Access::Write, |database| database.compact_after(family, deleted))
    }

    fn with<T>(&self, access: Access, operation: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let serves = |database: &Database| database.is_writable || access == Access::Read;
        let result = loop {
            if let Some(database) = &*read(&self.database)
                && serves(database)
            {
                break operation(database);
            }
            let mut database = write(&self.database);
            if !database.as_ref().is_some_and(serves) {
                *database = None;
                *database = Some(self.open(access)?);
            }
        };
        // After one failed write RocksDB refuses all others, until it is reopened.
        result.inspect_err(|_| *write(&self.database) = None)
    }

    fn open(&self, access: Access) -> Result<Database> {
        let is_empty = |dir| list_dir(dir).map(|entries| entries.is_empty());
        if !(rebuild::exists(&self.path) || is_empty(&self.pack_dir)? && is_empty(&self.path)?) {
            tracing::warn!("{} is missing, so it is rebuilt from the packs", self.path.display());
            rebuild::rebuild(&self.path, &self.pack_dir)?;
        }
        match Database::open(&self.path, true) {
            Err(error) if error.is_full() && access == Access::Read => {
                Database::open(&self.path, false).map_err(|_| error)
            }
            result => result,
        }
    }
}
