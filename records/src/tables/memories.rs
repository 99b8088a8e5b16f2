//! Memories, and the proposals to change them. A proposal that has been decided is kept, so that this can be undone.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rewarm_types::ProposalId;
use rewarm_types::session::{Decision, MemoryInfo, Scope, SeenMemory};
use sqlx::AnyConnection;

use crate::sql::{Json, sql, unreadable};
use crate::{Error, Listing, Position, Records, Result, Topic, Transaction};

/// A proposal, or with the time 0 a memory, whose id is its path and whose body is its Markdown.
type Row = (i64, String, String, Option<SystemTime>, bool, Option<String>);

const SELECT_PROPOSALS: &str =
    "SELECT created_ms, id, body, decided_ms, is_approved, replaced FROM memory_proposals";

fn memory(file: String, text: String) -> Result<MemoryInfo> {
    let file = PathBuf::from(file);
    let scope =
        Scope::of(&file).ok_or_else(|| unreadable(format!("{} is not a memory's path", file.display())))?;
    Ok(MemoryInfo { id: None, scope, file, text: Some(text), reason: None, session: None, decision: None })
}

fn listed((time_ms, id, body, decided, approved, replaced): Row) -> Result<(Position, MemoryInfo)> {
    let info = if time_ms == 0 {
        memory(id.clone(), body)?
    } else {
        let decision = decided.map(|time| Decision { approved, time, replaced });
        MemoryInfo { decision, ..serde_json::from_str(&body).map_err(unreadable)? }
    };
    Ok((Position { time_ms, id }, info))
}

async fn text_of(database: &mut AnyConnection, file: &Path) -> Result<Option<String>> {
    sql!("SELECT markdown FROM memories WHERE file = $1", file.to_str()).find(database).await
}

/// Replaces the text `old` with `new`, and fails if the memory has any other. `None` stands for no memory.
async fn swap(database: &mut AnyConnection, file: &Path, old: Option<&str>, new: Option<&str>) -> Result<()> {
    let path = file.to_str();
    let is_done = match (old, new) {
        (None, None) => text_of(database, file).await?.is_none(),
        (None, Some(new)) => {
            let text =
                "INSERT INTO memories (file, folder, markdown) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            sql!(text, path, file.parent().and_then(Path::to_str), new).run(database).await? > 0
        }
        (Some(old), Some(new)) => {
            let text = "UPDATE memories SET markdown = $3 WHERE file = $1 AND markdown = $2";
            sql!(text, path, old, new).run(database).await? > 0
        }
        (Some(old), None) => {
            sql!("DELETE FROM memories WHERE file = $1 AND markdown = $2", path, old).run(database).await? > 0
        }
    };
    if is_done { Ok(()) } else { Err(Error::MemoryChanged(file.to_owned())) }
}

