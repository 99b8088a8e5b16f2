//! The SQL database of leases and sessions.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rewarm_fleet::Link;
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::MigrateError;
use tokio::sync::OnceCell;

use crate::{Error, Result};

/// Never change one that is released: add the next.
const MIGRATIONS: [&str; 4] = [
    include_str!("../migrations/0001_start.sql"),
    include_str!("../migrations/0002_access.sql"),
    include_str!("../migrations/0003_clients.sql"),
    include_str!("../migrations/0004_roots.sql"),
];

/// A commit survives the daemon's end at once, and the host's after [`Database::sync`].
const SETTINGS: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON";

/// A fleet's PostgreSQL, or else SQLite. That is opened on first use, so a daemon starts on a full disk.
pub struct Database {
    path: PathBuf,
    pool: OnceCell<AnyPool>,
    link: Option<Arc<Link>>,
}

impl Database {
    /// The folder `state` in `data_dir` must exist, and be private: the database holds tokens and secrets.
    pub fn new(data_dir: &Path, link: Option<Arc<Link>>) -> Self {
        Self { path: data_dir.join("state/rewarm.sqlite"), pool: OnceCell::new(), link }
    }

    /// Connects to a fleet's database, and brings its tables up to date.
    pub async fn link(url: &str) -> Result<Arc<Link>> {
        Ok(Link::open(url, &MIGRATIONS).await?)
    }

    /// False until something has been written to it.
    pub fn exists(&self) -> bool {
        self.link.is_some() || self.path.exists()
    }

    /// Queries name their arguments `$1`, `$2` and so on.
    pub async fn pool(&self) -> Result<&AnyPool> {
        match &self.link {
            Some(link) => Ok(link.pool()?),
            None => self.pool.get_or_try_init(|| self.open()).await,
        }
    }

    /// Makes all commits so far durable.
    pub async fn sync(&self) -> Result<()> {
        if self.link.is_some() {
            return Ok(());
        }
        // SQLite holds no lock on this file, which closing it would release.
        let log = self.path.with_extension("sqlite-wal");
        let sync = move || std::fs::File::open(&log)?.sync_data();
        Ok(rewarm_machine::blocking(sync).await.map_err(rewarm_machine::Error::file(&self.path))?)
    }

    async fn open(&self) -> Result<AnyPool> {
        sqlx::any::install_default_drivers();
        let path = url::Url::from_file_path(&self.path).expect("the data directory's path is absolute");
        let options = AnyPoolOptions::new().max_connections(4).min_connections(1).test_before_acquire(false);
        let options = options.idle_timeout(None).max_lifetime(None).after_connect(|connection, _| {
            Box::pin(async { sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop) })
        });
        let pool = options.connect(&format!("sqlite://{}?mode=rwc", path.path())).await?;
        match rewarm_fleet::migrator(&MIGRATIONS).run(&pool).await {
            Err(MigrateError::VersionMissing(_)) => Err(Error::NewerDatabase(self.path.clone())),
            result => Ok(result.map(|()| pool).map_err(sqlx::Error::from)?),
        }
    }
}

/// A time as the database holds it.
pub fn unix_ms(time: SystemTime) -> i64 {
    milliseconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// The reverse of [`unix_ms`].
pub fn from_unix_ms(milliseconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.unsigned_abs())
}

pub(crate) fn milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
