//! A database with its bucket, and hosts that enter them.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rewarm_blockstore::remote::{Bucket, Credentials, Parts};
use rewarm_blockstore::{Meter, Pin, Store};
use rewarm_fleet::{Catalog, Entry, Fetch, Fleet, Membership, NameLock, Result};
use rewarm_machine::blocking;
use rewarm_records::{Disk, Record, Records};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use crate::postgres::Postgres;

pub(crate) const MIB: usize = 1 << 20;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Site {
    pub(crate) database: String,
    pub(crate) bucket: TempDir,
}

pub(crate) struct Host {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) catalog: Arc<Catalog>,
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
        let bucket = Bucket::open(&remote, &Credentials::default())?;
        fs::create_dir_all(data_dir.join("state")).unwrap();
        let records = Records::of_fleet(&self.database).await?;
        let entry = Entry { data_dir: data_dir.to_owned(), records, bucket, remote, timeout: TIMEOUT };
        let membership = Membership::enter(entry).await?;
        membership.mark_joined().map(|()| Fleet::of_many(membership))
    }

    /// An empty one, which sends no heartbeats yet.
    pub(crate) async fn host(&self) -> Host {
        self.host_in(TempDir::new().unwrap()).await
    }

    pub(crate) async fn host_in(&self, dir: TempDir) -> Host {
        let fleet = self.enter(dir.path()).await.unwrap();
        Host { catalog: Catalog::open(Arc::clone(&fleet)).await.unwrap(), fleet, dir }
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
    type Target = Arc<Membership>;

    fn deref(&self) -> &Arc<Membership> {
        self.fleet.membership().unwrap()
    }
}

impl Host {
    /// It sends heartbeats while the result lives.
    pub(crate) fn beat(&self) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(Arc::clone(self).keep_alive()))
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        self.fleet.store()
    }

    pub(crate) fn records(&self) -> &Records {
        self.fleet.records()
    }

    /// Stores `bytes` as the disk `name`.
    pub(crate) async fn put(&self, name: &str, bytes: Vec<u8>) -> Pin {
        let store = Arc::clone(self.store());
        let pin = blocking(move || store.ingest_bytes(&bytes).unwrap().pin).await;
        self.name(name, pin).await
    }

    pub(crate) async fn name(&self, name: &str, pin: Pin) -> Pin {
        self.publish(name, &pin, &self.lock(name).await).await.unwrap();
        self.release_dropped().await.unwrap();
        pin
    }

    pub(crate) async fn lock(&self, name: &str) -> NameLock {
        self.catalog.lock(&name.parse().unwrap(), || {}).await.unwrap()
    }

    pub(crate) async fn publish(&self, name: &str, pin: &Pin, lock: &NameLock) -> Result<()> {
        let (name, manifest) = (name.parse().unwrap(), pin.manifest());
        let disk = Disk { name, manifest, size_bytes: 0, created: SystemTime::now(), added_bytes: 0 };
        self.catalog.publish(Record::Disk(disk), lock).await
    }

    pub(crate) async fn remove(&self, name: &str) {
        self.catalog.remove(&name.parse().unwrap(), &self.lock(name).await).await.unwrap();
        self.release_dropped().await.unwrap();
    }

    /// What the disk `name` holds.
    pub(crate) async fn get(&self, name: &str) -> Result<(Vec<u8>, Vec<Pin>)> {
        let latest = Catalog::open(Arc::clone(&self.fleet)).await?;
        let disk = latest.find_disk(&name.parse().unwrap())?.unwrap();
        let parts = Parts { disk: disk.manifest, reads: None, whole: Vec::new() };
        let (disk, store, pins) =
            (parts.disk, Arc::clone(self.store()), self.fleet.supply(parts, Fetch::Trees).await?);
        Ok((blocking(move || store.read_all(disk)).await?, pins))
    }

    /// Frees all that is not pinned here, and then all that the fleet does not need.
    pub(crate) async fn sweep(&self) {
        let store = Arc::clone(self.store());
        blocking(move || store.collect(|| Ok(Vec::new()), &Meter::default()).unwrap()).await;
        self.unpin_unneeded().await.unwrap();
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
