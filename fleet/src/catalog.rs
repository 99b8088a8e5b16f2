//! Disks and images by name, as this host serves them.
//!
//! The database has the records. This keeps the latest of each in memory, so that a restore asks nobody and works while
//! PostgreSQL is away. Other hosts' writes come in through [`Catalog::apply`].

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rewarm_blockstore::remote::Parts;
use rewarm_machine::{Locks, lock, to_the_end};
use rewarm_records::{
    Change, Disk, Error, Image, NameChange, Record, RecordId, Result, Revised, Transaction, Unit, Upkeep,
};
use rewarm_types::{Name, Reference};
use tokio::sync::OwnedMutexGuard;

use crate::writing::Writing;
use crate::{Claim, Fetch, Fleet, Payload};

/// How long a write waits for the other hosts to fetch its data. One that is slower goes on with the record before.
const SPREAD_LIMIT: Duration = Duration::from_secs(60);
/// A host that goes silent meanwhile says nothing, so the wait looks again this often.
const SPREAD_RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The names of one fleet. One process keeps one of these.
pub struct Catalog {
    fleet: Arc<Fleet>,
    records: Latest<Record>,
    upkeep: Latest<Upkeep>,
    locks: Locks<Name>,
    first_revision: i64,
}

/// The right to replace or remove one name. Reading needs none.
pub struct NameLock {
    claim: Claim,
    _guard: OwnedMutexGuard<()>,
}

/// The latest known write to each name in one table.
struct Latest<T> {
    by_name: Mutex<BTreeMap<Name, Revised<T>>>,
    id: fn(Name) -> RecordId,
}

impl<T: Clone> Latest<T> {
    fn new(id: fn(Name) -> RecordId) -> Self {
        Self { by_name: Mutex::default(), id }
    }

    /// Returns false if it has that write already, or a later one.
    fn apply(&self, revised: Revised<T>) -> bool {
        let mut by_name = lock(&self.by_name);
        let is_new = by_name.get(&revised.name).is_none_or(|known| known.revision < revised.revision);
        if is_new {
            by_name.insert(revised.name.clone(), revised);
        }
        is_new
    }

    fn read(&self, revised: &Revised<T>) -> Option<Result<T>> {
        Some(revised.record.clone()?.map_err((self.id)(revised.name.clone()).unreadable()))
    }

    fn find(&self, name: &Name) -> Result<Option<T>> {
        lock(&self.by_name).get(name).and_then(|revised| self.read(revised)).transpose()
    }

    fn list(&self) -> Vec<(Name, Result<T>)> {
        lock(&self.by_name)
            .values()
            .filter_map(|revised| Some((revised.name.clone(), self.read(revised)?)))
            .collect()
    }
}

impl Catalog {
    /// Reads every name.
    pub async fn open(fleet: Arc<Fleet>) -> Result<Arc<Self>> {
        let changes = fleet.records.names_since(0).await?;
        let catalog = Self {
            fleet,
            records: Latest::new(RecordId::Name),
            upkeep: Latest::new(RecordId::Upkeep),
            locks: Locks::default(),
            first_revision: changes.last().map_or(0, NameChange::revision),
        };
        changes.into_iter().for_each(|change| catalog.apply(change));
        Ok(Arc::new(catalog))
    }

