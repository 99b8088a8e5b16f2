//! The RocksDB index: where each block and each node is.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};

use blake3::Hash;
use nix::errno::Errno;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB,
    DBCompressionType, LogLevel, Options, WriteBatch, WriteOptions,
};

use super::node::FANOUT;
use crate::error::{Context, Error, Result};
use crate::format::{Fields, narrow};
use crate::map::Run;
use crate::pack::{FRAME_BLOCKS, FrameRef, PackId};

const BLOCKS: &str = "blocks";
const NODES: &str = "nodes";
const CACHE_BYTES: usize = 64 << 20;
const MEMTABLE_BYTES: usize = 16 << 20;
/// Opening replays the write-ahead log, so an ingest leaves no more than this in it.
const MAX_UNFLUSHED_ENTRIES: u64 = 4096;

/// Where a block is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub frame: FrameRef,
    pub slot: u8,
}

/// The places of a leaf's blocks, by position.
pub(super) type Places = [Option<Place>; FANOUT];

impl Place {
    fn decode(value: &[u8]) -> Option<Self> {
        let mut fields = Fields(value);
        let place = Self { frame: FrameRef::decode(&mut fields)?, slot: fields.u8()? };
        (usize::from(place.slot) < FRAME_BLOCKS).then_some(place)
    }
}

/// Joins the places of a leaf's blocks into runs, numbered from the start of the leaf.
pub(super) fn runs_of(places: &Places) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (place, first_block) in places.iter().zip(0..) {
        let Some(Place { frame, slot }) = *place else { continue };
        let run = Run { first_block, blocks: 1, slot, frame };
        if !runs.last_mut().is_some_and(|last| last.extend(run)) {
            runs.push(run);
        }
    }
    runs
}

/// The reverse of [`runs_of`].
pub(super) fn places_of(runs: &[Run]) -> Places {
    let mut places = [None; FANOUT];
    for run in runs {
        for (position, slot) in run.range().zip(run.slot..) {
            places[narrow::<usize, _>(position)] = Some(Place { frame: run.frame, slot });
        }
    }
    places
}

/// Where a node is.
#[derive(PartialEq, Eq)]
pub(super) struct NodeEntry {
    pub frame: FrameRef,
    /// For a leaf, where its blocks were when the entry was written, which saves a lookup for each.
    pub hints: Vec<Run>,
}

impl NodeEntry {
    /// The packs that it leads to.
    pub(super) fn packs(&self) -> Vec<PackId> {
        let mut packs = vec![self.frame.pack];
        packs.extend(self.hints.iter().map(|run| run.frame.pack));
        packs.dedup();
        packs
    }

    fn encode(&self) -> Vec<u8> {
        let mut value = self.frame.encode().to_vec();
        for run in &self.hints {
            value.extend([narrow(run.first_block), run.blocks, run.slot]);
            value.extend(run.frame.encode());
        }
        value
    }

    fn decode(value: &[u8]) -> Option<Self> {
        let mut fields = Fields(value);
        let mut entry = Self { frame: FrameRef::decode(&mut fields)?, hints: Vec::new() };
        while let Some(first) = fields.u8() {
            let (blocks, slot, frame) = (fields.u8()?, fields.u8()?, FrameRef::decode(&mut fields)?);
            let end = |start: u8| usize::from(start) + usize::from(blocks);
            if end(first) > FANOUT || end(slot) > FRAME_BLOCKS {
                return None;
            }
            entry.hints.push(Run { first_block: first.into(), blocks, slot, frame });
        }
        Some(entry)
    }
}

/// Entries to be written together.
#[derive(Default)]
pub(super) struct Entries {
    pub blocks: HashMap<Hash, Place>,
    pub nodes: HashMap<Hash, NodeEntry>,
}

/// The database is opened on first use, since a restore from a warm cache never needs it.
pub(super) struct Index {
    path: PathBuf,
    database: RwLock<Option<Database>>,
}

struct Database(DB);

impl Database {
    fn family(&self, name: &str) -> &ColumnFamily {
        self.0.cf_handle(name).expect("both column families are created on opening")
    }
}

