//! An overlay over a store in a temporary directory, and a server for it.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rewarm_blockserver::{Protocol, Server};
use rewarm_blockstore::{Overlay, Store};
use tempfile::TempDir;

pub(crate) const MIB: usize = 1 << 20;
/// Turns a hang into a failure.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Disk {
    pub overlay: Arc<Overlay>,
    store: Store,
    dir: TempDir,
}

impl Disk {
    pub(crate) fn new(base: &[u8]) -> Self {
        Self::grown(base, base.len() as u64)
    }

    pub(crate) fn grown(base: &[u8], len: u64) -> Self {
        let dir = TempDir::new().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let base = store.reader(&store.ingest_bytes(base).unwrap().pin).unwrap().with_decoded_cache();
        let overlay = Arc::new(Overlay::create(&dir.path().join("overlay"), base, len).unwrap());
        overlay.flush().unwrap();
        Self { overlay, store, dir }
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    pub(crate) fn socket(&self) -> String {
        self.path("socket")
    }

    pub(crate) fn uri(&self) -> String {
        format!("nbd+unix:///any-name?socket={}", self.socket())
    }

    pub(crate) fn serve(&self, protocol: Protocol) -> Server {
        Server::start(protocol, UnixListener::bind(self.socket()).unwrap(), Arc::clone(&self.overlay))
            .unwrap()
    }

    /// Stops the server, which must let go of the overlay.
    #[track_caller]
    pub(crate) fn stop(&self, server: Server) {
        server.stop();
        assert_eq!(Arc::strong_count(&self.overlay), 1);
    }

    pub(crate) fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0xEE; self.overlay.len() as usize];
        self.overlay.read_at(&mut bytes, 0).unwrap();
        bytes
    }

    /// What was flushed, by way of a commit.
    pub(crate) fn committed(&self) -> Vec<u8> {
        let committed = self.store.commit(&self.dir.path().join("overlay")).unwrap();
        self.store.read_all(committed.manifest).unwrap()
    }

    pub(crate) fn largest_pack(&self) -> PathBuf {
        let packs =
            self.dir.path().join("store/packs").read_dir().unwrap().map(|entry| entry.unwrap().path());
        packs.max_by_key(|path| path.metadata().unwrap().len()).unwrap()
    }

    /// Runs a client, and returns what it printed.
    #[track_caller]
    pub(crate) fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = Command::new(program).args(arguments).current_dir(&self.dir).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
        assert!(output.status.success(), "{program}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

/// Bytes that neither compress nor repeat.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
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
