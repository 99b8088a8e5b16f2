//! Memories: notes that the agent gets in later sessions.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ProposalId, SessionId, Source, User, schema};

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

impl Scope {
    /// The scope of the memory at `file`, if that is a memory's path.
    pub fn of(file: &Path) -> Option<Self> {
        let parts: Vec<_> = file.to_str()?.split('/').collect();
        let is_plain =
            |part: &&str| !part.is_empty() && !part.starts_with('.') && !part.contains(char::is_control);
        let is_markdown = file.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("md"));
        match parts[..] {
            _ if !is_markdown || !parts.iter().all(is_plain) => None,
            ["everyone", _] => Some(Self::Everyone),
            ["user", _, _] => Some(Self::User),
            ["repository", _, _] => Some(Self::Repository),
            _ => None,
        }
    }

    /// From the narrowest to the widest.
    pub const ALL: [Self; 3] = [Self::User, Self::Repository, Self::Everyone];

    /// As it is in JSON, and at the start of a memory's path.
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Repository => "repository",
            Self::Everyone => "everyone",
        }
    }

    /// The folder with the memories of this scope, for a session of `user` on `source`.
    pub fn folder(self, user: &User, source: &Source) -> PathBuf {
        let folder = Path::new(self.name());
        match self {
            Self::User => folder.join(user.to_string()),
            Self::Repository => folder.join(Source::Url(source.key()).unique_name()),
            Self::Everyone => folder.to_owned(),
        }
    }
}

/// A memory, or a proposed change to one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemoryInfo {
    /// Only a proposal has one.
    pub id: Option<ProposalId>,
    /// Whose sessions it is for.
    pub scope: Scope,
    /// Its path, such as `everyone/NAME.md`, `user/USER/NAME.md` or `repository/NAME-HASH/NAME.md`.
    pub file: PathBuf,
    /// Its Markdown. A proposal without any removes the memory.
    pub text: Option<String>,
    /// Why it is proposed.
    pub reason: Option<String>,
    /// The session that proposed it.
    pub session: Option<SessionId>,
    /// What became of a proposal that no longer waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
}

/// A person's answer to a proposal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    /// False if it was rejected.
    pub approved: bool,
    /// When.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub time: SystemTime,
    /// The Markdown that the approval replaced, which an undo puts back.
    pub replaced: Option<String>,
}

/// A memory as the caller last read it. A change that brings this is refused if the memory is different by then.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SeenMemory {
    /// Its Markdown, or `null` if there was no such memory.
    pub text: Option<String>,
}

/// Text as an editor may have saved it, without a byte-order mark or carriage returns.
pub fn plain_markdown(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
