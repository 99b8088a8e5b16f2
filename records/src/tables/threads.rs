//! The places where sessions are talked about, such as a Slack thread or a pull request. The caller names each place.

use std::time::SystemTime;

use rewarm_types::{SessionId, User};

use crate::sql::sql;
use crate::{Change, Records, Result};

/// A place, and how much it knows of a session.
pub struct Thread {
    /// The place.
    pub place: String,
    /// The session.
    pub session: SessionId,
    /// The position of the last event that the place has been told of.
    pub told: u64,
    /// Slack's id of the message that shows a turn's progress.
    pub progress: Option<String>,
}

impl Records {
    /// The sessions that a place follows, the one that changed last first.
    pub async fn sessions_at(&self, place: &str) -> Result<Vec<SessionId>> {
        let text =
            "SELECT id FROM threads JOIN sessions ON id = session WHERE place = $1 ORDER BY updated_ms DESC";
        sql!(text, place).all(self.pool()?).await
    }

    /// Has a place told of a session: `from_start`, or else from now on.
    pub async fn add_thread(&self, place: &str, session: SessionId, from_start: bool) -> Result<()> {
        let text = "INSERT INTO threads (place, session, told) SELECT $1, $2, MAX(seq) * $3 FROM events WHERE session = $2
                    ON CONFLICT DO NOTHING";
        sql!(text, place, session, !from_start).run(self.pool()?).await?;
        self.announce(Change::Threads);
        Ok(())
    }

    /// Tells no place of this session any more.
    pub async fn remove_threads(&self, session: SessionId) -> Result<()> {
        sql!("DELETE FROM threads WHERE session = $1", session).run(self.pool()?).await.map(drop)
    }

    /// The threads that have events to be told of.
    pub async fn threads_behind(&self) -> Result<Vec<Thread>> {
        let text = "SELECT place, session, told, progress FROM threads
                    WHERE EXISTS (SELECT 1 FROM events WHERE events.session = threads.session AND seq > told)";
        let rows = sql!(text).all(self.pool()?).await?;
        Ok(rows
            .into_iter()
            .map(|(place, session, told, progress)| Thread { place, session, told, progress })
            .collect())
    }

    /// Keeps how much a place has been told.
    pub async fn save_thread(&self, thread: &Thread) -> Result<()> {
        let text = "UPDATE threads SET told = $3, progress = $4 WHERE place = $1 AND session = $2";
        sql!(text, thread.place, thread.session, thread.told, thread.progress)
            .run(self.pool()?)
            .await
            .map(drop)
    }

    /// The prompt that waits at a place for its author to name a repository.
    pub async fn waiting_prompt(&self, place: &str, author: &User) -> Result<Option<String>> {
        sql!("SELECT prompt FROM questions WHERE place = $1 AND person = $2", place, author)
            .find(self.pool()?)
            .await
    }

    /// Keeps one, unless its author has one there already.
    pub async fn keep_waiting_prompt(&self, place: &str, author: &User, prompt: &str) -> Result<()> {
        let text = "INSERT INTO questions (place, person, prompt, created_ms) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        sql!(text, place, author, prompt, SystemTime::now()).run(self.pool()?).await.map(drop)
    }

    /// Deletes one.
    pub async fn remove_waiting_prompt(&self, place: &str, author: &User) -> Result<()> {
        sql!("DELETE FROM questions WHERE place = $1 AND person = $2", place, author)
            .run(self.pool()?)
            .await
            .map(drop)
    }

    /// Deletes those from before `time`.
    pub async fn forget_waiting_prompts(&self, time: SystemTime) -> Result<()> {
        sql!("DELETE FROM questions WHERE created_ms < $1", time).run(self.pool()?).await.map(drop)
    }
}
