//! What a single host keeps as files: names, snapshots, memories and logs, by their paths in a data directory.
//!
//! A *mirrored* record has a revision, and each host keeps a copy of it at its path.

use std::sync::Arc;

use sqlx::AnyConnection;

use crate::{Cargo, Claim, Error, Fleet, Result};

/// A mirrored record as it is now.
#[derive(Clone, Debug)]
pub struct Change {
    /// Its path.
    pub path: String,
    /// `None` once it is removed.
    pub body: Option<Vec<u8>>,
    /// Later changes have higher ones.
    pub revision: i64,
}

type Row = (String, Option<Vec<u8>>, i64);

impl Fleet {
    /// Replaces or removes a mirrored record, once the bucket has its `cargo`. `change` gets its present body.
    pub async fn change<E: From<Error>>(
        self: &Arc<Self>,
        path: &str,
        (cargo, fence): (&[Cargo], Option<&Claim>),
        change: impl FnOnce(Option<Vec<u8>>) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<Change, E> {
        let mut writing = self.begin(path, cargo, fence).await?;
        let (revision, present) = next_revision(&mut writing.transaction, path).await?;
        let body = change(present)?;
        let finish = async {
            put(&mut writing.transaction, path, body.as_deref(), Some(revision)).await?;
            Ok::<_, Error>(writing.transaction.commit().await?)
        };
        finish.await?;
        Ok(Change { path: path.to_owned(), body, revision })
    }

    /// The mirrored records that have changed after `revision`, in order.
    pub async fn changes(&self, revision: i64) -> Result<Vec<Change>> {
        let query =
            sqlx::query_as("SELECT path, body, revision FROM records WHERE revision > $1 ORDER BY revision");
        Ok(query.bind(revision).fetch_all(self.pool()?).await?.into_iter().map(change_of).collect())
    }

    /// One mirrored record, if it ever existed.
    pub async fn latest(&self, path: &str) -> Result<Option<Change>> {
        let query = sqlx::query_as("SELECT path, body, revision FROM records WHERE path = $1").bind(path);
        Ok(query.fetch_optional(self.pool()?).await?.map(change_of))
    }

    /// Writes a record that is not mirrored, once the bucket has its `cargo`.
    pub async fn write(self: &Arc<Self>, path: &str, body: &[u8], cargo: &[Cargo]) -> Result<()> {
        let mut writing = self.begin(path, cargo, None).await?;
        put(&mut writing.transaction, path, Some(body), None).await?;
        Ok(writing.transaction.commit().await?)
    }

    /// A record's body.
    pub async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let query =
            sqlx::query_scalar("SELECT body FROM records WHERE path = $1 AND body IS NOT NULL").bind(path);
        Ok(query.fetch_optional(self.pool()?).await?)
    }

    /// Each record whose path starts with `prefix`, in order.
    pub async fn list(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let query = sqlx::query_as(
            "SELECT path, body FROM records WHERE path >= $1 AND path < $1 || '~' AND body IS NOT NULL ORDER BY path",
        );
        Ok(query.bind(prefix).fetch_all(self.pool()?).await?)
    }

    /// Removes the records that are not mirrored and whose paths start with `prefix`. Returns whether there were any.
    pub async fn remove(&self, prefix: &str) -> Result<bool> {
        let query = sqlx::query(
            "WITH gone AS (DELETE FROM records WHERE path >= $1 AND path < $1 || '~' AND revision IS NULL RETURNING path),
                 unused AS (DELETE FROM uses WHERE owner IN (SELECT path COLLATE \"default\" FROM gone))
             SELECT 1 FROM gone",
        );
        Ok(!query.bind(prefix).fetch_all(self.pool()?).await?.is_empty())
    }
}

fn change_of((path, body, revision): Row) -> Change {
    Change { path, body, revision }
}

/// Also returns the record's body, which nobody else can change from here on.
async fn next_revision(transaction: &mut AnyConnection, path: &str) -> Result<(i64, Option<Vec<u8>>)> {
    let query = sqlx::query_scalar("UPDATE fleet SET revision = revision + 1 RETURNING revision");
    let revision = query.fetch_one(&mut *transaction).await?;
    let query =
        sqlx::query_scalar("SELECT body FROM records WHERE path = $1 AND body IS NOT NULL").bind(path);
    Ok((revision, query.fetch_optional(transaction).await?))
}

async fn put(
    transaction: &mut AnyConnection,
    path: &str,
    body: Option<&[u8]>,
    revision: Option<i64>,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO records (path, body, revision) VALUES ($1, $2, $3) ON CONFLICT (path) DO UPDATE SET body = $2, revision = $3",
    );
    query.bind(path).bind(body.map(<[u8]>::to_vec)).bind(revision).execute(transaction).await?;
    Ok(())
}
