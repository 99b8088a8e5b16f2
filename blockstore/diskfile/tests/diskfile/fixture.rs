//! A store and a folder of images in a temporary directory, and seeded data for them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use rand::rngs::StdRng;
use rand::{Rng, RngCore, SeedableRng};
use rewarm_blockstore::{Ingested, Meter, Pin, Store};
use rewarm_diskfile::{DiffFormat, Diffed, DiskFormat, Error, ImportOptions, Input, Result};
use tempfile::TempDir;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const TIB: u64 = 1 << 40;

pub(crate) const AS_RAW: ImportOptions =
    ImportOptions { format: Some(DiskFormat::Raw), allow_backing_outside: false };

pub(crate) struct Fixture {
    pub store: Store,
    dir: TempDir,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("images")).unwrap();
        Self { store: Store::open(&dir.path().join("data")).unwrap(), dir }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("images").join(name)
    }

    /// What the store keeps in `dir` of its data directory.
    pub(crate) fn list(&self, dir: &str) -> BTreeSet<PathBuf> {
        let entries = fs::read_dir(self.dir.path().join("data").join(dir)).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn open(&self, name: &str) -> File {
        File::options().read(true).write(true).create(true).truncate(false).open(self.path(name)).unwrap()
    }

    pub(crate) fn overwrite(&self, name: &str, offset: u64, bytes: &[u8]) {
        self.open(name).write_all_at(bytes, offset).unwrap();
    }

    /// Runs a script in the folder of images.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.path("")).output().unwrap();
        let said = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&said));
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> Pin {
        self.store.ingest_bytes(bytes).unwrap().pin
    }

    pub(crate) fn import(&self, name: &str) -> Result<Ingested> {
        self.import_with(name, ImportOptions::default())
    }

    pub(crate) fn import_with(&self, name: &str, options: ImportOptions) -> Result<Ingested> {
        rewarm_diskfile::import(&self.store, Input::Path(&self.path(name)), options, &Meter::default())
    }

    pub(crate) fn import_stream(&self, mut bytes: &[u8], options: ImportOptions) -> Result<Ingested> {
        rewarm_diskfile::import(&self.store, Input::Stream(&mut bytes), options, &Meter::default())
    }

    pub(crate) fn diff(&self, base: &Pin, target: &Pin, format: DiffFormat) -> (Vec<u8>, Diffed) {
        let mut file = Vec::new();
        let diffed = rewarm_diskfile::diff(&self.store, base, target, format, &mut file, &Meter::default());
        let diffed = diffed.unwrap();
        assert_eq!(diffed.file_bytes, file.len() as u64);
        (file, diffed)
    }

    pub(crate) fn apply(&self, mut diff: &[u8], base: Option<&Pin>) -> Result<Ingested> {
        rewarm_diskfile::apply(&self.store, Input::Stream(&mut diff), base, &Meter::default())
    }

    pub(crate) fn read_disk(&self, disk: &Pin, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0xEE; len];
        self.store.reader(disk).unwrap().read_at(&mut bytes, offset).unwrap();
        bytes
    }

    #[track_caller]
    pub(crate) fn assert_holds(&self, disk: &Ingested, expected: &[u8]) {
        let actual = self.store.read_all(disk.manifest).unwrap();
        assert_eq!(actual.len(), expected.len(), "the lengths differ");
        if actual != expected {
            let offset = actual.iter().zip(expected).position(|(left, right)| left != right);
            panic!("the bytes first differ at {offset:?}");
        }
    }

    /// Checks that `name` imports as what QEMU reads in it, and returns that.
    #[track_caller]
    pub(crate) fn assert_like_qemu(&self, name: &str) -> Vec<u8> {
        let imported = self.import(name).unwrap_or_else(|error| panic!("{error}"));
        self.sh(&format!("qemu-img convert -f qcow2 -O raw {name} converted"));
        let expected = self.read("converted");
        self.assert_holds(&imported, &expected);
        expected
    }

    /// Checks that `attempt` fails with all of `words` in its message, and leaves the store as it was.
    #[track_caller]
    pub(crate) fn assert_refused(&self, words: &[&str], attempt: impl FnOnce() -> Result<Ingested>) -> Error {
        let contents = || ["store/packs", "store/manifests", "store/tmp"].map(|dir| self.list(dir));
        let before = contents();
        let Err(error) = attempt() else { panic!("it was accepted, not refused with {words:?}") };
        let message = error.to_string();
        assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
        assert_eq!(contents(), before, "the store changed: {message}");
        error
    }
}

/// Bytes that neither compress nor repeat.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// Unaligned stretches of zeros, of one byte, of text-like bytes and of noise.
pub(crate) fn mixture(seed: u64, len: usize) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut bytes = vec![0; len];
    let mut rest = &mut bytes[..];
    while !rest.is_empty() {
        let (stretch, after) = rest.split_at_mut(random.random_range(1..=len / 24 + 1).min(rest.len()));
        scribble(&mut random, stretch);
        rest = after;
    }
    bytes
}

pub(crate) fn scribble(random: &mut StdRng, bytes: &mut [u8]) {
    random.fill_bytes(bytes);
    match random.random_range(0..4) {
        0 => bytes.fill(0),
        1 => bytes.fill(random.random()),
        2 => bytes.iter_mut().for_each(|byte| *byte = b'a' + *byte % 8),
        _ => {}
    }
}

/// Blocks that are zeros but for their first, middle or last byte.
pub(crate) fn almost_zeros() -> Vec<u8> {
    let mut bytes = vec![0; 24 * KIB];
    for offset in [0, 8 * KIB + 2048, 16 * KIB + 4095] {
        bytes[offset] = 1;
    }
    bytes
}
