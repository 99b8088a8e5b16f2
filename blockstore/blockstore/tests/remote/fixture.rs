//! Stores, remotes whose objects a test can reach, and seeded data.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use rand::rngs::StdRng;
use rand::{Rng, RngCore, SeedableRng};
use rewarm_blockstore::remote::{Credentials, Remote, Transferred};
use rewarm_blockstore::{BLOCK_SIZE, ManifestId, Meter, Pin, Result, Store};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::seaweedfs::{BUCKET, Seaweedfs};

pub(crate) const MIB: usize = 1 << 20;

/// An empty remote.
pub(crate) struct Far {
    pub url: String,
    pub credentials: Credentials,
    pub remote: Remote,
    objects: Box<dyn ObjectStore>,
    runtime: Runtime,
    _dir: Option<TempDir>,
}

impl Far {
    pub(crate) fn folder() -> Self {
        let dir = TempDir::new().unwrap();
        let objects = Box::new(LocalFileSystem::new_with_prefix(dir.path()).unwrap());
        Self::new(format!("file://{}", dir.path().display()), Credentials::default(), objects, Some(dir))
    }

    pub(crate) fn s3() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (prefix, variables) =
            (format!("a b/{}", NEXT.fetch_add(1, Relaxed)), Seaweedfs::shared().variables());
        #[allow(deprecated, reason = "it is the provider that the library installs")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = AmazonS3Builder::new().with_bucket_name(BUCKET).with_allow_http(true);
        for (name, value) in &variables {
            client = client.with_config(name.to_lowercase().parse().unwrap(), value);
        }
        let objects = Box::new(PrefixStore::new(client.build().unwrap(), &*prefix));
        Self::new(format!("s3://{BUCKET}/{prefix}"), variables.into_iter().collect(), objects, None)
    }

    fn new(
        url: String,
        credentials: Credentials,
        objects: Box<dyn ObjectStore>,
        dir: Option<TempDir>,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self {
            remote: Remote::open(&url, &credentials).unwrap(),
            url,
            credentials,
            objects,
            runtime,
            _dir: dir,
        }
    }

    /// The objects in `folder` whose names end in `suffix`, with their sizes, from the smallest to the largest.
    pub(crate) fn list(&self, folder: &str, suffix: &str) -> Vec<(String, u64)> {
        let found = self.runtime.block_on(self.objects.list_with_delimiter(Some(&folder.into()))).unwrap();
        let mut found: Vec<_> =
            found.objects.iter().map(|meta| (meta.location.to_string(), meta.size)).collect();
        found.retain(|(name, _)| name.ends_with(suffix));
        found.sort_by_key(|&(_, size)| size);
        found
    }

    pub(crate) fn largest(&self, suffix: &str) -> String {
        self.list("packs", suffix).pop().unwrap().0
    }

    pub(crate) fn get(&self, object: &str) -> Vec<u8> {
        let read = async { self.objects.get(&Key::from(object)).await?.bytes().await };
        self.runtime.block_on(read).unwrap().into()
    }

    pub(crate) fn put(&self, object: &str, bytes: Vec<u8>) {
        self.runtime.block_on(self.objects.put(&Key::from(object), bytes.into())).unwrap();
    }

    pub(crate) fn delete(&self, object: &str) {
        self.runtime.block_on(self.objects.delete(&Key::from(object))).unwrap();
    }

    /// Changes an object, and returns what it held.
    pub(crate) fn change(&self, object: &str, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let original = self.get(object);
        let mut bytes = original.clone();
        change(&mut bytes);
        self.put(object, bytes);
        original
    }

    /// Pushes `bytes` from a store of their own.
    pub(crate) fn seed(&self, bytes: &[u8]) -> ManifestId {
        let near = Near::new();
        let pin = near.put(bytes);
        near.send(self, &pin);
        pin.manifest()
    }
}

/// An empty store.
pub(crate) struct Near {
    store: Store,
    dir: TempDir,
}

impl Deref for Near {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Near {
    pub(crate) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { store: Store::open(dir.path()).unwrap(), dir }
    }

    pub(crate) fn reopen(self, meanwhile: impl FnOnce(&Path)) -> Self {
        let Self { store, dir } = self;
        drop(store);
        meanwhile(dir.path());
        Self { store: Store::open(dir.path()).unwrap(), dir }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn files(&self, dir: &str, extension: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.path(dir)).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> Pin {
        self.ingest_bytes(bytes).unwrap().pin
    }

    pub(crate) fn send(&self, far: &Far, pin: &Pin) -> Transferred {
        self.push(&far.remote, std::slice::from_ref(pin), &Meter::default()).unwrap()
    }

    pub(crate) fn fetch(&self, far: &Far, id: ManifestId) -> Result<Transferred> {
        self.pull(&far.remote, &[id], false, &Meter::default()).map(|(_, moved)| moved)
    }

    pub(crate) fn fetch_lazily(&self, far: &Far, id: ManifestId) -> Result<Transferred> {
        self.pull(&far.remote, &[id], true, &Meter::default()).map(|(_, moved)| moved)
    }

    #[track_caller]
    pub(crate) fn assert_holds(&self, id: ManifestId, expected: &[u8]) {
        assert!(self.read_all(id).unwrap() == expected, "the contents differ");
    }
}

/// Bytes that neither compress nor repeat.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// A scattering of zero, repeated, compressible and random blocks.
pub(crate) fn mixed(seed: u64, len: usize) -> Vec<u8> {
    let (mut random, mut bytes) = (StdRng::seed_from_u64(seed), vec![0; len]);
    for block in bytes.chunks_mut(BLOCK_SIZE) {
        let half = block.len() / 2;
        match random.random_range(0..4) {
            0 => {}
            1 => block.fill(random.random_range(1..20)),
            2 => random.fill_bytes(&mut block[..half]),
            _ => random.fill_bytes(block),
        }
    }
    bytes
}

pub(crate) fn flip_middle(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 1;
}

/// Allows for listings and tree nodes.
#[track_caller]
pub(crate) fn assert_about(moved: Transferred, payload: usize, disk: usize) {
    let expected = payload as u64..(payload + disk / 50 + 4096) as u64;
    assert!(expected.contains(&moved.bytes), "{moved:?} is not within {expected:?}");
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should fail").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
    assert!(message.len() < 400 && !message.contains(['<', '\n']), "{message:?} is not a short line");
}