    /// Its fleet.
    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.fleet
    }

    /// The latest revision when it was opened.
    pub fn first_revision(&self) -> i64 {
        self.first_revision
    }

    /// Takes up a write, unless a later one to that name is known.
    pub fn apply(&self, change: NameChange) {
        let is_new = match change {
            NameChange::Record(revised) => self.records.apply(revised),
            NameChange::Upkeep(revised) => self.upkeep.apply(*revised),
        };
        if is_new {
            self.fleet.records.announce(Change::Names);
        }
    }

    /// Takes up the latest writes to a name now, whether or not this host has fetched their data.
    async fn catch_up(&self, name: &Name) -> Result<()> {
        self.fleet.records.latest_of(name).await?.into_iter().for_each(|change| self.apply(change));
        Ok(())
    }

    /// Takes up the latest write to a name's upkeep, and not to its record.
    pub async fn catch_up_on_upkeep(&self, name: &Name) -> Result<()> {
        let changes = self.fleet.records.latest_of(name).await?.into_iter();
        changes
            .filter(|change| matches!(change, NameChange::Upkeep(_)))
            .for_each(|change| self.apply(change));
        Ok(())
    }

    /// Takes a name's lock, from every host. `waiting` is called first if someone else has it.
    pub async fn lock(&self, name: &Name, waiting: impl Fn()) -> crate::Result<NameLock> {
        let mutex = self.locks.of(name.clone());
        let _guard = match Arc::clone(&mutex).try_lock_owned() {
            Ok(guard) => guard,
            Err(_) => {
                waiting();
                mutex.lock_owned().await
            }
        };
        let claim = self.fleet.wait_for(&Unit::Name(name.clone()), waiting).await?;
        self.catch_up(name).await?;
        Ok(NameLock { claim, _guard })
    }

    /// What a name stands for, if anything.
    pub fn find(&self, name: &Name) -> Result<Option<Record>> {
        self.records.find(name)
    }

    /// Every name, in order, with its record or the reason why that cannot be read.
    pub fn list(&self) -> Vec<(Name, Result<Record>)> {
        self.records.list()
    }

    /// The image of this name, if the name is in use. A disk is an error.
    pub fn find_image(&self, name: &Name) -> Result<Option<Image>> {
        match self.find(name)? {
            Some(Record::Disk(_)) => Err(Error::NotAnImage(name.clone())),
            Some(Record::Image(image)) => Ok(Some(image)),
            None => Ok(None),
        }
    }

    /// The image of this name.
    pub fn image(&self, name: &Name) -> Result<Image> {
        self.find_image(name)?.ok_or_else(|| Error::UnknownImage(name.clone().into()))
    }

    /// The disk of this name, if the name is in use. An image is an error.
    pub fn find_disk(&self, name: &Name) -> Result<Option<Disk>> {
        match self.find(name)? {
            Some(Record::Image(_)) => Err(Error::NotADisk(name.clone())),
            Some(Record::Disk(disk)) => Ok(Some(disk)),
            None => Ok(None),
        }
    }

    /// A disk, or the disk of an image's generation. This host's store can read it from then on.
    pub async fn contents(&self, reference: &Reference) -> crate::Result<Disk> {
        let (disk, parts) = match (self.find(&reference.name)?, reference.generation) {
            (Some(Record::Disk(disk)), None) => (disk.clone(), parts_of(&disk)),
            (Some(Record::Image(image)), number) => {
                let generation = image.generation(number)?;
                let disk = Disk {
                    name: reference.name.clone(),
                    manifest: generation.snapshot.disk,
                    size_bytes: generation.snapshot.disk_bytes,
                    created: generation.created,
                    added_bytes: generation.added_bytes,
                };
                (disk, generation.snapshot.parts())
            }
            _ => return Err(Error::UnknownDisk(reference.clone()).into()),
        };
        self.fleet.supply(parts, Fetch::Nothing).await.map(|_| disk)
    }

    /// Replaces a name's record, durably. All that it names must be durable already, and pinned until this returns. So it
    /// must not be cancelled.
    pub async fn publish(&self, record: Record, lock: &NameLock) -> crate::Result<()> {
        let name = record.name().clone();
        let mut writing = self
            .fleet
            .begin(&lock.claim.unit().to_string(), &payloads_of(&record), Some(&lock.claim))
            .await?;
        let change = writing.transaction.put_name(&name, Some(record)).await?;
        self.commit_and_spread(writing, change).await
    }

    /// Forgets a name, durably. It must not be cancelled.
    pub async fn remove(&self, name: &Name, lock: &NameLock) -> crate::Result<()> {
        let mut writing = self.fleet.begin_removal(&lock.claim.unit().to_string(), Some(&lock.claim)).await?;
        let change = writing.transaction.put_name(name, None).await?;
        self.commit_and_spread(writing, change).await
    }

    /// Returns once the other hosts have taken the write up too, or have had their time.
    async fn commit_and_spread(&self, writing: Writing, change: NameChange) -> crate::Result<()> {
        let records = &self.fleet.records;
        let revision = change.revision();
        writing.commit().await?;
        self.apply(change);
        records.sync().await?;
        let Some(host) = self.fleet.host() else { return Ok(()) };
        let mut changes = records.subscribe();
        let spread = async {
            while records.lags_behind(revision, host).await.unwrap_or(false) {
                let news = changes.wait_for(|change| *change == Change::Hosts);
                _ = tokio::time::timeout(SPREAD_RECHECK_INTERVAL, news).await;
            }
        };
        _ = tokio::time::timeout(SPREAD_LIMIT, spread).await;
        Ok(())
    }

    /// The upkeep of one name, which is empty if there is none.
    pub fn upkeep(&self, name: &Name) -> Result<Upkeep> {
        Ok(self.upkeep.find(name)?.unwrap_or_default())
    }

    /// Every name that has upkeep, with that or the reason why it cannot be read.
    pub fn upkeeps(&self) -> Vec<(Name, Result<Upkeep>)> {
        self.upkeep.list()
    }

    /// Changes a name's upkeep, durably. It needs no lock on the name, so a schedule can change during a build. A stage
    /// that it adds must be pinned until this returns.
    pub async fn change_upkeep(
        self: &Arc<Self>,
        name: &Name,
        change: impl FnOnce(&mut Upkeep) + Send + 'static,
    ) -> Result<()> {
        let catalog = Arc::clone(self);
        let name = name.clone();
        to_the_end(async move {
            let mut transaction = catalog.fleet.records.begin(None).await?;
            let change = transaction.change_upkeep(&name, change).await?;
            catalog.commit_upkeep(transaction, change).await
        })
        .await
    }

    /// Forgets a name's upkeep, even if it is damaged.
    pub async fn remove_upkeep(self: &Arc<Self>, name: &Name) -> Result<()> {
        let catalog = Arc::clone(self);
        let name = name.clone();
        to_the_end(async move {
            catalog.fleet.records.make_room().await;
            let mut transaction = catalog.fleet.records.begin(None).await?;
            let change = transaction.remove_upkeep(&name).await?;
            catalog.commit_upkeep(transaction, change).await
        })
        .await
    }

    async fn commit_upkeep(&self, transaction: Transaction, change: NameChange) -> Result<()> {
        transaction.commit().await?;
        self.apply(change);
        self.fleet.records.sync().await
    }
}

fn parts_of(disk: &Disk) -> Parts {
    Parts { disk: disk.manifest, reads: None, whole: Vec::new() }
}

fn payloads_of(record: &Record) -> Vec<Payload> {
    match record {
        Record::Disk(disk) => vec![Payload::Plain(parts_of(disk))],
        Record::Image(image) => {
            let mut previous = None;
            let payload =
                |parts: Parts| Payload::Generation { previous: previous.replace(parts.clone()), parts };
            image.generations.iter().map(|generation| generation.snapshot.parts()).map(payload).collect()
        }
    }
}
