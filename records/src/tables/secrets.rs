//! Repositories' secrets, and the earlier values that their sessions still redact.

use std::time::SystemTime;

use rewarm_types::access::{SecretInfo, SecretScope};

use crate::sql::sql;
use crate::{Records, Result, Topic};

/// A secret with its value.
pub struct SecretRow {
    /// The name of its variable.
    pub name: String,
    /// Its value.
    pub value: String,
    /// When it was set.
    pub updated: SystemTime,
}

impl Records {
    /// The secrets of all repositories' sessions.
    pub async fn secrets(&self) -> Result<Vec<SecretInfo>> {
        let rows = sql!("SELECT repository, name, updated_ms FROM secrets").all(self.pool()?).await?;
        let scope = SecretScope::Sessions;
        let info = |(repository, name, updated)| SecretInfo {
            repository,
            scope,
            name,
            is_unreadable: false,
            updated,
        };
        Ok(rows.into_iter().map(info).collect())
    }

    /// The secrets of one repository, by name.
    pub async fn secrets_of(&self, repository: &str) -> Result<Vec<SecretRow>> {
        let rows = sql!(
            "SELECT name, value, updated_ms FROM secrets WHERE repository = $1 ORDER BY name",
            repository
        );
        Ok(rows
            .all(self.pool()?)
            .await?
            .into_iter()
            .map(|(name, value, updated)| SecretRow { name, value, updated })
            .collect())
    }

    /// Sets or removes a secret, and keeps its last value among the retired ones. Returns whether it had one.
    pub async fn replace_secret(&self, secret: &SecretInfo, value: Option<&str>) -> Result<bool> {
        let SecretInfo { repository, name, updated, .. } = secret;
        let mut transaction = self.begin(None).await?;
        let retire = "INSERT INTO retired_secrets (repository, name, value, retired_ms)
                      SELECT repository, name, value, $3 FROM secrets WHERE repository = $1 AND name = $2";
        let retired = sql!(retire, repository, name, updated).run(transaction.connection()).await?;
        let replace = match value {
            Some(value) => sql!(
                "INSERT INTO secrets (repository, name, value, updated_ms) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (repository, name) DO UPDATE SET value = $3, updated_ms = $4",
                repository,
                name,
                value,
                updated
            ),
            None => sql!("DELETE FROM secrets WHERE repository = $1 AND name = $2", repository, name),
        };
        replace.run(transaction.connection()).await?;
        transaction.commit().await?;
        self.publish(Topic::Secrets);
        self.sync().await.map(|()| retired > 0)
    }

    /// The names and values that a repository has had at or after `time`, and no longer has.
    pub async fn secrets_retired_since(
        &self,
        repository: &str,
        time: SystemTime,
    ) -> Result<Vec<(String, String)>> {
        let text = "SELECT name, value FROM retired_secrets WHERE repository = $1 AND retired_ms >= $2";
        sql!(text, repository, time).all(self.pool()?).await
    }

    /// The repositories that have retired values.
    pub async fn repositories_with_retired_secrets(&self) -> Result<Vec<String>> {
        sql!("SELECT DISTINCT repository FROM retired_secrets").all(self.pool()?).await
    }

    /// Deletes a repository's values that were retired before `time`, or all.
    pub async fn forget_retired_secrets(&self, repository: &str, time: Option<SystemTime>) -> Result<()> {
        let text =
            "DELETE FROM retired_secrets WHERE repository = $1 AND retired_ms < COALESCE($2, retired_ms + 1)";
        sql!(text, repository, time).run(self.pool()?).await.map(drop)
    }
}
