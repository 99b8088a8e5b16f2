//! Pack lists: how a reader in any process keeps its packs from collection.
//!
//! Each block map has a file under `store/pins/` that lists the packs in it. A reader holds a shared
//! `flock` on that file, and collection deletes no pack in a locked list. Collection deletes an unlocked
//! list, which makes its map unusable, so no reader can start on packs that are about to go.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::ManifestId;
use crate::error::{Context, Result};
use crate::format::{Format, checksum, narrow};
use crate::pack::PackId;

const FORMAT: Format = Format { name: "pack list", magic: *b"RWRMPINS", version: 1 };
const CHECKSUM_BYTES: usize = 16;

pub(crate) fn directory(pack_dir: &Path) -> PathBuf {
    pack_dir.with_file_name("pins")
}

fn path(pack_dir: &Path, manifest: ManifestId, id: u64) -> PathBuf {
    directory(pack_dir).join(format!("{manifest}.{id:016x}"))
}

/// The manifest whose map the list at `path` belongs to.
#[cfg(feature = "index")]
pub(crate) fn manifest(path: &Path) -> Option<ManifestId> {
    path.file_stem()?.to_str()?.parse().ok()
}

/// Locks a list for as long as the file, or any copy of its descriptor, is open. `None` if it is gone.
pub(crate) fn hold(pack_dir: &Path, manifest: ManifestId, id: u64) -> Result<Option<File>> {
    let path = path(pack_dir, manifest, id);
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.context("open", &path)?,
    };
    file.lock_shared().context("lock", &path)?;
    // A list is not synced, so after a power loss it may be incomplete.
    let is_usable = file.metadata().context("inspect", &path)?.nlink() > 0 && read(&file, &path)?.is_some();
    Ok(is_usable.then_some(file))
}

/// `None` if the list is incomplete or damaged.
pub(crate) fn read(file: &File, path: &Path) -> Result<Option<BTreeSet<PackId>>> {
    let mut bytes = vec![0; narrow(file.metadata().context("inspect", path)?.len())];
    file.read_exact_at(&mut bytes, 0).context("read", path)?;
    Ok(decode(&bytes))
}

pub(crate) fn decode(bytes: &[u8]) -> Option<BTreeSet<PackId>> {
    let (body, expected) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    let (ids, _) = body.strip_prefix(&*FORMAT.preamble())?.as_chunks();
    (*expected == checksum(&[body])).then(|| ids.iter().map(|&id| PackId(u64::from_le_bytes(id))).collect())
}

/// Writes a new list, and returns its id. It has its name only once it is locked, and stays locked for as long as the
/// file is open.
#[cfg(feature = "index")]
pub(crate) fn create(
    pack_dir: &Path,
    temp_dir: &Path,
    manifest: ManifestId,
    packs: &BTreeSet<PackId>,
) -> Result<(u64, File)> {
    use std::io::Write;
    let mut bytes = FORMAT.preamble();
    bytes.extend(packs.iter().flat_map(|pack| pack.0.to_le_bytes()));
    bytes.extend(checksum::<CHECKSUM_BYTES>(&[&bytes]));
    let id = crate::files::random_id()?;
    let path = path(pack_dir, manifest, id);
    let mut file = tempfile::NamedTempFile::new_in(temp_dir).context("create", &path)?;
    file.write_all(&bytes).context("write", &path)?;
    file.as_file().lock_shared().context("lock", &path)?;
    Ok((id, file.persist(&path).context("publish", &path)?))
}
