//! The places where a session is talked about, and telling them what becomes of it.
//!
//! Each has a cursor in the session's log. A crash between a message and the cursor's move repeats that one message.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rewarm_api::{Code, Entry, SessionEvent, SessionId};
use rewarm_daemon::{Error, Result, State, to_json};
use rewarm_records::{Change, Thread};
use serde::{Deserialize, Serialize};

use crate::retries::Retries;
use crate::{forge_events, slack};

/// Slack takes about one message a second in a channel.
const INTERVAL: Duration = Duration::from_secs(1);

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

impl Place {
    /// The session here that still takes prompts.
    pub(crate) async fn session(&self, state: &State) -> Result<Option<SessionId>> {
        for id in state.records.sessions_at(&to_json(self)).await? {
            if state.sessions.show(id).await?.takes_prompts() {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Has this place told of the session. With `is_new`, that is from its start, and otherwise from now.
    pub(crate) async fn follow(&self, state: &State, session: SessionId, is_new: bool) -> Result<()> {
        Ok(state.records.add_thread(&to_json(self), session, is_new).await?)
    }
}

/// Tells each place of its session's new events, for ever.
pub(crate) async fn keep_telling(state: &Arc<State>) {
    let mut changes = state.records.subscribe();
    let mut retries = Retries::new();
    loop {
        let wait = tell_those_behind(state, &mut retries).await.map_or(INTERVAL, |()| retries.wait());
        tokio::time::sleep(INTERVAL).await;
        let news = changes.wait_for(|change| matches!(change, Change::Threads | Change::Session(_)));
        _ = tokio::time::timeout(wait.saturating_sub(INTERVAL), news).await;
    }
}

async fn tell_those_behind(state: &Arc<State>, retries: &mut Retries<(String, SessionId)>) -> Result<()> {
    let key_of = |thread: &Thread| (thread.place.clone(), thread.session);
    let mut threads = state.records.threads_behind().await?;
    retries.retain(|key| threads.iter().any(|thread| key_of(thread) == *key));
    threads.retain(|thread| retries.is_due(&key_of(thread)));
    let work = threads.iter_mut().map(|thread| tell(state, retries.is_last_attempt(&key_of(thread)), thread));
    let results = join_all(work).await;
    for (thread, result) in threads.iter().zip(results) {
        match result {
            Ok(()) => retries.retain(|key| *key != key_of(thread)),
            Err(failure) => {
                tracing::warn!("{} cannot be told of {} yet: {failure}", thread.place, thread.session);
                retries.note_failure(key_of(thread));
            }
        }
    }
    Ok(())
}

async fn tell(state: &Arc<State>, is_last_attempt: bool, thread: &mut Thread) -> Result<()> {
    let damaged = |error| Error::new(Code::Damaged, error);
    let place: Place = serde_json::from_str(&thread.place).map_err(damaged)?;
    let events = state.sessions.events(thread.session, thread.told).await?;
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
                slack::tell(state, slack::ThreadAddress { channel, root }, thread, events).await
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
        thread.told = last.seq;
        state.records.save_thread(thread).await?;
    }
    Ok(())
}
