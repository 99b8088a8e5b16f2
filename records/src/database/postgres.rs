//! The connections to a fleet's PostgreSQL, and whether it answers.

use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, Connection};
use tokio::sync::watch;
use url::Url;

use crate::error::is_outage;
use crate::{Error, Result};

const MAX_CONNECTIONS: u32 = 8;
/// How long a connection or a heartbeat may take.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// A connection that answered this lately is used without a round trip to try it.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);
/// A host that is cut off in a transaction must not keep its locks from whoever takes over.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'; SET client_min_messages = warning";

pub(crate) struct Postgres {
    pub(crate) url: Url,
    /// Why the last heartbeat failed, if it did.
    pub(crate) outage: watch::Sender<Option<String>>,
}

/// Checks a `database_url`. The error does not repeat it, since it may hold a password.
pub fn parse_url(url: &str) -> Result<Url> {
    let is_usable = |url: &Url| ["postgres", "postgresql"].contains(&url.scheme()) && url.has_authority();
    url.parse().ok().filter(is_usable).ok_or(Error::BadUrl)
}

impl Postgres {
    pub(super) async fn open(url: &str) -> Result<(Self, AnyPool)> {
        let postgres = Self { url: parse_url(url)?, outage: watch::Sender::default() };
        postgres.try_connecting().await?;
        let options = AnyPoolOptions::new().max_connections(MAX_CONNECTIONS).acquire_timeout(PATIENCE);
        let options = options.idle_timeout(Duration::from_mins(1)).after_connect(|connection, _| {
            Box::pin(async { sqlx::raw_sql(SETTINGS).execute(connection).await.map(drop) })
        });
        let options = options.test_before_acquire(false).before_acquire(|connection, state| {
            Box::pin(async move {
                if state.idle_for > TRUSTED_IDLE { connection.ping().await.map(|()| true) } else { Ok(true) }
            })
        });
        let pool = options.connect_lazy(postgres.url.as_str())?;
        Ok((postgres, pool))
    }

    /// Fails with the cause, which a pool would hide behind its own timeout.
    pub(crate) async fn try_connecting(&self) -> Result<()> {
        match tokio::time::timeout(PATIENCE, AnyConnection::connect(self.url.as_str())).await {
            Ok(Err(error)) if is_outage(&error) => Err(self.silent(error)),
            Ok(connected) => Ok(connected?.close().await?),
            Err(elapsed) => Err(self.silent(elapsed)),
        }
    }

    pub(super) fn check_answers(&self) -> Result<()> {
        self.outage.borrow().as_ref().map_or(Ok(()), |cause| Err(self.silent(cause)))
    }

    pub(crate) fn silent(&self, cause: impl ToString) -> Error {
        let host = self.url.host_str().filter(|host| !host.is_empty()).unwrap_or("localhost");
        Error::Outage {
            place: format!("{host}:{}", self.url.port().unwrap_or(5432)),
            cause: cause.to_string(),
        }
    }
}