impl Records {
    /// A page of memories by their paths, and then of proposals by their age: those that wait, and those that were
    /// decided `since` then.
    pub async fn memories(
        &self,
        listing: &Listing,
        since: Option<SystemTime>,
    ) -> Result<Vec<(Position, MemoryInfo)>> {
        let select = format!(
            "SELECT * FROM (
                {SELECT_PROPOSALS} WHERE decided_ms IS NULL OR decided_ms > $5
                UNION ALL SELECT 0, file, markdown, NULL, 0, NULL FROM memories
            ) AS notes WHERE CAST($4 AS TEXT) IS NULL"
        );
        let rows = listing.statement(&select, "created_ms", "id").with(&since).all(self.pool()?).await?;
        rows.into_iter().map(listed).collect()
    }

    /// The memories in one folder, such as `user/ada`, by their paths.
    pub async fn memories_in(&self, folder: &Path) -> Result<Vec<MemoryInfo>> {
        let rows =
            sql!("SELECT file, markdown FROM memories WHERE folder = $1 ORDER BY file", folder.to_str());
        rows.all(self.pool()?).await?.into_iter().map(|(file, text)| memory(file, text)).collect()
    }

    /// Writes or removes a memory, whatever it was. Returns false if there was none to remove.
    pub async fn set_memory(&self, file: &Path, text: Option<&str>) -> Result<bool> {
        let statement = match text {
            Some(text) => sql!(
                "INSERT INTO memories (file, folder, markdown) VALUES ($1, $2, $3) ON CONFLICT (file) DO UPDATE SET markdown = $3",
                file.to_str(),
                file.parent().and_then(Path::to_str),
                text
            ),
            None => sql!("DELETE FROM memories WHERE file = $1", file.to_str()),
        };
        let is_changed = self.write(statement).await? > 0;
        self.publish(Topic::Memories);
        Ok(is_changed)
    }

    /// Writes or removes a memory, and fails unless it is still as it was `seen`.
    pub async fn replace_memory(&self, file: &Path, seen: &SeenMemory, text: Option<&str>) -> Result<()> {
        let mut transaction = self.begin(None).await?;
        swap(transaction.connection(), file, seen.text.as_deref(), text).await?;
        self.commit_memories(transaction).await
    }

    /// How many proposals wait.
    pub async fn count_proposals(&self) -> Result<usize> {
        sql!("SELECT COUNT(*) FROM memory_proposals WHERE decided_ms IS NULL").one(self.pool()?).await
    }

    /// The proposals that wait, and those that were decided `since` then.
    pub async fn proposals(&self, since: Option<SystemTime>) -> Result<Vec<(Position, MemoryInfo)>> {
        let rows = sql!(format!("{SELECT_PROPOSALS} WHERE decided_ms IS NULL OR decided_ms > $1"), since);
        rows.all(self.pool()?).await?.into_iter().map(listed).collect()
    }

    /// One proposal, decided or not.
    pub async fn proposal(&self, id: ProposalId) -> Result<Option<MemoryInfo>> {
        let row = sql!(format!("{SELECT_PROPOSALS} WHERE id = $1"), id).find(self.pool()?).await?;
        Ok(row.map(listed).transpose()?.map(|(_, proposal)| proposal))
    }

    /// Adds a proposal, unless it is there already.
    pub async fn propose_memory(&self, id: ProposalId, proposal: &MemoryInfo) -> Result<()> {
        let text =
            "INSERT INTO memory_proposals (id, created_ms, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        sql!(text, id, SystemTime::now(), Json(proposal)).run(self.pool()?).await?;
        self.publish(Topic::Memories);
        Ok(())
    }

    /// Carries a proposal out. It fails if the memory is no longer as it was `seen`. Returns false if no such proposal waits.
    pub async fn approve_proposal(&self, id: ProposalId, seen: Option<SeenMemory>) -> Result<bool> {
        let mut transaction = self.begin(None).await?;
        let database = transaction.connection();
        let text = "UPDATE memory_proposals SET decided_ms = $2, is_approved = 1 WHERE id = $1 AND decided_ms IS NULL RETURNING body";
        let Some(Json::<MemoryInfo>(proposal)) =
            sql!(text, id, SystemTime::now()).find(&mut *database).await?
        else {
            return Ok(false);
        };
        let replaced = match seen {
            Some(seen) => seen.text,
            None => text_of(database, &proposal.file).await?,
        };
        swap(database, &proposal.file, replaced.as_deref(), proposal.text.as_deref()).await?;
        sql!("UPDATE memory_proposals SET replaced = $2 WHERE id = $1", id, replaced).run(database).await?;
        self.commit_memories(transaction).await.map(|()| true)
    }

    /// Drops a proposal, and changes no memory. Returns false if no such proposal waits.
    pub async fn reject_proposal(&self, id: ProposalId) -> Result<bool> {
        let text = "UPDATE memory_proposals SET decided_ms = $2, is_approved = 0 WHERE id = $1 AND decided_ms IS NULL";
        let is_rejected = self.write(sql!(text, id, SystemTime::now())).await? > 0;
        self.publish(Topic::Memories);
        Ok(is_rejected)
    }

    /// Has a proposal wait again, and puts back what its approval replaced. It fails if the memory has been changed since
    /// then. Returns false if no such proposal has been decided.
    pub async fn undo_decision(&self, id: ProposalId) -> Result<bool> {
        let mut transaction = self.begin(None).await?;
        let database = transaction.connection();
        let text = "UPDATE memory_proposals SET decided_ms = NULL WHERE id = $1 AND decided_ms IS NOT NULL
                    RETURNING body, is_approved, replaced";
        let row: Option<(Json<MemoryInfo>, bool, Option<String>)> =
            sql!(text, id).find(&mut *database).await?;
        let Some((Json(proposal), was_approved, replaced)) = row else { return Ok(false) };
        if was_approved {
            swap(database, &proposal.file, proposal.text.as_deref(), replaced.as_deref()).await?;
            sql!("UPDATE memory_proposals SET replaced = NULL WHERE id = $1", id).run(database).await?;
        }
        self.commit_memories(transaction).await.map(|()| true)
    }

    /// Deletes the proposals that were decided before `time`.
    pub async fn forget_decisions(&self, time: SystemTime) -> Result<()> {
        sql!("DELETE FROM memory_proposals WHERE decided_ms < $1", time).run(self.pool()?).await.map(drop)
    }

    async fn commit_memories(&self, transaction: Transaction) -> Result<()> {
        transaction.commit().await?;
        self.publish(Topic::Memories);
        self.sync().await
    }
}
