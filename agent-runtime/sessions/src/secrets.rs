//! The secrets that a repository's app needs while an agent works on it.

use rewarm_machine::blocking;
use rewarm_project::Repository;
use rewarm_records::unix_ms;
use rewarm_types::Source;
use rewarm_types::access::{SecretInfo, SecretScope};
use rewarm_types::session::Origin;

use crate::redact::MAX_SECRET_BYTES;
use crate::{Error, Result, Sessions};

/// How many secrets one repository may have for its sessions, and how many for its builds.
pub const MAX_SECRETS: usize = 32;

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
        check_variable(name, value)?;
        let others = self.secrets_of(source).await?.values.iter().filter(|(other, _)| other != name).count();
        if !stands_out(value) {
            return Err(ordinary("a secret has 16 bytes, or 8 with both letters and digits"));
        } else if let Some(file) = self.committed_file_with(source, value).await? {
            return Err(ordinary(&format!("the repository has it in {file}")));
        } else if others >= MAX_SECRETS {
            return Err(Error::Invalid(format!("{source} has {MAX_SECRETS} secrets, the limit")));
        }
        let info = self.secret_info(source, name);
        self.records().replace_secret(&info, Some(value)).await?;
        self.forget_retired_secrets().await?;
        Ok(info)
    }

    /// Snapshots that hold the secret still do, and the sessions that had it go on redacting it.
    pub async fn remove_secret(&self, source: &Source, name: &str) -> Result<()> {
        let info = self.secret_info(source, name);
        if !self.records().replace_secret(&info, None).await? {
            return Err(Error::Missing(format!("secret `{name}` for {source}")));
        }
        self.forget_retired_secrets().await
    }

    fn secret_info(&self, source: &Source, name: &str) -> SecretInfo {
        let scope = SecretScope::Sessions;
        SecretInfo {
            repository: source.key(),
            scope,
            name: name.to_owned(),
            is_unreadable: false,
            updated: self.now(),
        }
    }

    /// Deletes the retired values that no session is old enough to have had.
    pub(crate) async fn forget_retired_secrets(&self) -> Result<()> {
        let repositories = self.records().repositories_with_retired_secrets().await?;
        let in_use =
            if repositories.is_empty() { Vec::new() } else { self.records().oldest_events().await? };
        let identity = |repository: &str| Source::Url(repository.to_owned()).identity();
        for repository in repositories {
            let of_it = in_use.iter().filter(|(used, _)| identity(used) == identity(&repository));
            self.records().forget_retired_secrets(&repository, of_it.map(|(_, time)| *time).min()).await?;
        }
        Ok(())
    }

    /// Looks only at what this host has of the repository already.
    async fn committed_file_with(&self, source: &Source, value: &str) -> Result<Option<String>> {
        let images = self.runtime.images();
        let image = images.list().into_iter().find(|image| image.source.identity() == source.identity());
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

    /// The secrets that the session of `origin` is given.
    pub(crate) async fn secrets_for(&self, origin: &Origin) -> Result<Secrets> {
        if origin.untrusted { Ok(Secrets::default()) } else { self.secrets_of(&origin.source).await }
    }

    pub(crate) async fn secrets_of(&self, source: &Source) -> Result<Secrets> {
        let rows = self.records().secrets_of(&source.key()).await?;
        let latest = rows.iter().map(|row| unix_ms(row.updated)).max();
        let version = latest.map(|latest| format!("{}@{latest}", rows.len()));
        Ok(Secrets {
            values: rows.into_iter().map(|row| (row.name, row.value)).collect(),
            version: version.unwrap_or_default(),
        })
    }
}

/// Refuses a secret that cannot be a variable in a guest.
pub fn check_variable(name: &str, value: &str) -> Result<()> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_word || name.len() > 128 || name.bytes().next().is_none_or(|byte| byte.is_ascii_digit()) {
        Err(Error::Invalid("a secret's name is a variable's, such as DATABASE_PASSWORD".to_owned()))
    } else if value.len() > MAX_SECRET_BYTES || value.contains('\0') {
        Err(Error::Invalid("a secret is text of at most 16 KiB".to_owned()))
    } else {
        Ok(())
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
