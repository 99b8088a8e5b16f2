//! The private keys that all hosts sign with, each by its file in a data directory.

use crate::sql::sql;
use crate::{Records, Result};

/// What the database has of one key.
#[derive(Default)]
pub struct KeyRow {
    /// `None` until a host has given it.
    pub bytes: Option<Vec<u8>>,
    /// Whether an earlier release put it in the bucket, and it has yet to be deleted there.
    pub is_in_bucket: bool,
}

impl Records {
    /// One key.
    pub async fn key(&self, file: &str) -> Result<KeyRow> {
        let row = sql!("SELECT bytes, is_in_bucket::INT FROM keys WHERE file = $1", file)
            .find(self.pool()?)
            .await?;
        Ok(row.map(|(bytes, is_in_bucket)| KeyRow { bytes, is_in_bucket }).unwrap_or_default())
    }

    /// Returns the fleet's key, which is `proposal` if no host has given one before.
    pub async fn settle_key(&self, file: &str, proposal: Vec<u8>) -> Result<Vec<u8>> {
        let text = "INSERT INTO keys (file, bytes, is_in_bucket) VALUES ($1, $2, FALSE)
                    ON CONFLICT (file) DO UPDATE SET bytes = COALESCE(keys.bytes, $2) RETURNING bytes";
        sql!(text, file, proposal).one(self.pool()?).await
    }

    /// Says that the bucket no longer has a key.
    pub async fn mark_key_moved(&self, file: &str) -> Result<()> {
        sql!("UPDATE keys SET is_in_bucket = FALSE WHERE file = $1", file).run(self.pool()?).await.map(drop)
    }
}
