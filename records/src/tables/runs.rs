//! Runs of automations. A run has the id that its session has, or will have.

use std::time::SystemTime;

use rewarm_types::automation::{RunInfo, RunState};
use rewarm_types::{Name, SessionId};
use serde::Serialize;
use sqlx::any::AnyRow;

use crate::sql::{Column, Json, Row, Statement, sql, unreadable};
use crate::{Change, Listing, Position, Records, Result, Topic};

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
    /// What its session is to be given. Without that it cannot be retried.
    pub task: Option<&'a T>,
}

impl<T: Serialize> NewRun<'_, T> {
    fn insertion(&self, id: SessionId) -> Statement {
        let RunCause { automation, fingerprint, delivery, time } = self.cause;
        let text = "INSERT INTO runs (id, automation, fingerprint, last_delivery, created_ms, last_ms, state, title, error, body, occurrences)
                    VALUES ($1, $2, $3, $4, $5, $5, $6, $7, $8, COALESCE($9, ''), 1)";
        sql!(
            text,
            id,
            automation,
            fingerprint,
            delivery,
            time,
            self.state.name(),
            self.title,
            self.error,
            self.task.map(Json)
        )
    }
}

/// Which runs to list.
#[derive(Default)]
pub struct RunFilter {
    /// Only this automation's.
    pub automation: Option<Name>,
    /// Only those in this state.
    pub state: Option<RunState>,
}

const SELECT_RUNS: &str = "SELECT runs.id, automation, title, runs.state, error, question, occurrences, created_ms, sessions.id,
        CAST(CASE WHEN runs.state IN ('failed', 'skipped') AND body <> '' THEN 1 ELSE 0 END AS BIGINT), retried_as
    FROM runs LEFT JOIN sessions ON sessions.id = runs.id";

impl Row for RunInfo {
    fn read(row: &AnyRow) -> Result<Self> {
        Ok(Self {
            id: Column::at(row, 0)?,
            automation: Column::at(row, 1)?,
            title: Column::at(row, 2)?,
            state: serde_json::from_value(String::at(row, 3)?.into()).map_err(unreadable)?,
            error: Column::at(row, 4)?,
            question: Column::at(row, 5)?,
            occurrences: Column::at(row, 6)?,
            created: Column::at(row, 7)?,
            session: Column::at(row, 8)?,
            can_retry: Column::at(row, 9)?,
            retried_as: Column::at(row, 10)?,
        })
    }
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
        let has_joined =
            sql!(text, automation, fingerprint, delivery, time, since).run(self.pool()?).await? > 0;
        self.publish(Topic::Automations);
        Ok(has_joined)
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
    pub async fn add_run<T: Serialize + Sync>(&self, run: NewRun<'_, T>) -> Result<SessionId> {
        let id = SessionId::random();
        self.write(run.insertion(id)).await?;
        self.announce(Change::Runs);
        Ok(id)
    }

    /// The fingerprint and the JSON of the task of a run that can be retried.
    pub async fn run_to_retry(&self, id: SessionId) -> Result<Option<(String, String)>> {
        let text = "SELECT fingerprint, body FROM runs WHERE id = $1 AND state IN ('failed', 'skipped') AND body <> ''";
        sql!(text, id).find(self.pool()?).await
    }

    /// Adds `run` as the retry of the run `earlier`, unless that has one already.
    pub async fn add_retry<T: Serialize + Sync>(&self, earlier: SessionId, run: NewRun<'_, T>) -> Result<()> {
        let id = SessionId::random();
        let mut transaction = self.begin(None).await?;
        let text = "UPDATE runs SET retried_as = $2, body = '' WHERE id = $1 AND retried_as IS NULL";
        if sql!(text, earlier, id).run(transaction.connection()).await? > 0 {
            run.insertion(id).run(transaction.connection()).await?;
        }
        transaction.commit().await?;
        self.announce(Change::Runs);
        self.sync().await
    }

    /// Moves a run on. One that is done loses its task.
    pub async fn mark_run(&self, id: SessionId, state: RunState, error: Option<&str>) -> Result<()> {
        let text = "UPDATE runs SET state = $2, error = $3, question = NULL, session_ms = NULL,
                        body = CASE WHEN $2 = 'done' THEN '' ELSE body END WHERE id = $1";
        sql!(text, id, state.name(), error).run(self.pool()?).await?;
        self.publish(Topic::Automations);
        Ok(())
    }

    /// Marks a run whose session, last `updated` then, may be prompted again. `remark` is the question of a run that is
    /// waiting, or the error of one that has failed.
    pub async fn mark_run_stopped(
        &self,
        id: SessionId,
        state: RunState,
        remark: Option<&str>,
        updated: SystemTime,
    ) -> Result<()> {
        let question = remark.filter(|_| state == RunState::Waiting);
        let error = remark.filter(|_| state != RunState::Waiting);
        let text = "UPDATE runs SET state = $2, question = $3, error = $4, session_ms = $5 WHERE id = $1";
        sql!(text, id, state.name(), question, error, updated).run(self.pool()?).await?;
        self.publish(Topic::Automations);
        Ok(())
    }

    /// The runs that go on if their session does, each with whether that has changed or gone since the run was marked.
    pub async fn stopped_runs(&self) -> Result<Vec<(SessionId, bool)>> {
        let text = "SELECT runs.id, CAST(CASE WHEN updated_ms = session_ms THEN 0 ELSE 1 END AS BIGINT)
                    FROM runs LEFT JOIN sessions ON sessions.id = runs.id
                    WHERE runs.state = 'waiting'
                        OR (runs.state = 'failed' AND retried_as IS NULL AND session_ms IS NOT NULL AND sessions.id IS NOT NULL)";
        sql!(text).all(self.pool()?).await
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

    /// One run.
    pub async fn run(&self, id: SessionId) -> Result<Option<RunInfo>> {
        sql!(format!("{SELECT_RUNS} WHERE runs.id = $1"), id).find(self.pool()?).await
    }

    /// A page of runs.
    pub async fn runs(&self, listing: &Listing, filter: RunFilter) -> Result<Vec<(Position, RunInfo)>> {
        // Without the test for null beside it, the condition can use the index by automation.
        let of_automation =
            if filter.automation.is_some() { "automation = $5" } else { "CAST($5 AS TEXT) IS NULL" };
        let select = format!(
            "{SELECT_RUNS} WHERE CAST($4 AS TEXT) IS NULL AND {of_automation} AND (CAST($6 AS TEXT) IS NULL OR runs.state = $6)"
        );
        let statement = listing.statement(&select, "created_ms", "runs.id");
        let statement = statement.with(&filter.automation).with(&filter.state.map(RunState::name));
        let runs: Vec<RunInfo> = statement.all(self.pool()?).await?;
        Ok(runs.into_iter().map(|run| (Position::new(run.created, run.id), run)).collect())
    }

    /// Deletes the runs that are over, and have had no event since `time`.
    pub async fn forget_runs(&self, time: SystemTime) -> Result<()> {
        let text = "DELETE FROM runs WHERE last_ms < $1 AND state NOT IN ('queued', 'working')";
        sql!(text, time).run(self.pool()?).await.map(drop)
    }
}
