//! The secrets that a repository's app needs while an agent works on it.

use std::time::SystemTime;

use rewarm_images::Settings;
use rewarm_leases::{from_unix_ms, unix_ms};
use rewarm_machine::blocking;
use rewarm_project::{Repository, Source};
use rewarm_records::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::log::Origin;
use crate::redact::MAX_SECRET_BYTES;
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
#[derive(Default)]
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
        } else if value.len() > MAX_SECRET_BYTES || value.contains('\0') {
            return Err(Error::Invalid("a secret is text of at most 16 KiB".to_owned()));
        } else if !stands_out(value) {
            return Err(ordinary("a secret has 16 bytes, or 8 with both letters and digits"));
        } else if let Some(file) = self.committed_file_with(source, value).await? {
            return Err(ordinary(&format!("the repository has it in {file}")));
        } else if others >= MAX_SECRETS {
            return Err(Error::Invalid(format!("{source} has {MAX_SECRETS} secrets, the limit")));
        }
        let info = SecretInfo {
            repository: Settings::repository_key(source),
            name: name.to_owned(),
            updated: SystemTime::now(),
        };
        self.retire(&info.repository, name).await?;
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
        self.forget_retired_secrets().await?;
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

    /// Snapshots that hold the secret still do, and the sessions that had it go on redacting it.
    pub async fn remove_secret(&self, source: &Source, name: &str) -> Result<()> {
        self.retire(&Settings::repository_key(source), name).await?;
        let query = sqlx::query("DELETE FROM secrets WHERE repository = $1 AND name = $2");
        let done =
            query.bind(Settings::repository_key(source)).bind(name).execute(self.pool().await?).await?;
        if done.rows_affected() == 0 {
            return Err(Error::Missing(format!("secret `{name}` for {source}")));
        }
        self.forget_retired_secrets().await?;
        Ok(self.runtime.database().sync().await?)
    }

    /// Keeps the present value of a secret, if it has one, for redaction.
    async fn retire(&self, repository: &str, name: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO retired_secrets (repository, name, value, retired_ms)
             SELECT repository, name, value, $3 FROM secrets WHERE repository = $1 AND name = $2",
        );
        query
            .bind(repository)
            .bind(name)
            .bind(unix_ms(SystemTime::now()))
            .execute(self.pool().await?)
            .await?;
        Ok(())
    }

    /// The names and values that a session may have had, if it was created at `time`.
    pub(crate) async fn retired_since(
        &self,
        source: &Source,
        time: SystemTime,
    ) -> Result<Vec<(String, String)>> {
        let query = sqlx::query_as(
            "SELECT name, value FROM retired_secrets WHERE repository = $1 AND retired_ms >= $2",
        );
        Ok(query
            .bind(Settings::repository_key(source))
            .bind(unix_ms(time))
            .fetch_all(self.pool().await?)
            .await?)
    }

    /// Deletes the retired values that no session is old enough to have had.
    pub(crate) async fn forget_retired_secrets(&self) -> Result<()> {
        let query = sqlx::query_scalar("SELECT DISTINCT repository FROM retired_secrets");
        let repositories: Vec<String> = query.fetch_all(self.pool().await?).await?;
        let in_use = if repositories.is_empty() { Vec::new() } else { self.oldest_events_ms().await? };
        let identity = |repository: &str| Source::Url(repository.to_owned()).identity();
        for repository in repositories {
            let of_it = in_use.iter().filter(|(used, _)| identity(used) == identity(&repository));
            let oldest = of_it.map(|(_, time_ms)| *time_ms).min().unwrap_or(i64::MAX);
            let query = sqlx::query("DELETE FROM retired_secrets WHERE repository = $1 AND retired_ms < $2");
            query.bind(repository).bind(oldest).execute(self.pool().await?).await?;
        }
        Ok(())
    }

    /// Looks only at what this host has of the repository already.
    async fn committed_file_with(&self, source: &Source, value: &str) -> Result<Option<String>> {
        let images = self.runtime.images();
        let image = images.list()?.into_iter().find(|image| image.source.identity() == source.identity());
        let commit = image.as_ref().and_then(|image| Some(image.generation(None).ok()?.commit.clone()));
        let source = image.map_or_else(|| source.clone(), |image| image.source);
        let line = value.lines().max_by_key(|line| line.len()).unwrap_or(value).to_owned();
        let mirrors = images.mirrors_dir();
        let search = move || match Repository::at_hand(&source, None, commit.as_deref(), &mirrors) {
            Some(repository) => repository.file_with(&line),
            None => Ok(None),
        };
        Ok(blocking(search).await?)
    }

    /// Those that the session of `origin` is given.
    pub(crate) async fn secrets_for(&self, origin: &Origin) -> Result<Secrets> {
        if origin.untrusted { Ok(Secrets::default()) } else { self.secrets_of(&origin.source).await }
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

/// Whether a value is unlikely to turn up by chance in code or in a program's output.
fn stands_out(value: &str) -> bool {
    let is_mixed = value.contains(char::is_alphabetic) && value.contains(char::is_numeric);
    value.trim().len() >= if is_mixed { 8 } else { 16 }
}

fn ordinary(reason: &str) -> Error {
    Error::Invalid(format!(
        "this value cannot be told from ordinary text, so hiding it would garble what the agent reads: {reason}. \
         Use a random one, or put it under [env] in the recipe"
    ))
}
