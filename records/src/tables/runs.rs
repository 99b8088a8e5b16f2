//! Runs of automations. A run has the id that its session has, or will have.

use std::time::SystemTime;

use rewarm_types::automation::{RunInfo, RunState};
use rewarm_types::{Name, SessionId};
use serde::Serialize;

use crate::sql::{Json, sql, unreadable};
use crate::{Change, Listing, Position, Records, Result};

/// An event that sets an automation off.
#[derive(Clone, Copy)]
pub struct RunCause<'a> {
    /// The automation.
    pub automation: &'a Name,
    /// The same for events that belong to one run.
    pub fingerprint: &'a str,
    /// The id of the webhook that brought it.
    pub delivery: &'a str,
    /// When it came.
    pub time: SystemTime,
}

/// A run to add.
pub struct NewRun<'a, T> {
    /// What set it off.
    pub cause: RunCause<'a>,
    /// For people.
    pub title: &'a str,
    /// How far it is.
    pub state: RunState,
    /// Why it has failed, or is skipped.
    pub error: Option<&'a str>,
    /// What its session is to be given.
    pub task: &'a T,
}

/// A run that waits for room.
pub struct QueuedRun {
    /// Its id.
    pub id: SessionId,
    /// Its automation.
    pub automation: Name,
    /// The JSON of its task.
    pub task: String,
}

impl Records {
    /// Counts an event towards a run with its fingerprint that has had another `since` then. Returns false if there is
    /// none. The same delivery again counts once.
    pub async fn join_run(&self, cause: RunCause<'_>, since: SystemTime) -> Result<bool> {
        let RunCause { automation, fingerprint, delivery, time } = cause;
        let text = "UPDATE runs SET occurrences = occurrences + CASE WHEN last_delivery = $3 THEN 0 ELSE 1 END, last_delivery = $3, last_ms = $4
                    WHERE automation = $1 AND fingerprint = $2 AND (last_delivery = $3 OR (last_ms > $5 AND state <> 'failed'))
                        AND (state <> 'skipped' OR created_ms > $5)";
        Ok(sql!(text, automation, fingerprint, delivery, time, since).run(self.pool()?).await? > 0)
    }

    /// How many runs an automation has had since `time`, without the skipped ones.
    pub async fn count_runs(&self, automation: &Name, time: SystemTime) -> Result<u32> {
        let text =
            "SELECT COUNT(*) FROM runs WHERE automation = $1 AND state <> 'skipped' AND created_ms > $2";
        sql!(text, automation, time).one(self.pool()?).await
    }

    /// When an automation last had an event.
    pub async fn last_occurrence(&self, automation: &Name) -> Result<Option<SystemTime>> {
        sql!("SELECT MAX(last_ms) FROM runs WHERE automation = $1", automation).one(self.pool()?).await
    }

    /// Adds a run, durably.
    pub async fn add_run<T: Serialize + Sync>(&self, run: NewRun<'_, T>) -> Result<()> {
        let RunCause { automation, fingerprint, delivery, time } = run.cause;
        let text = "INSERT INTO runs (id, automation, fingerprint, last_delivery, created_ms, last_ms, state, title, error, body, occurrences)
                    VALUES ($1, $2, $3, $4, $5, $5, $6, $7, $8, $9, 1)";
        let id = SessionId::random();
        self.write(sql!(
            text,
            id,
            automation,
            fingerprint,
            delivery,
            time,
            name_of(run.state),
            run.title,
            run.error,
            Json(run.task)
        ))
        .await?;
        self.announce(Change::Runs);
        Ok(())
    }

    /// Moves a run on. One that is no longer queued loses its task.
    pub async fn mark_run(&self, id: SessionId, state: RunState, error: Option<&str>) -> Result<()> {
        let text = "UPDATE runs SET state = $2, error = $3, body = CASE WHEN $2 = 'queued' THEN body ELSE '' END WHERE id = $1";
        sql!(text, id, name_of(state), error).run(self.pool()?).await.map(drop)
    }

    /// Whether a session is a run's.
    pub async fn is_run(&self, session: SessionId) -> Result<bool> {
        sql!("SELECT COUNT(*) FROM runs WHERE id = $1", session).one(self.pool()?).await
    }

    /// The runs whose sessions have begun, and are not known to have ended their turn.
    pub async fn working_runs(&self) -> Result<Vec<SessionId>> {
        sql!("SELECT id FROM runs WHERE state = 'working'").all(self.pool()?).await
    }

    /// The oldest `limit` runs that wait.
    pub async fn queued_runs(&self, limit: usize) -> Result<Vec<QueuedRun>> {
        let rows = sql!(
            "SELECT id, automation, body FROM runs WHERE state = 'queued' ORDER BY created_ms LIMIT $1",
            limit
        );
        Ok(rows
            .all(self.pool()?)
            .await?
            .into_iter()
            .map(|(id, automation, task)| QueuedRun { id, automation, task })
            .collect())
    }

    /// The runs whose sessions have been idle since before `time`.
    pub async fn runs_idle_since(&self, time: SystemTime) -> Result<Vec<SessionId>> {
        let text =
            "SELECT id FROM runs JOIN sessions USING (id) WHERE sessions.state = 'idle' AND updated_ms < $1";
        sql!(text, time).all(self.pool()?).await
    }

    /// A page of runs.
    pub async fn runs(&self, listing: &Listing) -> Result<Vec<(Position, RunInfo)>> {
        let select =
            "SELECT runs.id, automation, title, runs.state, error, occurrences, created_ms, sessions.id
                      FROM runs LEFT JOIN sessions ON sessions.id = runs.id WHERE CAST($4 AS TEXT) IS NULL";
        let rows = listing.statement(select, "created_ms", "runs.id").all(self.pool()?).await?;
        let describe = |(id, automation, title, state, error, occurrences, created, session): (
            SessionId,
            _,
            _,
            String,
            _,
            _,
            _,
            _,
        )| {
            let state = serde_json::from_value(state.into()).map_err(unreadable)?;
            Ok((
                Position::new(created, id),
                RunInfo { automation, title, state, error, occurrences, created, session },
            ))
        };
        rows.into_iter().map(describe).collect()
    }

    /// Deletes the runs that are over, and have had no event since `time`.
    pub async fn forget_runs(&self, time: SystemTime) -> Result<()> {
        let text = "DELETE FROM runs WHERE last_ms < $1 AND state NOT IN ('queued', 'working')";
        sql!(text, time).run(self.pool()?).await.map(drop)
    }
}

fn name_of(state: RunState) -> &'static str {
    match state {
        RunState::Queued => "queued",
        RunState::Working => "working",
        RunState::Done => "done",
        RunState::Failed => "failed",
        RunState::Skipped => "skipped",
    }
}
