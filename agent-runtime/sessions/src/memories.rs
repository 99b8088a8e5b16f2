//! What sessions remember: notes in Markdown, which change only when a person writes or approves one.

use std::path::Path;

use rewarm_types::session::{MemoryInfo, Scope, SeenMemory, plain_markdown};
use rewarm_types::{ProposalId, Source, User};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Sessions};

/// The longest memory that the agent may propose.
pub(crate) const MAX_MEMORY_BYTES: usize = 4096;
/// The longest memory that a person may write.
const MAX_WRITTEN_BYTES: usize = 1 << 20;
const MAX_PATH_BYTES: usize = 512;
const MAX_PROPOSALS: usize = 1000;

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

impl Sessions {
    /// Writes the memory at `file`, or removes it. With `seen`, it fails if the memory is no longer that.
    pub async fn set_memory(&self, file: &Path, text: Option<&str>, seen: Option<&SeenMemory>) -> Result<()> {
        if Scope::of(file).is_none() || file.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::Invalid(
                "a memory's path is everyone/NAME.md, user/USER/NAME.md or repository/NAME-HASH/NAME.md"
                    .to_owned(),
            ));
        } else if text.is_some_and(|text| text.len() > MAX_WRITTEN_BYTES) {
            return Err(Error::Invalid("the memory is longer than 1 MiB, the limit".to_owned()));
        }
        let text = text.map(|text| plain_markdown(text.as_bytes()));
        if let Some(seen) = seen {
            return Ok(self.records().replace_memory(file, seen, text.as_deref()).await?);
        }
        let is_changed = self.records().set_memory(file, text.as_deref()).await?;
        if is_changed { Ok(()) } else { Err(Error::Missing(format!("memory {}", file.display()))) }
    }

    /// The memories that a session of `user` on `source` has, the narrowest scope first.
    pub(crate) async fn memories_for(&self, user: &User, source: &Source) -> Result<Vec<MemoryInfo>> {
        let mut memories = Vec::new();
        for scope in Scope::ALL {
            memories.extend(self.records().memories_in(&scope.folder(user, source)).await?);
        }
        Ok(memories)
    }

    pub(crate) async fn propose(&self, id: ProposalId, proposal: &MemoryInfo) -> Result<()> {
        if self.records().count_proposals().await? >= MAX_PROPOSALS {
            return Err(Error::Invalid(format!(
                "{MAX_PROPOSALS} proposals already wait for a person, the limit"
            )));
        }
        Ok(self.records().propose_memory(id, proposal).await?)
    }
}
