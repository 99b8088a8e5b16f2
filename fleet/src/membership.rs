//! Entering a fleet of several hosts.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rewarm_blockstore::remote::Bucket;
use rewarm_blockstore::{Store, publish_file};
use rewarm_machine::{Locks, blocking};
use rewarm_records::{Records, Report};
use rewarm_types::HostId;
use tokio::sync::{RwLock, watch};

use crate::claims::Claims;
use crate::identity::{Identity, VERSION};
use crate::{Error, Result, Standing};

/// What a host has of these folders is a copy, or has gone on elsewhere once the fleet has forgotten the host.
const COPIES: [&str; 3] = ["store", "cache", "vms"];

/// How to enter a fleet.
pub struct Entry {
    /// The data directory, which the caller has to itself and whose store is not open.
    pub data_dir: PathBuf,
    /// The fleet's database.
    pub records: Arc<Records>,
    /// The fleet's bucket.
    pub bucket: Bucket,
    /// The bucket's URL.
    pub remote: String,
    /// How long this host may be silent before others take its work.
    pub timeout: Duration,
}

/// This host's place among others.
pub struct Membership {
    pub(crate) records: Arc<Records>,
    pub(crate) bucket: Bucket,
    pub(crate) store: Arc<Store>,
    pub(crate) host: HostId,
    pub(crate) timeout: Duration,
    pub(crate) claims: Claims,
    pub(crate) report: watch::Sender<Option<Report>>,
    /// Read while objects are being pinned that the store does not show yet. Written to unpin the others.
    pub(crate) pinning: Arc<RwLock<()>>,
    /// By a chart's key, while its objects are fetched.
    pub(crate) fetches: Locks<String>,
    data_dir: PathBuf,
}

impl Membership {
    /// Opens the store, and takes this host's row. A new host is [`Standing::Joining`] until [`Self::mark_joined`].
    pub async fn enter(entry: Entry) -> Result<Arc<Self>> {
        let Entry { data_dir, records, bucket, remote, timeout } = entry;
        let known = Identity::read(&data_dir)?;
        let (bucket, fleet) = match known.as_ref().filter(|known| known.remote == remote) {
            // The bucket is not asked, so a daemon starts while it is away.
            Some(known) => (bucket, known.fleet.clone()),
            None => {
                let settle =
                    move || bucket.settle("id", rand::random::<[u8; 32]>().into()).map(|id| (bucket, id));
                blocking(settle).await.map(|(bucket, id)| (bucket, blake3::hash(&id).to_string()))?
            }
        };
        if known.as_ref().is_some_and(|known| known.fleet != fleet) {
            return Err(Error::Mismatch(format!(
                "{} belongs to another fleet than {remote}",
                data_dir.display()
            )));
        }
        // Only a new host may start an empty database. For any other, that has been lost or is the wrong one.
        if records.settle_fleet_id(known.is_none().then_some(&fleet)).await?.as_ref() != Some(&fleet) {
            return Err(Error::Mismatch(format!(
                "`database_url` names another fleet's database than that of {remote}"
            )));
        }
        let has_joined = known.as_ref().is_some_and(|known| known.has_joined);
        let host = match known {
            Some(known) if records.greet_host(known.host).await? => known.host,
            // Its store would lead to objects that nothing keeps, and it has data of its own, so it cannot be emptied.
            Some(_) if !has_joined => {
                return Err(Error::Mismatch(format!(
                    "the host that {} began to join as was removed",
                    data_dir.display()
                )));
            }
            _ => {
                if has_joined {
                    tracing::warn!("the fleet has forgotten this host, so its store is emptied");
                    empty(&data_dir)?;
                }
                let host = HostId::random();
                records.add_host(host, timeout).await?;
                host
            }
        };
        Identity { version: VERSION, fleet, host, remote, has_joined }.write(&data_dir)?;
        let store = Arc::new(Store::open(&data_dir)?);
        bucket.back(&store);
        Ok(Arc::new(Self {
            claims: Claims::new(records.claims_of(host).await?),
            records,
            bucket,
            store,
            host,
            timeout,
            report: watch::Sender::default(),
            pinning: Arc::default(),
            fetches: Locks::default(),
            data_dir,
        }))
    }

    /// Makes this host a [`Standing::Member`].
    pub fn mark_joined(&self) -> Result<()> {
        let identity = Identity::read(&self.data_dir)?.ok_or(Error::Forgotten)?;
        Identity { has_joined: true, ..identity }.write(&self.data_dir)
    }

    /// Makes a key's `file` in the data directory the same on every host. The first host's `own` becomes the fleet's.
    pub async fn share_key(self: &Arc<Self>, file: &'static str, own: Vec<u8>) -> Result<()> {
        let row = self.records.key(file).await?;
        let object = format!("secrets/{}", file.replace('/', "-"));
        // A member has the key that is in the bucket already, and so starts while the bucket is away.
        let proposal =
            if row.bytes.is_none() && row.is_in_bucket && Standing::of(&self.data_dir)? != Standing::Member {
                let membership = Arc::clone(self);
                let object = object.clone();
                blocking(move || membership.bucket.read(&object)).await?.unwrap_or(own)
            } else {
                own
            };
        let key = self.records.settle_key(file, proposal).await?;
        let path = self.data_dir.join(file);
        if fs::read(&path).ok().as_ref() != Some(&key) {
            publish_file(&path, &key)?;
        }
        if row.is_in_bucket {
            let membership = Arc::clone(self);
            match blocking(move || membership.bucket.remove(&object)).await {
                Ok(()) => self.records.mark_key_moved(file).await?,
                Err(error) => {
                    tracing::warn!("{file} stays in the bucket until a daemon next starts: {error}")
                }
            }
        }
        Ok(())
    }

    /// This host's id.
    pub fn host(&self) -> HostId {
        self.host
    }
}

fn empty(data_dir: &Path) -> Result<()> {
    for path in COPIES.map(|name| data_dir.join(name)).iter().filter(|path| path.exists()) {
        let remove = |entry: std::io::Result<fs::DirEntry>| {
            let path = entry?.path();
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
        };
        fs::read_dir(path).and_then(|mut entries| entries.try_for_each(remove)).map_err(Error::file(path))?;
    }
    Ok(())
}
