//! A store in a temporary directory, and seeded data for it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{Rng, RngCore, SeedableRng};
use rewarm_blockstore::{BLOCK_SIZE, ManifestId, Overlay, Reader, Store};
use tempfile::TempDir;

pub(crate) const MIB: usize = 1 << 20;

pub(crate) struct Fixture {
    pub store: Store,
    pub dir: TempDir,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { store: Store::open(dir.path()).unwrap(), dir }
    }

    /// Closes the store, runs `meanwhile` on its directory, and opens it again.
    pub(crate) fn reopen(self, meanwhile: impl FnOnce(&Path)) -> Self {
        let Self { store, dir } = self;
        drop(store);
        meanwhile(dir.path());
        Self { store: Store::open(dir.path()).unwrap(), dir }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn file(&self, name: &str) -> File {
        File::options().read(true).write(true).create_new(true).open(self.path(name)).unwrap()
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> ManifestId {
        self.store.ingest_bytes(bytes).unwrap().manifest
    }

    pub(crate) fn reader(&self, id: ManifestId) -> Reader {
        Reader::open(&self.store.resolve(id).unwrap()).unwrap()
    }

    pub(crate) fn overlay(&self, name: &str, base: ManifestId, len: u64) -> Overlay {
        Overlay::create(&self.path(name), self.reader(base), len).unwrap()
    }

    pub(crate) fn commit(&self, name: &str, overlay: &Overlay) -> ManifestId {
        overlay.flush().unwrap();
        self.store.commit(&self.path(name)).unwrap().manifest
    }

    /// The packs, from the smallest to the largest.
    pub(crate) fn packs(&self) -> Vec<PathBuf> {
        let mut packs = list(&self.path("store/packs"));
        packs.sort_by_key(|path| path.metadata().unwrap().len());
        packs
    }

    /// Checks a manifest through both ways of reading it.
    #[track_caller]
    pub(crate) fn assert_holds(&self, id: ManifestId, expected: &[u8]) {
        assert_same(&self.store.read_all(id).unwrap(), expected);
        assert_same(&fs::read(self.store.materialize(id).unwrap()).unwrap(), expected);
    }
}

pub(crate) fn list(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub(crate) fn contents(overlay: &Overlay) -> Vec<u8> {
    let mut bytes = vec![0xEE; overlay.len() as usize];
    overlay.read_at(&mut bytes, 0).unwrap();
    bytes
}

pub(crate) fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, offset).unwrap();
}

pub(crate) fn flip_byte(path: &Path, offset: u64) {
    overwrite(path, offset, &[!fs::read(path).unwrap()[offset as usize]]);
}

pub(crate) fn truncate(path: &Path, len: u64) {
    File::options().write(true).open(path).unwrap().set_len(len).unwrap();
}

/// Bytes that neither compress nor repeat.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// Pages as a guest has them: a scattering of zero, repeated, compressible and random ones.
pub(crate) fn memory(seed: u64, len: usize) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut bytes = vec![0; len];
    for page in bytes.chunks_mut(BLOCK_SIZE) {
        let half = page.len() / 2;
        match random.random_range(0..4) {
            0 => {}
            1 => page.fill(random.random_range(1..20)),
            2 => random.fill_bytes(&mut page[..half]),
            _ => random.fill_bytes(page),
        }
    }
    bytes
}

/// Like `assert_eq!`, without printing megabytes.
#[track_caller]
pub(crate) fn assert_same(actual: &[u8], expected: &[u8]) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    if actual != expected {
        let offset = actual.iter().zip(expected).position(|(left, right)| left != right);
        panic!("the bytes first differ at {offset:?}");
    }
}
