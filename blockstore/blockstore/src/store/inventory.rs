//! The packs that a store has.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use super::list_dir;
use crate::error::{Context, Error, Result};
use crate::pack::{self, PackId};

pub(super) struct PackFile {
    pub id: PackId,
    /// Otherwise there is only a note of where it is.
    pub is_local: bool,
    /// Its length, or less where holes were punched in it.
    pub stored_bytes: u64,
    pub len: u64,
    pub modified: SystemTime,
}

impl PackFile {
    /// How many blocks it says that it holds: 0 for a pack of nodes, or one whose header is damaged.
    pub(super) fn blocks(&self, pack_dir: &Path) -> Result<u64> {
        match pack::count_blocks(&self.id.path(pack_dir)) {
            Err(Error::Damaged { .. } | Error::WrongFormat { .. }) => Ok(0),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            result => result.map(u64::from),
        }
    }
}

/// Oldest first.
pub(super) fn inventory(pack_dir: &Path) -> Result<Vec<PackFile>> {
    let mut packs = BTreeMap::new();
    for path in list_dir(pack_dir)? {
        let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
        let Some((id, kind @ ("pack" | "remote"))) = name else { continue };
        let (Ok(id), Some(metadata)) = (u64::from_str_radix(id, 16).map(PackId), metadata(&path)?) else {
            continue;
        };
        let (is_local, len) = (kind == "pack", metadata.len());
        if is_local || !packs.contains_key(&id) {
            let modified = metadata.modified().context("inspect", &path)?;
            packs.insert(
                id,
                PackFile { id, is_local, stored_bytes: len.min(metadata.blocks() * 512), len, modified },
            );
        }
    }
    let mut packs = Vec::from_iter(packs.into_values());
    packs.sort_by_key(|pack| pack.modified);
    Ok(packs)
}

/// `None` if the file has vanished since it was listed.
pub(super) fn metadata(path: &Path) -> Result<Option<Metadata>> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).context("inspect", path),
    }
}
