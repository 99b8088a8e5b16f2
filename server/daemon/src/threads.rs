//! The places where a session is talked about, and telling them what becomes of it.
//!
//! Each has a cursor in the session's log. A crash between a message and the cursor's move repeats that one message.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::api::{Entry, SessionEvent, SessionId};
use crate::state::State;
use crate::{Code, Failure, forge_events, slack, to_json};

/// Slack takes about one message a second in a channel.
const INTERVAL: Duration = Duration::from_secs(1);
/// With waits that double from a second to four minutes, about an hour.
const MAX_ATTEMPTS: u32 = 22;

/// As JSON, it is a key in the database.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
    Slack {
        channel: String,
        thread: String,
    },
    /// An issue or a pull request.
    Forge {
        repository: String,
        number: u64,
    },
}

/// A place, and its view of a session.
pub(crate) struct Thread {
    pub(crate) session: SessionId,
    /// The message that shows a turn's progress.
    pub(crate) progress: Option<String>,
    place: String,
    told: i64,
}

impl Place {
    /// The session here that still takes prompts.
    pub(crate) async fn session(&self, state: &State) -> Result<Option<SessionId>, Failure> {
        let query = sqlx::query_scalar(
            "SELECT id FROM threads JOIN sessions ON id = session WHERE place = $1 ORDER BY updated_ms DESC",
        );
        let ids: Vec<String> = query.bind(to_json(self)).fetch_all(state.pool().await?).await?;
        for id in ids.iter().flat_map(|id| id.parse()) {
            if state.sessions.show(id).await?.takes_prompts() {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Has this place told of the session. With `is_new`, that is from its start, and otherwise from now.
    pub(crate) async fn follow(
        &self,
        state: &State,
        session: SessionId,
        is_new: bool,
    ) -> Result<(), Failure> {
        let query = sqlx::query(
            "INSERT INTO threads (place, session, told) SELECT $1, $2, MAX(seq) * $3 FROM events WHERE session = $2
             ON CONFLICT DO NOTHING",
        );
        query
            .bind(to_json(self))
            .bind(session.to_string())
            .bind(i64::from(!is_new))
            .execute(state.pool().await?)
            .await?;
        Ok(())
    }
}

/// For a session that is made private, whose later turns are not for everyone who can read its threads.
pub(crate) async fn stop_telling(state: &State, session: &str) -> Result<(), Failure> {
    sqlx::query("DELETE FROM threads WHERE session = $1").bind(session).execute(state.pool().await?).await?;
    Ok(())
}

/// It never returns.
pub(crate) async fn keep_telling(state: &Arc<State>) {
    let mut failures = HashMap::<(String, SessionId), (u32, Instant)>::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let mut work = Vec::new();
        for mut thread in behind(state).await.unwrap_or_default() {
            let key = (thread.place.clone(), thread.session);
            let (attempts, due) = failures.get(&key).copied().unwrap_or((0, Instant::now()));
            if due <= Instant::now() {
                work.push(async move {
                    (tell(state, &mut thread, attempts >= MAX_ATTEMPTS).await, key, attempts)
                });
            }
        }
        for (told, key, attempts) in join_all(work).await {
            failures.remove(&key);
            if let Err(failure) = told {
                tracing::warn!("{} cannot be told of {} yet: {failure}", key.0, key.1);
                failures
                    .insert(key, (attempts + 1, Instant::now() + Duration::from_secs(1 << attempts.min(8))));
            }
        }
    }
}

async fn behind(state: &State) -> Result<Vec<Thread>, Failure> {
    if !state.runtime.database().exists() {
        return Ok(Vec::new());
    }
    let query = sqlx::query_as(
        "SELECT place, session, told, progress FROM threads
         WHERE EXISTS (SELECT 1 FROM events WHERE events.session = threads.session AND seq > told)",
    );
    let rows: Vec<(String, String, i64, Option<String>)> = query.fetch_all(state.pool().await?).await?;
    let thread = |(place, session, told, progress): (_, String, _, _)| {
        Some(Thread { session: session.parse().ok()?, progress, place, told })
    };
    Ok(rows.into_iter().filter_map(thread).collect())
}

async fn tell(state: &Arc<State>, thread: &mut Thread, is_last_attempt: bool) -> Result<(), Failure> {
    let damaged = |error| Failure::new(Code::Damaged, error);
    let place: Place = serde_json::from_str(&thread.place).map_err(damaged)?;
    let events = state.sessions.events(thread.session, thread.told.unsigned_abs()).await?;
    let events: Vec<SessionEvent> = events
        .iter()
        .map(|event| serde_json::from_str(event.get()))
        .collect::<Result<_, _>>()
        .map_err(damaged)?;
    let is_milestone = |entry: &Entry| {
        matches!(
            entry,
            Entry::TurnStarted { .. }
                | Entry::TurnEnded { .. }
                | Entry::PullRequestEnded { .. }
                | Entry::Closed { .. }
        )
    };
    for events in events.split_inclusive(|event| is_milestone(&event.entry)) {
        let last = events.last().expect("no part is empty");
        let told = match &place {
            Place::Slack { channel, thread: root } => {
                slack::tell(state, (channel, root), thread, events).await
            }
            Place::Forge { repository, number } => {
                forge_events::tell(state, (repository, *number), thread.session, last).await
            }
        };
        match told {
            Err(failure) if failure.may_pass() && !is_last_attempt => return Err(failure),
            Err(failure) => tracing::warn!("{} is not told of {}: {failure}", thread.place, thread.session),
            Ok(()) => {}
        }
        sqlx::query("UPDATE threads SET told = $3, progress = $4 WHERE place = $1 AND session = $2")
            .bind(&thread.place)
            .bind(thread.session.to_string())
            .bind(last.seq.cast_signed())
            .bind(&thread.progress)
            .execute(state.pool().await?)
            .await?;
    }
    Ok(())
}
