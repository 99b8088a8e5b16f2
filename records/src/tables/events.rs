//! Each session's log, and the pictures and videos that it keeps.

use std::time::SystemTime;

use rewarm_types::SessionId;
use rewarm_types::session::{Event, SessionInfo};

use super::session_search::index_prompts;
use crate::sql::{Json, sql};
use crate::{Change, Fence, Records, Result};

/// What a session's events add up to. It is stored in the session's row, so that no list reads a log.
pub struct Summary {
    /// What users see.
    pub info: SessionInfo,
    /// For a child session, its oldest ancestor.
    pub root: Option<SessionId>,
    /// The time of its first event. A fork's is that of the session that it was copied from.
    pub first_event: SystemTime,
}

impl Records {
    /// Appends all of `events` or none, together with the `summary` after them if that has changed. The first makes the
    /// session.
    pub async fn append_events(
        &self,
        session: SessionId,
        events: &[Event],
        summary: Option<Summary>,
        fence: Option<&Fence>,
    ) -> Result<()> {
        let insert = |event: &Event| {
            sql!(
                "INSERT INTO events (session, seq, body) VALUES ($1, $2, $3)",
                session,
                event.seq,
                Json(event)
            )
        };
        // The frequent case needs no transaction.
        if let ([event], None, None) = (events, &summary, fence) {
            insert(event).run(self.pool()?).await?;
        } else {
            let mut transaction = self.begin(fence).await?;
            if let Some(Summary { info, root, first_event }) = summary {
                let row = sql!(
                    "INSERT INTO sessions
                         (id, state, updated_ms, summary, vm, pushed_commit, has_open_pull, started_ms, first_event_ms, repository, root,
                          status, active_ms, context)
                     VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, '{}')
                     ON CONFLICT (id) DO UPDATE SET state = $2, updated_ms = $3, summary = $4, vm = $5, pushed_commit = $6,
                         has_open_pull = $7, started_ms = $8, first_event_ms = $9, repository = $10, status = $12, active_ms = $13",
                    session,
                    info.state.name(),
                    info.updated,
                    Json(&info),
                    info.vm,
                    info.commit,
                    info.has_open_pull_request(),
                    info.created,
                    first_event,
                    info.repository,
                    root,
                    info.status.name(),
                    info.last_active(),
                );
                row.run(transaction.connection()).await?;
                index_prompts(transaction.connection(), session, events).await?;
            }
            for event in events {
                insert(event).run(transaction.connection()).await?;
            }
            if let Some(milestone) = super::ledger::milestone_of(session, events) {
                milestone.run(transaction.connection()).await?;
            }
            transaction.commit().await?;
        }
        self.announce(Change::Session(session));
        Ok(())
    }

    /// The JSON of up to `limit` events after position `after`. A later version may have written kinds that this lacks.
    pub async fn events(&self, session: SessionId, after: u64, limit: u64) -> Result<Vec<String>> {
        let text = "SELECT body FROM events WHERE session = $1 AND seq > $2 ORDER BY seq LIMIT $3";
        sql!(text, session, after, limit).all(self.pool()?).await
    }

    /// Keeps a picture or a video, in place of any of that name.
    pub async fn keep_artifact(&self, session: SessionId, name: &str, bytes: Vec<u8>) -> Result<()> {
        let text = "INSERT INTO artifacts (session, name, bytes) VALUES ($1, $2, $3) ON CONFLICT (session, name) DO UPDATE SET bytes = $3";
        sql!(text, session, name, bytes).run(self.pool()?).await.map(drop)
    }

    /// One picture or video.
    pub async fn artifact(&self, session: SessionId, name: &str) -> Result<Option<Vec<u8>>> {
        sql!("SELECT bytes FROM artifacts WHERE session = $1 AND name = $2", session, name)
            .find(self.pool()?)
            .await
    }

    /// Gives a fork the artifacts of its original.
    pub async fn copy_artifacts(&self, original: SessionId, fork: SessionId) -> Result<()> {
        let text = "INSERT INTO artifacts (session, name, bytes) SELECT $2, name, bytes FROM artifacts WHERE session = $1";
        sql!(text, original, fork).run(self.pool()?).await.map(drop)
    }
}
