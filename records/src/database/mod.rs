//! The database: opening it, transactions, and making commits durable.

mod copying;
mod postgres;
mod sqlite;

use std::path::Path;
use std::sync::Arc;

use sqlx::{Any, AnyConnection, AnyPool};
use tokio::sync::broadcast;

pub use self::copying::{Copied, rename_durably};
pub use self::postgres::parse_url;
pub(crate) use self::postgres::{PATIENCE, Postgres};
pub use self::sqlite::DatabaseFiles;
use self::sqlite::Sqlite;
pub(crate) use self::sqlite::has_data;
use crate::changes::QUEUED_CHANGES;
use crate::sql::Statement;
use crate::{Change, Error, Fence, Listing, NameChange, RecordId, Result, upgrade};

/// A single host's SQLite, or a fleet's PostgreSQL.
pub struct Records {
    pool: AnyPool,
    engine: Engine,
    pub(crate) changes: broadcast::Sender<Change>,
}

enum Engine {
    Sqlite(Sqlite),
    Postgres(Postgres),
}

/// Writes that take effect together, or not at all.
pub struct Transaction {
    inner: sqlx::Transaction<'static, Any>,
}

impl Records {
    /// Opens or creates the SQLite of a data directory, and upgrades what an earlier release left there.
    ///
    /// The caller must be the directory's only user. Its folder `state` must exist and be private, since the database
    /// holds tokens and secrets.
    pub async fn of_host(data_dir: &Path) -> Result<Arc<Self>> {
        let files = DatabaseFiles::of(data_dir);
        files.refuse_if_lost()?;
        let records = Self::open_sqlite(files, Some(data_dir)).await?;
        records.sync().await?;
        upgrade::retire_files(data_dir)?;
        Ok(records)
    }

    /// Opens a copy that [`Self::copy_to`] made, to read or to amend it. [`Self::close`] it afterwards.
    pub async fn of_copy(file: &Path) -> Result<Arc<Self>> {
        Self::open_sqlite(DatabaseFiles::at(file), None).await
    }

    async fn open_sqlite(files: DatabaseFiles, data_dir: Option<&Path>) -> Result<Arc<Self>> {
        sqlx::any::install_default_drivers();
        let (sqlite, pool) = Sqlite::open(files).await?;
        upgrade::sqlite(&pool, data_dir).await?;
        Ok(Self::new(pool, Engine::Sqlite(sqlite)))
    }

    /// Connects to a fleet's PostgreSQL, and brings its tables up to date.
    pub async fn of_fleet(url: &str) -> Result<Arc<Self>> {
        sqlx::any::install_default_drivers();
        let (postgres, pool) = Postgres::open(url).await?;
        upgrade::postgres(&pool).await?;
        Ok(Self::new(pool, Engine::Postgres(postgres)))
    }

    fn new(pool: AnyPool, engine: Engine) -> Arc<Self> {
        Arc::new(Self { pool, engine, changes: broadcast::Sender::new(QUEUED_CHANGES) })
    }

    /// Closes every connection. SQLite is then one file, with nothing left in its log.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub(crate) fn pool(&self) -> Result<&AnyPool> {
        self.check_answers().map(|()| &self.pool)
    }

    fn sqlite(&self) -> Option<&Sqlite> {
        if let Engine::Sqlite(sqlite) = &self.engine { Some(sqlite) } else { None }
    }

    pub(crate) fn postgres(&self) -> Option<&Postgres> {
        if let Engine::Postgres(postgres) = &self.engine { Some(postgres) } else { None }
    }

    /// Fails while PostgreSQL is known not to answer. So does every query, at once.
    pub fn check_answers(&self) -> Result<()> {
        self.postgres().map_or(Ok(()), Postgres::check_answers)
    }

    /// Waits until a heartbeat has got through since the last that failed.
    pub async fn answers(&self) {
        if let Some(postgres) = self.postgres() {
            _ = postgres.outage.subscribe().wait_for(Option::is_none).await;
        }
    }

    /// Begins a transaction, which fails unless the claim behind `fence` still holds.
    pub async fn begin(&self, fence: Option<&Fence>) -> Result<Transaction> {
        let mut transaction = Transaction { inner: self.pool()?.begin().await? };
        if let Some(fence) = fence {
            transaction.check(fence).await?;
        }
        Ok(transaction)
    }

    /// Makes all commits so far survive a loss of power. They survive the daemon's end without this.
    pub async fn sync(&self) -> Result<()> {
        match self.sqlite() {
            Some(sqlite) => sqlite.sync().await,
            None => Ok(()),
        }
    }

    /// Runs one statement, durably. Returns how many rows it changed.
    pub(crate) async fn write(&self, statement: Statement) -> Result<u64> {
        let changed = statement.run(self.pool()?).await?;
        self.sync().await.map(|()| changed)
    }

    /// Call it before a removal. On a full disk it gives up the room that was set aside for that.
    pub async fn make_room(&self) {
        if let Some(sqlite) = self.sqlite() {
            sqlite.make_room().await;
        }
    }

    /// Sets room aside on the disk, so that removals and the news of a full disk can still be written. Call it every so
    /// often.
    pub async fn reserve_room(&self) {
        if let Some(sqlite) = self.sqlite() {
            sqlite.reserve_room().await;
        }
    }

    /// Fails if SQLite's file has been deleted or replaced since it was opened.
    pub async fn check_in_place(&self) -> Result<()> {
        match self.sqlite() {
            Some(sqlite) => sqlite.check_in_place().await,
            None => Ok(()),
        }
    }

    /// Reads all of a SQLite database, and fails if it is damaged.
    pub async fn check_whole(&self) -> Result<()> {
        sqlite::check(&self.pool, "quick_check(1)").await
    }

    /// What is wrong with each versioned record that cannot be read.
    async fn unreadable(&self) -> Result<Vec<Error>> {
        let of_name = |change| match change {
            NameChange::Record(revised) => {
                Some(RecordId::Name(revised.name).unreadable()(revised.record?.err()?))
            }
            NameChange::Upkeep(revised) => {
                Some(RecordId::Upkeep(revised.name).unreadable()(revised.record?.err()?))
            }
        };
        let all = Listing::default();
        let mut problems: Vec<_> = self.names_since(0).await?.into_iter().filter_map(of_name).collect();
        problems.extend(self.snapshots(&all).await?.into_iter().filter_map(|row| row.record.err()));
        problems.extend(self.vms(&all).await?.into_iter().filter_map(|row| row.record.err()));
        Ok(problems)
    }

    /// Fails unless the tables that say what to keep are whole and durable. Call it after reading them, and before
    /// deleting what they do not name.
    pub async fn vouch_for_roots(&self) -> Result<()> {
        if self.sqlite().is_some() {
            for table in ["names", "upkeep", "snapshots", "leased_vms"] {
                sqlite::check(&self.pool, &format!("integrity_check({table})")).await?;
            }
        }
        self.check_answers()?;
        self.sync().await
    }
}

impl Transaction {
    pub(crate) fn connection(&mut self) -> &mut AnyConnection {
        &mut self.inner
    }

    /// Makes its writes visible. [`Records::sync`] then makes them durable.
    pub async fn commit(self) -> Result<()> {
        Ok(self.inner.commit().await?)
    }
}
