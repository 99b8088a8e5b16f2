//! The connections to PostgreSQL, and whether it answers.

use std::sync::Arc;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, Connection, SqlSafeStr};
use tokio::sync::watch;
use url::Url;

use crate::{Error, Result};

/// Never change one that is released: add the next.
const MIGRATIONS: [&str; 1] = [include_str!("../migrations/0001_fleet.sql")];

const MAX_CONNECTIONS: u32 = 8;
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// A connection that answered this lately is used without a round trip to try it.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
/// A host that is cut off in a transaction must not keep its locks from whoever takes over.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'; SET client_min_messages = warning";

/// A fleet's database.
pub struct Link {
    url: Url,
    pool: AnyPool,
    /// Why the last heartbeat failed, if it did.
    pub(crate) outage: watch::Sender<Option<String>>,
}

/// Applies `statements` in order, as versions from 1 on.
pub fn migrator(statements: &[&'static str]) -> Migrator {
    let migration = |(version, sql): (i64, &&'static str)| {
        Migration::new(version, "".into(), MigrationType::Simple, (*sql).into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(statements).map(migration).collect())
}

impl Link {
    /// Checks a `database_url`. The error does not repeat it, since it may hold a password.
    pub fn parse(url: &str) -> Result<Url> {
        let url = url
            .parse()
            .ok()
            .filter(|url: &Url| ["postgres", "postgresql"].contains(&url.scheme()) && url.has_authority());
        url.ok_or_else(|| {
            Error::Mismatch("`database_url` is postgres://USER@HOST[:PORT]/DATABASE".to_owned())
        })
    }

    /// Connects, and applies the fleet's migrations and the caller's `shared` ones.
    pub async fn open(url: &str, shared: &[&'static str]) -> Result<Arc<Self>> {
        sqlx::any::install_default_drivers();
        let url = Self::parse(url)?;
        let options = AnyPoolOptions::new().max_connections(MAX_CONNECTIONS).acquire_timeout(PATIENCE);
        let options = options.idle_timeout(Duration::from_mins(1)).after_connect(|connection, _| {
            Box::pin(async { sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop) })
        });
        let options = options.test_before_acquire(false).before_acquire(|connection, state| {
            Box::pin(async move {
                if state.idle_for > TRUSTED_IDLE { connection.ping().await.map(|()| true) } else { Ok(true) }
            })
        });
        let link = Self { pool: options.connect_lazy(url.as_str())?, url, outage: watch::Sender::default() };
        // The pool would hide the cause behind its own timeout.
        link.connect().await?.close().await?;
        let mut own = migrator(&MIGRATIONS);
        own.dangerous_set_table_name("_fleet_migrations");
        for migrator in [migrator(shared), own] {
            match migrator.run(&link.pool).await {
                Err(MigrateError::VersionMissing(_)) => return Err(Error::Newer),
                result => result.map_err(sqlx::Error::from)?,
            }
        }
        Ok(Arc::new(link))
    }

    /// It fails at once while the database is known not to answer.
    pub fn pool(&self) -> Result<&AnyPool> {
        self.outage.borrow().clone().map_or(Ok(&self.pool), |cause| Err(self.silent(cause)))
    }

    /// Waits until a heartbeat has got through since the last that failed.
    pub async fn answers(&self) {
        _ = self.outage.subscribe().wait_for(Option::is_none).await;
    }

    /// The server's host and port.
    pub fn place(&self) -> (&str, u16) {
        (
            self.url.host_str().filter(|host| !host.is_empty()).unwrap_or("localhost"),
            self.url.port().unwrap_or(5432),
        )
    }

    /// One outside the pool.
    pub(crate) async fn connect(&self) -> Result<AnyConnection> {
        match tokio::time::timeout(PATIENCE, AnyConnection::connect(self.url.as_str())).await {
            Ok(Err(error)) if crate::is_outage(&error) => Err(self.silent(error)),
            Ok(connected) => Ok(connected?),
            Err(elapsed) => Err(self.silent(elapsed)),
        }
    }

    pub(crate) fn silent(&self, cause: impl ToString) -> Error {
        let (host, port) = self.place();
        Error::Outage { place: format!("{host}:{port}"), cause: cause.to_string() }
    }
}
