//! The SQL database of leases and sessions.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FallocateFlags, fallocate};
use rewarm_fleet::Link;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::MigrateError;
use sqlx::{AnyConnection, AnyPool, Connection};
use tokio::sync::OnceCell;

use crate::{Error, Result};

/// Never change one that is released: add the next.
const MIGRATIONS: [&str; 6] = [
    include_str!("../migrations/0001_start.sql"),
    include_str!("../migrations/0002_access.sql"),
    include_str!("../migrations/0003_clients.sql"),
    include_str!("../migrations/0004_roots.sql"),
    include_str!("../migrations/0005_retired_secrets.sql"),
    include_str!("../migrations/0006_session_index.sql"),
];

/// A commit survives the daemon's end at once, and the host's after [`Database::sync`].
const SETTINGS: &str = "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON";

/// The room that is set aside for SQLite's log, so that sessions can be told of a full disk, and removed.
const RESERVE_BYTES: u64 = 8 << 20;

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
        let sync = move || File::open(&log)?.sync_data();
        Ok(rewarm_machine::blocking(sync).await.map_err(rewarm_machine::Error::file(&self.path))?)
    }

    /// Sets room aside past the end of SQLite's log, where no other program can take it. Call it every so often. It
    /// does nothing where the file system cannot, or is full already.
    pub fn reserve_room(&self) {
        if let Ok(log) = File::options().write(true).open(self.path.with_extension("sqlite-wal"))
            && let Ok(length) = log.metadata().map(|log| log.len() + RESERVE_BYTES)
        {
            _ = fallocate(&log, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length.cast_signed());
        }
    }

    /// Reads all of a SQLite database, and fails if it is damaged. It changes nothing, so it can run beside a daemon.
    pub async fn check(&self) -> Result<()> {
        if !self.path.exists() {
            return Ok(());
        }
        let mut connection = self.connect("ro").await?;
        let verdict: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection).await?;
        if verdict == "ok" { Ok(()) } else { Err(Error::DamagedDatabase(verdict)) }
    }

    fn url(&self, mode: &str) -> String {
        let path = url::Url::from_file_path(&self.path).expect("the data directory's path is absolute");
        format!("sqlite://{}?mode={mode}", path.path())
    }

    async fn connect(&self, mode: &str) -> Result<AnyConnection> {
        // SQLite would take an empty file for a new database, and delete the log beside it.
        if self.path.metadata().is_ok_and(|file| file.len() == 0) {
            return Err(Error::DamagedDatabase("the file is empty".to_owned()));
        }
        sqlx::any::install_default_drivers();
        Ok(AnyConnection::connect(&self.url(mode)).await?)
    }

    async fn open(&self) -> Result<AnyPool> {
        // A pool retries a connection that fails until its timeout, and then hides the cause.
        let mut first = self.connect("rwc").await?;
        if let Err(error) = sqlx::raw_sql(SETTINGS).execute(&mut first).await {
            if self.path.metadata().is_ok_and(|file| file.len() == 0) {
                _ = std::fs::remove_file(&self.path);
            }
            return Err(error.into());
        }
        let options = AnyPoolOptions::new().max_connections(4).min_connections(1).test_before_acquire(false);
        let options = options.idle_timeout(None).max_lifetime(None).after_connect(|connection, _| {
            Box::pin(async { sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop) })
        });
        let pool = options.connect(&self.url("rwc")).await?;
        match rewarm_fleet::migrator(&MIGRATIONS).run(&pool).await {
            Err(MigrateError::VersionMissing(_)) => Err(Error::NewerDatabase(self.path.clone())),
            Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => Err(error.into()),
            Err(error) => Err(sqlx::Error::from(error).into()),
            Ok(()) => {
                self.reserve_room();
                Ok(pool)
            }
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
