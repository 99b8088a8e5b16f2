//! What sessions remember: Markdown files under `memories/`, which change only when a person approves.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rewarm_images::Settings;
use rewarm_leases::unix_ms;
use rewarm_machine::{Error as HostError, blocking};
use rewarm_project::Source;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, ProposalId, Result, SessionId, Sessions, User, from_json, front_matter, to_json};

pub(crate) const MAX_MEMORY_BYTES: usize = 4096;
const MAX_PROPOSALS: i64 = 1000;

/// Whose sessions a memory is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// One user's.
    User,
    /// One repository's.
    Repository,
    /// All.
    Everyone,
}

/// A memory, or a proposed change to one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemoryInfo {
    /// Only a proposal has one.
    pub id: Option<ProposalId>,
    /// Whose sessions it is for.
    pub scope: Scope,
    /// Its file, within `memories/` in the data directory.
    pub file: PathBuf,
    /// The file's content. A proposal without one removes the file.
    pub text: Option<String>,
    /// Why it is proposed.
    pub reason: Option<String>,
    /// The session that proposed it.
    pub session: Option<SessionId>,
}

/// A memory's front matter.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Fields {
    /// It applies to a prompt with one of these words or phrases, or always if there are none.
    #[serde(default, deserialize_with = "phrases")]
    pub(crate) when: Vec<String>,
}

fn phrases<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Line(String),
        List(Vec<String>),
    }
    Ok(match Option::deserialize(deserializer)? {
        Some(Written::Line(line)) => line.split(',').map(|phrase| phrase.trim().to_owned()).collect(),
        Some(Written::List(list)) => list,
        None => Vec::new(),
    })
}

impl Scope {
    pub(crate) const ALL: [Self; 3] = [Self::User, Self::Repository, Self::Everyone];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Repository => "repository",
            Self::Everyone => "everyone",
        }
    }

    pub(crate) fn folder(self, user: &User, source: &Source) -> PathBuf {
        let folder = Path::new(self.name());
        match self {
            Self::User => folder.join(user.to_string()),
            Self::Repository => folder.join(Source::Url(Settings::repository_key(source)).unique_name()),
            Self::Everyone => folder.to_owned(),
        }
    }
}

impl Sessions {
    pub(crate) fn memory_dir(&self) -> PathBuf {
        self.runtime.host().data_dir().join("memories")
    }

    /// Every memory, and then every proposal, oldest first.
    pub async fn memories(&self) -> Result<Vec<MemoryInfo>> {
        let root = self.memory_dir();
        let mut all = blocking(move || {
            let mut all = read_folder(&root, Scope::Everyone, Path::new(Scope::Everyone.name()))?;
            for scope in [Scope::Repository, Scope::User] {
                for folder in
                    list(&root, Path::new(scope.name()))?.iter().filter(|path| root.join(path).is_dir())
                {
                    all.extend(read_folder(&root, scope, folder)?);
                }
            }
            Ok::<_, Error>(all)
        })
        .await?;
        let query = sqlx::query_scalar("SELECT body FROM memory_proposals ORDER BY created_ms");
        let bodies: Vec<String> = query.fetch_all(self.pool().await?).await?;
        for body in bodies {
            all.push(from_json(&body)?);
        }
        Ok(all)
    }

    /// Carries a proposal out, or drops it.
    pub async fn decide(&self, id: ProposalId, approves: bool) -> Result<MemoryInfo> {
        let query =
            sqlx::query_scalar("SELECT body FROM memory_proposals WHERE id = $1").bind(id.to_string());
        let body: Option<String> = query.fetch_optional(self.pool().await?).await?;
        let proposal: MemoryInfo = from_json(&body.ok_or(Error::UnknownProposal(id))?)?;
        if let Some(fleet) = self.runtime.fleet().filter(|_| approves) {
            let (path, text) = (format!("memories/{}", proposal.file.display()), proposal.text.clone());
            let change =
                fleet.change(&path, (&[], None), |_| Ok::<_, Error>(text.map(String::into_bytes))).await?;
            let catalog = std::sync::Arc::clone(self.runtime.catalog());
            blocking(move || catalog.mirror(change)).await?;
        } else if approves {
            let (path, text) = (self.memory_dir().join(&proposal.file), proposal.text.clone());
            blocking(move || write(&path, text)).await?;
        }
        sqlx::query("DELETE FROM memory_proposals WHERE id = $1")
            .bind(id.to_string())
            .execute(self.pool().await?)
            .await?;
        Ok(proposal)
    }

    pub(crate) async fn propose(&self, id: ProposalId, proposal: &MemoryInfo) -> Result<()> {
        let pool = self.pool().await?;
        if sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM memory_proposals").fetch_one(pool).await?
            >= MAX_PROPOSALS
        {
            return Err(Error::Invalid(format!(
                "{MAX_PROPOSALS} proposals already wait for a person, the limit"
            )));
        }
        let query = sqlx::query("INSERT INTO memory_proposals (id, created_ms, body) VALUES ($1, $2, $3)");
        query
            .bind(id.to_string())
            .bind(unix_ms(SystemTime::now()))
            .bind(to_json(proposal))
            .execute(pool)
            .await?;
        Ok(())
    }
}

fn write(path: &Path, text: Option<String>) -> Result<()> {
    let Some(text) = text else {
        return match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(HostError::file(path)(error).into()),
            _ => Ok(()),
        };
    };
    path.parent().map(fs::create_dir_all).transpose().map_err(HostError::file(path))?;
    Ok(rewarm_blockstore::publish_file(path, text.as_bytes())?)
}

pub(crate) fn read_folder(root: &Path, scope: Scope, folder: &Path) -> Result<Vec<MemoryInfo>> {
    let files = list(root, folder)?
        .into_iter()
        .filter(|file| file.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("md")));
    let read = |file: PathBuf| {
        let path = root.join(&file);
        let text = front_matter::plain(&fs::read(&path).map_err(HostError::file(&path))?);
        Ok(MemoryInfo { id: None, scope, file, text: Some(text), reason: None, session: None })
    };
    files.map(read).collect()
}

/// Paths from `root`, in order, without the hidden files that editors leave.
fn list(root: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(root.join(folder)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(HostError::file(&root.join(folder)))?,
    };
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut paths: Vec<_> =
        names.filter(|name| !name.starts_with('.')).map(|name| folder.join(name)).collect();
    paths.sort();
    Ok(paths)
}
