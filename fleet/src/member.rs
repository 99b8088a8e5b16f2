//! A data directory's place in a fleet, and entering it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rewarm_blockstore::remote::Bucket;
use rewarm_blockstore::{Store, publish_file};
use serde::{Deserialize, Serialize};
use sqlx::AnyPool;
use tokio::runtime::Handle;
use tokio::sync::{RwLock, watch};
use tokio_util::sync::CancellationToken;

use crate::claims::Claims;
use crate::{Error, Link, Report, Result, Turns, blocking};

const IDENTITY_FILE: &str = "state/host.json";
const VERSION: u32 = 1;
/// All that a member has of these is a copy, or has gone on elsewhere once the fleet has forgotten it.
const COPIES: [&str; 5] = ["store", "cache", "names", "upkeep", "vms"];

#[derive(Serialize, Deserialize)]
struct Identity {
    version: u32,
    fleet: String,
    host: String,
    remote: String,
    /// False until all that it had as a single host is in the fleet.
    has_joined: bool,
}

/// What a data directory is to a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Nothing.
    Single,
    /// Its data has been moved in part.
    Joining,
    /// A member's.
    Member,
}

/// How to enter a fleet.
pub struct Entry {
    /// The data directory, which the caller has to itself and whose store is not open.
    pub data_dir: PathBuf,
    /// The database.
    pub link: Arc<Link>,
    /// The bucket, and its URL.
    pub bucket: (Bucket, String),
    /// How long this host may be silent before others take its work.
    pub timeout: Duration,
}

/// This host's side of a fleet. It needs a runtime with threads of its own.
pub struct Fleet {
    pub(crate) link: Arc<Link>,
    pub(crate) bucket: Bucket,
    pub(crate) store: Arc<Store>,
    pub(crate) host: String,
    pub(crate) timeout: Duration,
    pub(crate) claims: Claims,
    pub(crate) report: watch::Sender<Option<Report>>,
    /// Read while holds are being taken that the store does not show yet, and written to release the others.
    pub(crate) holding: Arc<RwLock<()>>,
    /// By a chart's key, while it is sent or fetched.
    pub(crate) transfers: Turns<String>,
    pub(crate) forgotten: CancellationToken,
    data_dir: PathBuf,
    runtime: Handle,
}

impl Identity {
    fn read(data_dir: &Path) -> Result<Option<Self>> {
        let path = data_dir.join(IDENTITY_FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Error::file(&path))?,
        };
        let json: serde_json::Value =
            serde_json::from_slice(&bytes).map_err(|error| Error::file(&path)(error.into()))?;
        if json["version"] != VERSION {
            return Err(Error::Mismatch(format!(
                "a newer rewarm wrote {}; upgrade this one",
                path.display()
            )));
        }
        serde_json::from_value(json).map_err(|error| Error::file(&path)(error.into()))
    }

    fn write(&self, data_dir: &Path) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(self).expect("it is plain data");
        Ok(publish_file(&data_dir.join(IDENTITY_FILE), &bytes)?)
    }
}

impl Standing {
    /// That of `data_dir`.
    pub fn of(data_dir: &Path) -> Result<Self> {
        Ok(Identity::read(data_dir)?
            .map_or(Self::Single, |own| if own.has_joined { Self::Member } else { Self::Joining }))
    }
}

impl Fleet {
    /// Opens the store, and takes this host's row. One that is new is [`Standing::Joining`] until [`Self::mark_joined`].
    pub async fn enter(
        Entry { data_dir, link, bucket: (bucket, remote), timeout }: Entry,
    ) -> Result<Arc<Self>> {
        let (known, pool) = (Identity::read(&data_dir)?, link.pool()?);
        let (bucket, id) = match known.as_ref().filter(|known| known.remote == remote) {
            // So a daemon starts while the bucket is away.
            Some(known) => (bucket, known.fleet.clone()),
            None => {
                let settle =
                    move || bucket.settle("id", rand::random::<[u8; 32]>().into()).map(|id| (bucket, id));
                blocking(settle).await.map(|(bucket, id)| (bucket, blake3::hash(&id).to_string()))?
            }
        };
        if known.as_ref().is_some_and(|known| known.fleet != id) {
            return Err(Error::Mismatch(format!(
                "{} belongs to another fleet than {remote}",
                data_dir.display()
            )));
        }
        // An empty database is not for a member to fill: it has been lost, or is the wrong one.
        let query = sqlx::query_scalar("UPDATE fleet SET id = COALESCE(id, $1) RETURNING id");
        let theirs: Option<String> = query.bind(known.is_none().then_some(&id)).fetch_one(pool).await?;
        if theirs.as_ref() != Some(&id) {
            return Err(Error::Mismatch(format!(
                "`database_url` names another fleet's database than that of {remote}"
            )));
        }
        let has_joined = known.as_ref().is_some_and(|known| known.has_joined);
        let host = match known {
            Some(known) if has_row(pool, &known.host).await? => known.host,
            // Its notes would lead to objects that nothing keeps, and its own data must not be emptied.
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
                let host = format!("host{:012x}", rand::random::<u64>() >> 16);
                let query = sqlx::query(
                    "INSERT INTO hosts (id, seen_ms, steady_ms, timeout_ms) VALUES ($1, now_ms(), now_ms(), $2)",
                );
                query.bind(&host).bind(milliseconds(timeout)).execute(pool).await?;
                host
            }
        };
        Identity { version: VERSION, fleet: id, host: host.clone(), remote, has_joined }.write(&data_dir)?;
        let store = Arc::new(Store::open(&data_dir)?);
        bucket.back(&store);
        let claims = Claims::of(pool, &host).await?;
        let (report, holding, transfers, forgotten) = Default::default();
        let runtime = Handle::current();
        Ok(Arc::new(Self {
            link,
            bucket,
            store,
            host,
            timeout,
            claims,
            report,
            holding,
            transfers,
            forgotten,
            data_dir,
            runtime,
        }))
    }

    /// Makes this host a [`Standing::Member`].
    pub fn mark_joined(&self) -> Result<()> {
        let identity = Identity::read(&self.data_dir)?.ok_or(Error::Forgotten)?;
        Identity { has_joined: true, ..identity }.write(&self.data_dir)
    }

    /// Makes a secret file in the data directory the same on every host: the first to propose one decides. It is kept in
    /// the bucket, so that a copy of the database opens nothing.
    pub fn share_secret(&self, file: &str, proposal: Vec<u8>) -> Result<()> {
        let agreed = self.bucket.settle(&format!("secrets/{}", file.replace('/', "-")), proposal)?;
        Ok(publish_file(&self.data_dir.join(file), &agreed)?)
    }

    /// This host's id.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// This host's store.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// The database.
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    /// Waits for `work`, in code that blocks.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::task::block_in_place(|| self.runtime.block_on(work))
    }

    pub(crate) fn pool(&self) -> Result<&AnyPool> {
        self.link.pool()
    }
}

async fn has_row(pool: &AnyPool, host: &str) -> Result<bool> {
    // This also keeps it from being forgotten while it starts.
    let query = sqlx::query("UPDATE hosts SET seen_ms = now_ms(), steady_ms = now_ms() WHERE id = $1");
    Ok(query.bind(host).execute(pool).await?.rows_affected() > 0)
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

pub(crate) fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
