//! How much a store holds.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Store, list_dir};
use crate::error::{Context, Error, Result};
use crate::{BLOCK_BYTES, pack};

/// The size of a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Pack files.
    pub packs: u64,
    /// Blocks in packs. A block counts twice if two concurrent ingests both found it new, or if a damaged
    /// copy was replaced.
    pub blocks: u64,
    /// Those blocks before compression.
    pub unique_bytes: u64,
    /// The length of all packs and manifests.
    pub stored_bytes: u64,
    /// Disk space that the index takes.
    pub index_bytes: u64,
    /// Disk space that `cache/` takes.
    pub cache_bytes: u64,
}

pub(super) fn measure(store: &Store) -> Result<Stats> {
    let mut stats = Stats::default();
    for_each_file(&store.pack_dir, &mut |path, metadata| {
        if path.extension().is_some_and(|extension| extension == "pack") {
            stats.packs += 1;
            stats.stored_bytes += metadata.len();
            stats.blocks += match pack::count_blocks(path) {
                Err(Error::Damaged { .. } | Error::WrongFormat { .. }) => 0,
                result => u64::from(result?),
            };
        }
        Ok(())
    })?;
    for_each_file(&store.manifest_dir, &mut |_, metadata| {
        stats.stored_bytes += metadata.len();
        Ok(())
    })?;
    stats.unique_bytes = stats.blocks * BLOCK_BYTES;
    stats.index_bytes = disk_usage(store.index.path())?;
    stats.cache_bytes = disk_usage(store.cache.dir())?;
    Ok(stats)
}

fn disk_usage(dir: &Path) -> Result<u64> {
    let (mut inodes, mut bytes) = (HashSet::new(), 0);
    for_each_file(dir, &mut |_, metadata| {
        if inodes.insert(metadata.ino()) {
            bytes += metadata.blocks() * 512;
        }
        Ok(())
    })?;
    Ok(bytes)
}

/// Visits every file under `dir`, passing over those that vanish meanwhile.
fn for_each_file(dir: &Path, visit: &mut dyn FnMut(&Path, &Metadata) -> Result<()>) -> Result<()> {
    for path in list_dir(dir)? {
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Ok(metadata) if metadata.is_dir() => for_each_file(&path, visit)?,
            result => visit(&path, &result.context("inspect", &path)?)?,
        }
    }
    Ok(())
}
