//! Keeping `cache/` within a size.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::inventory::metadata;
use super::{Store, list_dir};
use crate::error::{Context, Result};

/// A file has two names once it is synced.
struct Cached {
    used: SystemTime,
    bytes: u64,
    paths: Vec<PathBuf>,
}

impl Store {
    /// Deletes the least recently used of the store's files in `cache/` until the rest fit `budget_bytes`,
    /// and returns the bytes deleted. Whoever has one open or mapped is not disturbed.
    pub fn trim_cache(&self, budget_bytes: u64) -> Result<u64> {
        self.delete_cached(|total| total.saturating_sub(budget_bytes))
    }

    /// The same, until `bytes` are deleted or nothing is left.
    pub fn shrink_cache(&self, bytes: u64) -> Result<u64> {
        self.delete_cached(|_| bytes)
    }

    /// `excess` is given the size of all the files.
    fn delete_cached(&self, excess: impl FnOnce(u64) -> u64) -> Result<u64> {
        let mut files = HashMap::new();
        for path in [list_dir(self.cache.dir())?, list_dir(self.cache.boot_dir())?].concat() {
            if let Some(metadata) = metadata(&path)?.filter(|metadata| metadata.is_file()) {
                let used = metadata.accessed().and_then(|read| Ok(read.max(metadata.modified()?)));
                let (used, bytes) = (used.context("inspect", &path)?, metadata.blocks() * 512);
                files
                    .entry(metadata.ino())
                    .or_insert(Cached { used, bytes, paths: Vec::new() })
                    .paths
                    .push(path);
            }
        }
        let mut files = Vec::from_iter(files.into_values());
        files.sort_by_key(|file| file.used);
        let (excess, mut deleted) = (excess(files.iter().map(|file| file.bytes).sum()), 0);
        for file in files {
            if deleted >= excess {
                break;
            }
            for path in &file.paths {
                match fs::remove_file(path) {
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    result => result.context("remove", path)?,
                }
            }
            deleted += file.bytes;
        }
        Ok(deleted)
    }
}
