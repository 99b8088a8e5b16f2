//! The packs that readers in any process have pinned.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::path::Path;

use crate::error::{Context, Result};
use crate::files::sync_dir;
use crate::pack::PackId;
use crate::pack_list;
use crate::store::list_dir;

pub(super) enum Readers {
    Have(HashSet<PackId>),
    /// A list that is in use cannot be read.
    MayHaveAny,
}

impl Readers {
    /// Deletes the pack lists that no reader holds. A reader that starts later therefore has either a list
    /// that is counted here, or a new one, whose packs are spared.
    pub(super) fn survey(pack_dir: &Path) -> Result<Self> {
        let dir = pack_list::directory(pack_dir);
        let mut readers = Self::Have(HashSet::new());
        for path in list_dir(&dir)? {
            let file = File::open(&path).context("open", &path)?;
            match file.try_lock() {
                Ok(()) => fs::remove_file(&path).context("remove", &path)?,
                Err(TryLockError::WouldBlock) => match (pack_list::read(&file, &path)?, &mut readers) {
                    (Some(listed), Self::Have(packs)) => packs.extend(listed),
                    _ => readers = Self::MayHaveAny,
                },
                Err(TryLockError::Error(cause)) => return Err(cause).context("lock", &path),
            }
        }
        // A list that came back after a power loss would make its map look valid.
        sync_dir(&dir)?;
        Ok(readers)
    }

    pub(super) fn have(&self, pack: PackId) -> bool {
        match self {
            Self::Have(packs) => packs.contains(&pack),
            Self::MayHaveAny => true,
        }
    }
}
