//! Finding sessions, by columns that repeat parts of their summaries.

use std::time::SystemTime;

use rewarm_types::session::{SessionInfo, SessionState, SessionStatus};
use rewarm_types::{SessionId, VmId};

use crate::sql::{Statement, sql};
use crate::{Change, Records, Result};

/// A session that a query found.
pub struct SessionRow {
    /// Its id.
    pub id: SessionId,
    /// `None` if its summary is damaged. Its log can stand in for that.
    pub summary: Option<SessionInfo>,
}

impl SessionRow {
    pub(super) fn of((id, summary): (SessionId, String)) -> Self {
        // The summaries of the first release have no status.
        let with_status = |info| SessionInfo { status: SessionStatus::of(&info), ..info };
        Self { id, summary: serde_json::from_str(&summary).ok().map(with_status) }
    }
}

impl Records {
    /// One session.
    pub async fn session(&self, id: SessionId) -> Result<Option<SessionRow>> {
        Ok(self.session_rows(sql!("SELECT id, summary FROM sessions WHERE id = $1", id)).await?.pop())
    }

    /// The open session whose VM this is.
    pub async fn session_using(&self, vm: VmId) -> Result<Option<SessionId>> {
        sql!("SELECT id FROM sessions WHERE vm = $1 AND state <> 'closed' LIMIT 1", vm)
            .find(self.pool()?)
            .await
    }

    /// The sessions whose latest push was `commit`, the one that changed last at the end.
    pub async fn sessions_at_commit(&self, commit: &str) -> Result<Vec<SessionRow>> {
        self.session_rows(sql!(
            "SELECT id, summary FROM sessions WHERE pushed_commit = $1 ORDER BY updated_ms",
            commit
        ))
        .await
    }

    /// The sessions whose pull request is not known to have ended.
    pub async fn sessions_with_open_pull_requests(&self) -> Result<Vec<SessionRow>> {
        self.session_rows(sql!("SELECT id, summary FROM sessions WHERE has_open_pull = 1")).await
    }

    /// All children of `root`, at any depth.
    pub async fn sessions_under(&self, root: SessionId) -> Result<Vec<SessionRow>> {
        self.session_rows(sql!("SELECT id, summary FROM sessions WHERE root = $1", root)).await
    }

    async fn session_rows(&self, statement: Statement) -> Result<Vec<SessionRow>> {
        Ok(statement.all(self.pool()?).await?.into_iter().map(SessionRow::of).collect())
    }

    /// The sessions in `state` that have not changed since `time`.
    pub async fn sessions_unchanged_since(
        &self,
        state: SessionState,
        time: SystemTime,
    ) -> Result<Vec<SessionId>> {
        sql!("SELECT id FROM sessions WHERE state = $1 AND updated_ms < $2", state.name(), time)
            .all(self.pool()?)
            .await
    }

    /// The sessions that have a prompt to work on, each with its oldest ancestor or else itself.
    pub async fn working_sessions(&self) -> Result<Vec<(SessionId, SessionId)>> {
        sql!("SELECT id, COALESCE(root, id) FROM sessions WHERE state = 'working'").all(self.pool()?).await
    }

    /// Each repository that has sessions, with the time of the oldest event in them.
    pub async fn oldest_events(&self) -> Result<Vec<(String, SystemTime)>> {
        let text = "SELECT repository, MIN(first_event_ms) FROM sessions WHERE repository IS NOT NULL GROUP BY repository";
        sql!(text).all(self.pool()?).await
    }

    /// The settings of a session's latest prompt, in the daemon's own form, for a daemon that takes the session over.
    pub async fn session_context(&self, id: SessionId) -> Result<Option<String>> {
        sql!("SELECT context FROM sessions WHERE id = $1", id).find(self.pool()?).await
    }

    /// Keeps what [`Self::session_context`] returns. It must hold no key.
    pub async fn set_session_context(&self, id: SessionId, context: &str) -> Result<()> {
        sql!("UPDATE sessions SET context = $2 WHERE id = $1", id, context).run(self.pool()?).await.map(drop)
    }

    /// Removes a session, with its events, its artifacts and its threads.
    pub async fn remove_session(&self, id: SessionId) -> Result<()> {
        self.make_room().await;
        sql!("DELETE FROM sessions WHERE id = $1", id).run(self.pool()?).await?;
        self.announce(Change::Session(id));
        Ok(())
    }
}
