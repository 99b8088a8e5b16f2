//! The secrets that a repository's app needs while an agent works on it.

use std::time::SystemTime;

use rewarm_agent_runtime::{from_unix_ms, unix_ms};
use rewarm_catalog::schema;
use rewarm_imagebuilder::Settings;
use rewarm_project::Source;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::redact::{MAX_SECRET_BYTES, MIN_SECRET_BYTES};
use crate::{Error, Result, Sessions};

const MAX_SECRETS: usize = 32;

/// A secret, without its value.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretInfo {
    /// Its repository.
    pub repository: String,
    /// The name of its variable.
    pub name: String,
    /// When it was set.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub updated: SystemTime,
}

/// One repository's.
pub(crate) struct Secrets {
    pub(crate) values: Vec<(String, String)>,
    /// Changes whenever they do, and says nothing of them. It is empty if there are none.
    pub(crate) version: String,
}

impl Sessions {
    /// Gives the variable `name` to the commands and services of the repository's sessions, from their next turn.
    pub async fn set_secret(&self, source: &Source, name: &str, value: &str) -> Result<SecretInfo> {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let others = self.secrets_of(source).await?.values.iter().filter(|(other, _)| other != name).count();
        if !is_word || name.len() > 128 || name.bytes().next().is_none_or(|byte| byte.is_ascii_digit()) {
            return Err(Error::Invalid(
                "a secret's name is a variable's, such as DATABASE_PASSWORD".to_owned(),
            ));
        } else if !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&value.len()) || value.contains('\0') {
            let limits =
                format!("from {MIN_SECRET_BYTES} bytes, so that it can be told from other text, to 16 KiB");
            return Err(Error::Invalid(format!("a secret is text of {limits}")));
        } else if others >= MAX_SECRETS {
            return Err(Error::Invalid(format!("{source} has {MAX_SECRETS} secrets, the limit")));
        }
        let info = SecretInfo {
            repository: Settings::repository_key(source),
            name: name.to_owned(),
            updated: SystemTime::now(),
        };
        let query = sqlx::query(
            "INSERT INTO secrets (repository, name, value, updated_ms) VALUES ($1, $2, $3, $4)
             ON CONFLICT (repository, name) DO UPDATE SET value = $3, updated_ms = $4",
        );
        query
            .bind(&info.repository)
            .bind(name)
            .bind(value)
            .bind(unix_ms(info.updated))
            .execute(self.pool().await?)
            .await?;
        self.runtime.database().sync().await?;
        Ok(info)
    }

    /// Every secret.
    pub async fn secrets(&self) -> Result<Vec<SecretInfo>> {
        let query =
            sqlx::query_as("SELECT repository, name, updated_ms FROM secrets ORDER BY repository, name");
        let rows: Vec<(String, String, i64)> = query.fetch_all(self.pool().await?).await?;
        Ok(rows
            .into_iter()
            .map(|(repository, name, updated)| SecretInfo {
                repository,
                name,
                updated: from_unix_ms(updated),
            })
            .collect())
    }

    /// Snapshots that hold the secret still do.
    pub async fn remove_secret(&self, source: &Source, name: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM secrets WHERE repository = $1 AND name = $2");
        let done =
            query.bind(Settings::repository_key(source)).bind(name).execute(self.pool().await?).await?;
        if done.rows_affected() == 0 {
            return Err(Error::Missing(format!("secret `{name}` for {source}")));
        }
        Ok(self.runtime.database().sync().await?)
    }

    pub(crate) async fn secrets_of(&self, source: &Source) -> Result<Secrets> {
        let query =
            sqlx::query_as("SELECT name, value, updated_ms FROM secrets WHERE repository = $1 ORDER BY name");
        let rows: Vec<(String, String, i64)> =
            query.bind(Settings::repository_key(source)).fetch_all(self.pool().await?).await?;
        let version = rows.iter().map(|row| row.2).max().map(|latest| format!("{}@{latest}", rows.len()));
        Ok(Secrets {
            values: rows.into_iter().map(|(name, value, _)| (name, value)).collect(),
            version: version.unwrap_or_default(),
        })
    }
}
