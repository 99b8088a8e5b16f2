//! A database with its bucket, and hosts that enter them.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rewarm_blockstore::remote::{Bucket, Credentials, Parts};
use rewarm_blockstore::{Meter, Pin};
use rewarm_fleet::{Cargo, Entry, Fetch, Fleet, Link, Result, blocking};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use crate::postgres::Postgres;

pub(crate) const MIB: usize = 1 << 20;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(3);

/// The part of the runtime's tables that claims read.
const SHARED: &str = "CREATE TABLE sessions (id TEXT PRIMARY KEY, state TEXT, root TEXT)";

pub(crate) struct Site {
    pub(crate) database: String,
    pub(crate) bucket: TempDir,
}

pub(crate) struct Host {
    fleet: Arc<Fleet>,
    dir: TempDir,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::on(Postgres::shared())
    }

    pub(crate) fn on(server: &Postgres) -> Self {
        Self { database: server.database(), bucket: TempDir::new().unwrap() }
    }

    pub(crate) async fn enter(&self, data_dir: &Path) -> Result<Arc<Fleet>> {
        let remote = format!("file://{}", self.bucket.path().display());
        let bucket = (Bucket::open(&remote, &Credentials::default())?, remote);
        fs::create_dir_all(data_dir.join("state")).unwrap();
        let link = Link::open(&self.database, &[SHARED]).await?;
        let fleet =
            Fleet::enter(Entry { data_dir: data_dir.to_owned(), link, bucket, timeout: TIMEOUT }).await?;
        fleet.mark_joined().map(|()| fleet)
    }

    /// An empty one, which sends no heartbeats yet.
    pub(crate) async fn host(&self) -> Host {
        self.host_in(TempDir::new().unwrap()).await
    }

    pub(crate) async fn host_in(&self, dir: TempDir) -> Host {
        Host { fleet: self.enter(dir.path()).await.unwrap(), dir }
    }

    /// With their sizes, from the smallest to the largest.
    pub(crate) fn objects(&self) -> Vec<(u64, PathBuf)> {
        let entries = fs::read_dir(self.bucket.path().join("fleet/objects")).into_iter().flatten().flatten();
        let mut found: Vec<_> =
            entries.map(|entry| (entry.metadata().unwrap().len(), entry.path())).collect();
        found.sort();
        found
    }

    pub(crate) fn bytes(&self) -> usize {
        self.objects().iter().map(|(bytes, _)| usize::try_from(*bytes).unwrap()).sum()
    }
}

impl Deref for Host {
    type Target = Arc<Fleet>;

    fn deref(&self) -> &Arc<Fleet> {
        &self.fleet
    }
}

impl Host {
    /// It sends heartbeats while the result lives.
    pub(crate) fn beat(&self) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(Arc::clone(self).keep_alive()))
    }

    /// Stores `bytes`, and has the record at `path` name them.
    pub(crate) async fn put(&self, path: &str, bytes: Vec<u8>) -> Pin {
        let store = Arc::clone(self.store());
        let pin = blocking(move || store.ingest_bytes(&bytes).unwrap().pin).await;
        self.name(path, pin).await
    }

    pub(crate) async fn name(&self, path: &str, pin: Pin) -> Pin {
        let parts = Parts { disk: pin.manifest(), reads: None, whole: Vec::new() };
        self.write(path, &serde_json::to_vec(&parts).unwrap(), &[Cargo::from(parts)]).await.unwrap();
        pin
    }

    /// What the record at `path` names.
    pub(crate) async fn get(&self, path: &str) -> Result<(Vec<u8>, Vec<Pin>)> {
        let parts: Parts = serde_json::from_slice(&self.read(path).await?.unwrap()).unwrap();
        let (disk, store, pins) =
            (parts.disk, Arc::clone(self.store()), self.supply(parts, Fetch::Trees).await?);
        Ok((blocking(move || store.read_all(disk)).await?, pins))
    }

    /// Frees all that is not pinned here, and then all that the fleet does not need.
    pub(crate) async fn sweep(&self) {
        let store = Arc::clone(self.store());
        blocking(move || store.collect(|| Ok(Vec::new()), &Meter::default()).unwrap()).await;
        self.release_objects().await.unwrap();
        self.collect(Duration::ZERO).await.unwrap();
    }

    pub(crate) fn into_dir(self) -> TempDir {
        self.dir
    }
}

/// Bytes that neither compress nor repeat.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// The limit only keeps a failure from hanging.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, part: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(part) && !message.contains(crate::postgres::PASSWORD), "{message}");
}
