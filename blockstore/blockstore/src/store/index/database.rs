//! The RocksDB database under the index.

use std::path::{Path, PathBuf};

use blake3::Hash;
use nix::errno::Errno;
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamily, ColumnFamilyDescriptor, DB,
    DBCompressionType, LogLevel, Options, ReadOptions, WriteBatch, WriteOptions,
};

use super::Entries;
use crate::error::{Error, Result};

const CACHE_BYTES: usize = 64 << 20;
const MEMTABLE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) enum Family {
    Blocks,
    Nodes,
}

impl Family {
    const ALL: [Self; 2] = [Self::Blocks, Self::Nodes];

    fn name(self) -> &'static str {
        match self {
            Self::Blocks => "blocks",
            Self::Nodes => "nodes",
        }
    }
}

pub(super) struct Database {
    database: DB,
    path: PathBuf,
    pub is_writable: bool,
}

impl Database {
    /// Opening for writing writes files, so on a full disk only reading can succeed.
    pub(super) fn open(path: &Path, is_writable: bool) -> Result<Self> {
        // Preallocation would cost an idle store tens of megabytes.
        let options = Options::default().get_options_from_string("allow_fallocate=false");
        let mut options = options.map_err(failed(path))?;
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
        let families = [(Family::Blocks, 4 << 10), (Family::Nodes, 32 << 10)].map(|(family, page_bytes)| {
            ColumnFamilyDescriptor::new(family.name(), family_options(&cache, page_bytes))
        });
        let database = match is_writable {
            true => DB::open_cf_descriptors(&options, path, families),
            false => DB::open_cf_descriptors_read_only(&options, path, families, false),
        };
        Ok(Self { database: database.map_err(failed(path))?, path: path.to_owned(), is_writable })
    }

    /// A value that does not decode counts as absent, so that importing the data again replaces it.
    pub(super) fn get<T>(
        &self,
        family: Family,
        hashes: &[Hash],
        decode: fn(&[u8]) -> Option<T>,
    ) -> Result<Vec<Option<T>>> {
        let keys = hashes.iter().map(Hash::as_bytes);
        let values = self.database.batched_multi_get_cf(self.family(family), keys, false);
        let decoded = values.into_iter().map(|value| Ok(value?.and_then(|value| decode(&value))));
        decoded.collect::<std::result::Result<_, _>>().map_err(failed(&self.path))
    }

    /// Visits the entries in order, starting at `from`, until `visit` returns false.
    pub(super) fn scan(
        &self,
        family: Family,
        from: &[u8],
        visit: &mut dyn FnMut(Hash, &[u8]) -> bool,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        let mut entries = self.database.raw_iterator_cf_opt(self.family(family), options);
        entries.seek(from);
        while let Some((key, value)) = entries.item()
            && Hash::from_slice(key).map_or(true, |hash| visit(hash, value))
        {
            entries.next();
        }
        entries.status().map_err(failed(&self.path))
    }

    pub(super) fn insert(&self, entries: &Entries) -> Result<()> {
        // A memtable takes sorted keys several times faster than random ones.
        let mut blocks: Vec<_> = entries.blocks.iter().collect();
        blocks.sort_unstable_by_key(|(hash, _)| hash.as_bytes());
        let (mut batch, family) = (WriteBatch::default(), self.family(Family::Blocks));
        for (hash, place) in blocks {
            batch.put_cf(family, hash.as_bytes(), place.encode());
        }
        for (hash, entry) in &entries.nodes {
            batch.put_cf(self.family(Family::Nodes), hash.as_bytes(), entry.encode());
        }
        self.write(batch)
    }

    pub(super) fn delete(&self, family: Family, hashes: impl Iterator<Item = Hash>) -> Result<()> {
        let (mut batch, family) = (WriteBatch::default(), self.family(family));
        hashes.for_each(|hash| batch.delete_cf(family, hash.as_bytes()));
        self.write(batch)
    }

    /// Moves the write-ahead log into tables if it holds more than this many entries.
    pub(super) fn flush_beyond(&self, entries: u64) -> Result<()> {
        let count = |family| self.property(family, "rocksdb.num-entries-active-mem-table");
        if count(Family::Blocks)? + count(Family::Nodes)? > entries {
            for family in Family::ALL {
                self.database.flush_cf(self.family(family)).map_err(failed(&self.path))?;
            }
        }
        Ok(())
    }

    /// Rewrites a family without its deleted entries, once those are a sixteenth of it.
    pub(super) fn compact_after(&self, family: Family, deleted: u64) -> Result<()> {
        if deleted * 16 > self.property(family, "rocksdb.estimate-num-keys")? {
            self.database.compact_range_cf(self.family(family), None::<&[u8]>, None::<&[u8]>);
        }
        Ok(())
    }

    fn property(&self, family: Family, name: &str) -> Result<u64> {
        let value = self.database.property_int_value_cf(self.family(family), name);
        Ok(value.map_err(failed(&self.path))?.unwrap_or(0))
    }

    fn write(&self, batch: WriteBatch) -> Result<()> {
        let mut options = WriteOptions::default();
        options.set_sync(true);
        self.database.write_opt(batch, &options).map_err(failed(&self.path))
    }

    fn family(&self, family: Family) -> &ColumnFamily {
        self.database.cf_handle(family.name()).expect("both column families are created on opening")
    }
}

fn failed(path: &Path) -> impl Fn(rocksdb::Error) -> Error {
    move |error| {
        // RocksDB reports the errno only as text.
        match [Errno::ENOSPC, Errno::EDQUOT].into_iter().find(|errno| mentions(&error, *errno)) {
            Some(errno) => {
                Error::Io { action: "write the index", path: path.to_owned(), cause: errno.into() }
            }
            None => Error::Index { path: path.to_owned(), cause: error.into() },
        }
    }
}

fn mentions(error: &rocksdb::Error, errno: Errno) -> bool {
    error.as_ref().to_lowercase().contains(&errno.desc().to_lowercase())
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
