//! The results of the requests that had an `Idempotency-Key`, by their caller and key.

use std::time::SystemTime;

use crate::sql::sql;
use crate::{Records, Result};

impl Records {
    /// The digest of the first request with this key, and its result.
    pub async fn idempotent_result(&self, person: &str, key: &str) -> Result<Option<(String, String)>> {
        let text = "SELECT request_digest, body FROM idempotent_results WHERE person = $1 AND name = $2";
        sql!(text, person, key).find(self.pool()?).await
    }

    /// Keeps what [`Self::idempotent_result`] returns.
    pub async fn keep_idempotent_result(
        &self,
        person: &str,
        key: &str,
        digest: &str,
        result: &str,
    ) -> Result<()> {
        let text = "INSERT INTO idempotent_results (person, name, request_digest, body, created_ms) VALUES ($1, $2, $3, $4, $5)";
        sql!(text, person, key, digest, result, SystemTime::now()).run(self.pool()?).await.map(drop)
    }

    /// Deletes those from before `time`.
    pub async fn forget_idempotent_results(&self, time: SystemTime) -> Result<()> {
        sql!("DELETE FROM idempotent_results WHERE created_ms < $1", time).run(self.pool()?).await.map(drop)
    }
}