impl Index {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, database: RwLock::new(None) }
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn blocks(&self, hashes: &[Hash]) -> Result<Vec<Option<Place>>> {
        self.get(BLOCKS, hashes, Place::decode)
    }

    pub(super) fn nodes(&self, hashes: &[Hash]) -> Result<Vec<Option<NodeEntry>>> {
        self.get(NODES, hashes, NodeEntry::decode)
    }

    /// Adds `entries` atomically and durably. Their packs must be durable already.
    pub(super) fn insert(&self, entries: &Entries) -> Result<()> {
        // A memtable takes sorted keys several times faster than random ones.
        let mut blocks: Vec<_> = entries.blocks.iter().collect();
        blocks.sort_unstable_by_key(|(hash, _)| hash.as_bytes());
        self.with(|database| {
            let mut batch = WriteBatch::default();
            let family = database.family(BLOCKS);
            for (hash, place) in &blocks {
                batch.put_cf(family, hash.as_bytes(), [&place.frame.encode()[..], &[place.slot]].concat());
            }
            for (hash, entry) in &entries.nodes {
                batch.put_cf(database.family(NODES), hash.as_bytes(), entry.encode());
            }
            let mut options = WriteOptions::default();
            options.set_sync(true);
            database.0.write_opt(batch, &options)
        })
    }

    /// Moves a long write-ahead log into tables, which are smaller and need no replay.
    pub(super) fn settle(&self) -> Result<()> {
        self.with(|database| {
            let families = [database.family(BLOCKS), database.family(NODES)];
            let mut unflushed = 0;
            for family in families {
                let entries =
                    database.0.property_int_value_cf(family, "rocksdb.num-entries-active-mem-table");
                unflushed += entries?.unwrap_or(0);
            }
            if unflushed > MAX_UNFLUSHED_ENTRIES {
                families.into_iter().try_for_each(|family| database.0.flush_cf(family))?;
            }
            Ok(())
        })
    }

    /// A value that does not decode counts as absent, so that importing the data again replaces it.
    fn get<T>(
        &self,
        family: &str,
        hashes: &[Hash],
        decode: fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<Option<T>>> {
        self.with(|database| {
            let keys = hashes.iter().map(Hash::as_bytes);
            let values = database.0.batched_multi_get_cf(database.family(family), keys, false);
            values.into_iter().map(|value| Ok(value?.and_then(|value| decode(&value)))).collect()
        })
    }

    fn with<T>(&self, operation: impl Fn(&Database) -> std::result::Result<T, rocksdb::Error>) -> Result<T> {
        let exclusive = || self.database.write().unwrap_or_else(PoisonError::into_inner);
        let result = loop {
            if let Some(database) = &*self.database.read().unwrap_or_else(PoisonError::into_inner) {
                break operation(database);
            }
            let mut database = exclusive();
            if database.is_none() {
                *database = Some(self.open().or_else(|error| self.fail(error))?);
            }
        };
        result.or_else(|error| {
            // After one failed write RocksDB refuses all others, until it is reopened.
            *exclusive() = None;
            self.fail(error)
        })
    }

    fn fail<T>(&self, error: rocksdb::Error) -> Result<T> {
        // RocksDB reports the errno only as text.
        if error.as_ref().contains(Errno::ENOSPC.desc()) {
            return Err(Errno::ENOSPC).context("write the index", &self.path);
        }
        Err(Error::Index { path: self.path.clone(), cause: error.into() })
    }

    fn open(&self) -> std::result::Result<Database, rocksdb::Error> {
        // Preallocation would cost an idle store tens of megabytes.
        let mut options = Options::default().get_options_from_string("allow_fallocate=false")?;
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        options.set_compression_type(DBCompressionType::None);
        options.set_max_open_files(256);
        options.set_max_total_wal_size(4 * MEMTABLE_BYTES as u64);
        options.set_log_level(LogLevel::Warn);
        options.set_keep_log_file_num(1);
        options.set_stats_dump_period_sec(0);

        let cache = Cache::new_lru_cache(CACHE_BYTES);
        // Resolving a manifest reads many of the node entries, so those come in larger pieces.
        let families = [(BLOCKS, 4 << 10), (NODES, 32 << 10)]
            .map(|(name, page_bytes)| ColumnFamilyDescriptor::new(name, family_options(&cache, page_bytes)));
        DB::open_cf_descriptors(&options, &self.path, families).map(Database)
    }
}

fn family_options(cache: &Cache, page_bytes: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_size(page_bytes);
    table.set_bloom_filter(10.0, false);
    // Filters and table indexes are partitioned and cached, so memory does not grow with the store.
    table.set_block_cache(cache);
    table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    table.set_partition_filters(true);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_top_level_index_and_filter(true);

    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    // Keys are hashes, which do not compress.
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_memtable_prefix_bloom_ratio(0.03);
    options.set_memtable_whole_key_filtering(true);
    options
}
