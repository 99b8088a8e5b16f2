//! The note that a pack is in the fleet's bucket. It may stand beside the pack, or for it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::super::location::Location;
use super::super::sealed::{seal, unseal};
use crate::Store;
use crate::error::{Context, Result};
use crate::files::sync_dir;
use crate::format::Format;
use crate::pack::PackId;
use crate::store::tree::remote_note;

const FORMAT: Format = Format { name: "shared pack's note", magic: *b"RWRMSHAR", version: 1 };

/// Whether the note at `path` is one of these, and not a lazy pull's.
pub(in crate::store::remote) fn is_shared(path: &Path) -> bool {
    let mut magic = [0; 8];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == FORMAT.magic
}

pub(in crate::store::remote) fn load(path: &Path) -> Result<Location> {
    let bytes = fs::read(path).context("read", path)?;
    unseal(&FORMAT, &bytes, path, |fields| serde_json::from_slice(fields.0).ok())
}

/// Notes the packs durably, as links to one file. They must be claimed.
pub(super) fn publish(store: &Store, location: &Location, packs: &[PackId]) -> Result<()> {
    if packs.is_empty() {
        return Ok(());
    }
    let json = serde_json::to_vec(location).map_err(|error| location.error(error.to_string()))?;
    let mut file = NamedTempFile::new_in(&store.temp_dir).context("create a file in", &store.temp_dir)?;
    file.write_all(&seal(&FORMAT, &json))
        .and_then(|()| file.as_file().sync_all())
        .context("write", file.path())?;
    for path in packs.iter().map(|&pack| remote_note(&store.pack_dir, pack)) {
        match fs::hard_link(file.path(), &path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && is_shared(&path) => {}
            linked => linked.context("create", &path)?,
        }
    }
    sync_dir(&store.pack_dir)
}

/// Leaves word, from any process, that an object is damaged or missing in the bucket.
pub(in crate::store::remote) fn suspect(cache_dir: &Path, object: PackId) {
    // The next read that fails tries again.
    _ = fs::create_dir_all(cache_dir)
        .and_then(|()| File::create(object.path(cache_dir).with_extension("suspect")));
}
