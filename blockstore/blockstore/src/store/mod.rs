//! The store: the one writer of packs, the index, manifests and the cache.

mod ahead;
mod budget;
mod cache;
mod changes;
mod collect;
mod decoder;
mod deltas;
mod export;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod index;
mod ingest;
mod inventory;
mod ledger;
mod manifest;
mod marks;
mod node;
#[cfg(feature = "remote")]
pub mod remote;
mod resolve;
mod stats;
mod tree;
mod verify;

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use self::cache::{Cache, Kind};
pub use self::changes::Changes;
pub use self::collect::Collected;
use self::index::Index;
use self::ingest::Source;
pub use self::ingest::{Contents, Ingested, Patch, data_extents};
use self::ledger::Ledger;
pub use self::ledger::Pin;
use self::manifest::Manifest;
pub use self::stats::{Stats, Usage};
use self::tree::{Trees, damage_marker};
pub use self::verify::{Damage, Verified};
use crate::error::{Context, Error, Result};
use crate::files::{Locked, publish_through, sync_dir};
use crate::format::{Format, narrow};
use crate::overlay::flushed::Flushed;
use crate::pack::{PackId, Packs};
use crate::{Frozen, ManifestId, Meter, pack_list, publish_file};

/// Covers the layout of the directory and the entries in the index.
const FORMAT: Format = Format { name: "store", magic: *b"RWRMSTOR", version: 1 };
const MAX_READ_ALL_BYTES: u64 = 1 << 30;

/// A content-addressed store of disks and memory images. One process has it open at a time, and any number
/// of that process's threads may use it.
pub struct Store {
    pack_dir: PathBuf,
    manifest_dir: PathBuf,
    temp_dir: PathBuf,
    cache: Cache,
    index: Index,
    ledger: Ledger,
    #[cfg(feature = "remote")]
    credentials: remote::SharedCredentials,
    /// Last, so that it is released after the index has closed.
    _lock: Locked,
}

