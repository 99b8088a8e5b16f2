//! Memories, and the proposals to change them that wait for a person.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rewarm_types::ProposalId;
use rewarm_types::session::{MemoryInfo, Scope};

use crate::sql::{Json, Statement, sql, unreadable};
use crate::{Listing, Position, Records, Result};

fn memory(file: String, text: String) -> Result<MemoryInfo> {
    let file = PathBuf::from(file);
    let scope =
        Scope::of(&file).ok_or_else(|| unreadable(format!("{} is not a memory's path", file.display())))?;
    Ok(MemoryInfo { id: None, scope, file, text: Some(text), reason: None, session: None })
}

fn replacement(file: &Path, text: Option<&str>) -> Statement {
    match text {
        Some(text) => sql!(
            "INSERT INTO memories (file, folder, markdown) VALUES ($1, $2, $3) ON CONFLICT (file) DO UPDATE SET markdown = $3",
            file.to_str(),
            file.parent().and_then(Path::to_str),
            text
        ),
        None => sql!("DELETE FROM memories WHERE file = $1", file.to_str()),
    }
}

impl Records {
    /// A page of memories by their paths, and then of proposals by their age.
    pub async fn memories(&self, listing: &Listing) -> Result<Vec<(Position, MemoryInfo)>> {
        let select = "SELECT * FROM (
            SELECT CAST(0 AS BIGINT) AS created_ms, file AS id, markdown FROM memories
            UNION ALL SELECT created_ms, id, body FROM memory_proposals
        ) AS notes WHERE CAST($4 AS TEXT) IS NULL";
        let rows = listing.statement(select, "created_ms", "id").all(self.pool()?).await?;
        let listed = |(time_ms, id, text): (i64, String, String)| {
            let info = if time_ms == 0 {
                memory(id.clone(), text)
            } else {
                serde_json::from_str(&text).map_err(unreadable)
            };
            Ok((Position { time_ms, id }, info?))
        };
        rows.into_iter().map(listed).collect()
    }

    /// The memories in one folder, such as `user/ada`, by their paths.
    pub async fn memories_in(&self, folder: &Path) -> Result<Vec<MemoryInfo>> {
        let rows =
            sql!("SELECT file, markdown FROM memories WHERE folder = $1 ORDER BY file", folder.to_str());
        rows.all(self.pool()?).await?.into_iter().map(|(file, text)| memory(file, text)).collect()
    }

    /// Writes or removes a memory. Returns false if there was none to remove.
    pub async fn set_memory(&self, file: &Path, text: Option<&str>) -> Result<bool> {
        Ok(self.write(replacement(file, text)).await? > 0)
    }

    /// How many proposals wait.
    pub async fn count_proposals(&self) -> Result<usize> {
        sql!("SELECT COUNT(*) FROM memory_proposals").one(self.pool()?).await
    }

    /// Adds a proposal, unless it is there already.
    pub async fn propose_memory(&self, id: ProposalId, proposal: &MemoryInfo) -> Result<()> {
        let text =
            "INSERT INTO memory_proposals (id, created_ms, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        sql!(text, id, SystemTime::now(), Json(proposal)).run(self.pool()?).await.map(drop)
    }

    /// Carries a proposal out, and removes it. `None` if there is no such proposal.
    pub async fn approve_proposal(&self, id: ProposalId) -> Result<Option<MemoryInfo>> {
        let mut transaction = self.begin(None).await?;
        let Some(Json::<MemoryInfo>(proposal)) = removal(id).find(transaction.connection()).await? else {
            return Ok(None);
        };
        replacement(&proposal.file, proposal.text.as_deref()).run(transaction.connection()).await?;
        transaction.commit().await?;
        self.sync().await.map(|()| Some(proposal))
    }

    /// Removes a proposal, and changes no memory.
    pub async fn reject_proposal(&self, id: ProposalId) -> Result<Option<MemoryInfo>> {
        Ok(removal(id).find(self.pool()?).await?.map(|Json(proposal)| proposal))
    }
}

fn removal(id: ProposalId) -> Statement {
    sql!("DELETE FROM memory_proposals WHERE id = $1 RETURNING body", id)
}