impl Store {
    /// Opens or creates the store in `data_dir/store/`, with its cache in `data_dir/cache/`.
    pub fn open(data_dir: &Path) -> Result<Store> {
        // Other processes get these paths, and may have another working directory.
        let data_dir = std::path::absolute(data_dir).context("find", data_dir)?;
        let dir = data_dir.join("store");
        create_private_dir(&dir)?;
        let lock = Locked::new(File::open(&dir).context("open", &dir)?, FORMAT.name, &dir)?;

        let [version_path, pack_dir, manifest_dir, index_dir, temp_dir] =
            ["version", "packs", "manifests", "index", "tmp"].map(|name| dir.join(name));
        match fs::read(&version_path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                [&pack_dir, &manifest_dir, &index_dir]
                    .into_iter()
                    .try_for_each(|dir| create_private_dir(dir))?;
                // Whoever finds the version takes the directories for durable.
                sync_dir(&dir)?;
                sync_dir(&data_dir)?;
                publish_file(&version_path, &FORMAT.preamble())?;
            }
            result => FORMAT.check(&result.context("read", &version_path)?, &version_path).map(|_| ())?,
        }
        create_private_dir(&pack_list::directory(&pack_dir))?;
        create_private_dir(&temp_dir)?;
        for unfinished in list_dir(&temp_dir)? {
            fs::remove_file(&unfinished).context("remove", &unfinished)?;
        }
        let cache = Cache::open(data_dir.join("cache"))?;
        let index = Index::new(index_dir, pack_dir.clone());
        Ok(Self {
            pack_dir,
            manifest_dir,
            temp_dir,
            cache,
            index,
            ledger: Ledger::default(),
            #[cfg(feature = "remote")]
            credentials: Default::default(),
            _lock: lock,
        })
    }

    /// Stores the whole of a file, a memfd or a block device, which must not change meanwhile. Holes are
    /// skipped, not read. The result is durable on return.
    pub fn ingest_file(&self, file: &File) -> Result<Ingested> {
        self.ingest_sparse(file, &Meter::default())
    }

    /// [`Self::ingest_file`], watched.
    pub fn ingest_sparse(&self, file: &File, meter: &Meter) -> Result<Ingested> {
        ingest::run(self, &Source::file(file)?, meter)
    }

    /// Stores all that `input` gives. The result is durable on return.
    pub fn ingest_stream(&self, input: &mut (dyn Read + Send), meter: &Meter) -> Result<Ingested> {
        ingest::stream(self, input, meter)
    }

    /// Stores the result of a patch. It is durable on return.
    pub fn ingest_patch(&self, patch: Patch, contents: &dyn Contents, meter: &Meter) -> Result<Ingested> {
        ingest::run(self, &Source::patch(patch, contents), meter)
    }

    /// Stores `bytes`. The result is durable on return.
    pub fn ingest_bytes(&self, bytes: &[u8]) -> Result<Ingested> {
        ingest::run(self, &Source::bytes(bytes)?, &Meter::default())
    }

    /// Stores an overlay as of its last flush, at a cost that follows what was written to it. Another
    /// process may have the overlay open, but must not write to it meanwhile.
    pub fn commit(&self, overlay_dir: &Path) -> Result<Ingested> {
        ingest::run(self, &Source::overlay(Flushed::load(overlay_dir)?, self)?, &Meter::default())
    }

    /// Stores what an overlay held at a freeze, at a cost that follows what was written before it. The
    /// writer, in any process, must have flushed since the freeze, and may go on writing.
    pub fn commit_frozen(&self, overlay_dir: &Path, frozen: &Frozen) -> Result<Ingested> {
        let flushed = Flushed::load_frozen(overlay_dir, frozen)?;
        ingest::run(self, &Source::overlay(flushed, self)?, &Meter::default())
    }

    /// Keeps a manifest from collection.
    pub fn pin(&self, id: ManifestId) -> Result<Pin> {
        self.ledger.pin(id, || Manifest::load(&self.manifest_dir, id))
    }

    /// Whether a manifest is in the store. Unlike a pin, asking keeps nothing from a collection.
    pub fn has_manifest(&self, id: ManifestId) -> bool {
        self.manifest_dir.join(id.to_string()).exists()
    }

    /// Every manifest in the store, whether or not anything needs it.
    pub fn manifests(&self) -> Result<Vec<ManifestId>> {
        let paths = list_dir(&self.manifest_dir)?;
        Ok(paths.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
    }

    /// A file with no name, on the store's file system.
    pub fn temp_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.temp_dir).context("create a file in", &self.temp_dir)
    }

    /// The contents of a small manifest. One of more than 1 GiB is refused.
    pub fn read_all(&self, id: ManifestId) -> Result<Vec<u8>> {
        let reader = self.open_reader(id)?;
        if reader.len() > MAX_READ_ALL_BYTES {
            return Err(Error::TooLargeForMemory { id, len: reader.len() });
        }
        let mut bytes = vec![0; narrow(reader.len())];
        reader.read_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    /// Finds or builds a flat, sparse copy of a manifest under `cache/`. Nobody may write to it.
    pub fn materialize(&self, id: ManifestId) -> Result<PathBuf> {
        self.cache.get(id, Kind::Flat, |file, _| self.export(id, file))
    }

    /// Opens what [`Self::materialize`] made, if `cache/` still has it.
    pub fn materialized(&self, id: ManifestId) -> Option<File> {
        self.cache.find(id, Kind::Flat)
    }

    /// Whether [`Self::materialized`] would find a file. Asking does not count as a use of it.
    pub fn is_materialized(&self, id: ManifestId) -> bool {
        self.cache.has(id, Kind::Flat)
    }

    /// Replaces the contents of the regular file `to` with those of a manifest, leaving holes for zeros.
    /// It does not sync the file.
    pub fn export(&self, id: ManifestId, to: &File) -> Result<()> {
        self.open_reader(id)?.export(to, &Meter::default())
    }

    /// Removes a manifest's files from `cache/`. Whoever has them open or mapped is not disturbed.
    pub fn evict(&self, id: ManifestId) -> Result<()> {
        [Kind::Map, Kind::Flat, Kind::Delta].into_iter().try_for_each(|kind| self.cache.evict(id, kind))
    }

    fn packs(&self) -> Packs {
        let packs = Packs::new(&self.pack_dir);
        #[cfg(feature = "remote")]
        let packs = packs.with_credentials(self.credentials.clone());
        packs
    }

    fn trees(&self) -> Trees<'_> {
        Trees::new(&self.index, self.packs(), &self.pack_dir, Some(self.ledger.claims()))
    }

    /// All that the manifest holds must be durable, and claimed or pinned.
    fn publish(&self, manifest: Manifest) -> Result<Pin> {
        let (id, bytes) = manifest.encode();
        let path = self.manifest_dir.join(id.to_string());
        self.ledger.pin(id, || publish_through(&self.temp_dir, &path, &bytes).map(|()| manifest))
    }

    /// Stops hints and cached maps from leading to damaged frames, so that every manifest gets any new copies.
    fn record_damage(&self, packs: &HashSet<PackId>) -> Result<()> {
        if packs.is_empty() {
            return Ok(());
        }
        for &pack in packs.iter().filter(|pack| pack.path(&self.pack_dir).exists()) {
            publish_through(&self.temp_dir, &damage_marker(&self.pack_dir, pack), &[])?;
        }
        self.cache.drop_maps()?;
        self.resolve_anew(packs)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Store").field("pack_dir", &self.pack_dir).finish_non_exhaustive()
    }
}

/// Guest memory holds secrets, so only the owner may enter the store's directories.
fn create_private_dir(dir: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).context("create", dir)
}

/// The entries of `dir`. One that does not exist has none.
fn list_dir(dir: &Path) -> Result<Vec<PathBuf>> {
    match fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result.context("list", dir),
    }
}
