//! Filling a new ledger from the logs of the sessions that are stored, each booking at the time of its event.

use std::collections::HashMap;
use std::time::SystemTime;

use rewarm_types::SessionId;
use rewarm_types::model::Usage;
use rewarm_types::session::PullRequestEnd;
use serde::Deserialize;
use sqlx::AnyConnection;

use crate::sql::sql;
use crate::tables::ledger::Milestone;
use crate::{Booking, Result};

/// How many events are read at once.
const BATCH_ROWS: i64 = 500;

/// The parts of an event that the ledger needs.
#[derive(Deserialize)]
struct Stored {
    seq: u64,
    #[serde(with = "humantime_serde")]
    time: SystemTime,
    #[serde(flatten)]
    fact: Fact,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Fact {
    Prompt {
        model: Option<String>,
    },
    TurnStarted {
        prompt: u64,
    },
    /// A parent's total for its children is in a tool's result, and is left out: each child has its own replies.
    #[serde(alias = "compacted")]
    Reply {
        usage: Usage,
        cost: Option<f64>,
    },
    Forked {
        from: SessionId,
    },
    PullRequestEnded {
        end: PullRequestEnd,
    },
    #[serde(other)]
    Other,
}

pub(super) async fn book_stored_sessions(database: &mut AnyConnection) -> Result<()> {
    let sessions: Vec<(String, Option<String>, SystemTime)> =
        sql!("SELECT id, root, COALESCE(started_ms, updated_ms) FROM sessions").all(&mut *database).await?;
    for (id, root, started) in sessions {
        let Ok(id) = id.parse() else { continue };
        let events = read_events(database, id).await?;
        for booking in bookings(id, &events) {
            booking.insertion().run(&mut *database).await?;
        }
        let fork = events.iter().rfind(|event| matches!(event.fact, Fact::Forked { .. }));
        if root.is_none() {
            let began = fork.map_or(started, |event| event.time);
            Milestone::Began.insertion(id, began).run(&mut *database).await?;
        }
        let mut own = events.iter().filter(|event| fork.is_none_or(|fork| event.seq > fork.seq));
        let merge =
            own.find(|event| matches!(event.fact, Fact::PullRequestEnded { end: PullRequestEnd::Merged }));
        if let Some(event) = merge {
            Milestone::Merged.insertion(id, event.time).run(&mut *database).await?;
        }
    }
    Ok(())
}

/// An event that is damaged is passed over, so that it keeps no database from opening.
async fn read_events(database: &mut AnyConnection, session: SessionId) -> Result<Vec<Stored>> {
    let text = "SELECT seq, body FROM events WHERE session = $1 AND seq > $2 ORDER BY seq LIMIT $3";
    let mut events = Vec::new();
    let mut after = 0;
    loop {
        let batch: Vec<(i64, String)> = sql!(text, session, after, BATCH_ROWS).all(&mut *database).await?;
        let Some((last, _)) = batch.last() else { return Ok(events) };
        after = *last;
        for (seq, body) in batch {
            match serde_json::from_str(&body) {
                Ok(Stored { fact: Fact::Other, .. }) => {}
                Ok(event) => events.push(event),
                Err(error) => {
                    tracing::warn!("event {seq} of {session} cannot be read, and is not booked: {error}")
                }
            }
        }
    }
}

/// A fork starts with a copy of its original's events, at the same positions. A copy gets the id of the event that it was
/// made of, so it counts once, and still counts if the original has been removed.
fn bookings(session: SessionId, events: &[Stored]) -> Vec<Booking> {
    let fork_of =
        |event: &Stored| if let Fact::Forked { from } = event.fact { Some((event.seq, from)) } else { None };
    let forks: Vec<_> = events.iter().filter_map(fork_of).collect();
    let mut models_by_prompt = HashMap::new();
    let mut model = None;
    let mut bookings = Vec::new();
    for event in events {
        match &event.fact {
            Fact::Prompt { model } => drop(models_by_prompt.insert(event.seq, model.as_deref())),
            Fact::TurnStarted { prompt } => model = models_by_prompt.get(prompt).copied().flatten(),
            // An agent in the VM reports no tokens.
            Fact::Reply { usage, cost } if usage.total_tokens() > 0 || cost.is_some() => {
                let spender =
                    forks.iter().find(|(seq, _)| *seq > event.seq).map_or(session, |(_, from)| *from);
                bookings.push(Booking {
                    id: format!("{spender} {}", event.seq),
                    time: event.time,
                    session: spender,
                    parent: None,
                    model: model.unwrap_or("unknown").to_owned(),
                    usage: *usage,
                    cost: *cost,
                    currency: None,
                });
            }
            _ => {}
        }
    }
    bookings
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rewarm_types::automation::RunState;
    use serde_json::{Value, json};

    use super::*;
    use crate::sql::Statement;
    use crate::upgrade::tests::upgraded;

    /// The last migration of the first release.
    const RELEASED_VERSION: usize = 4;

    fn on(day: u32, mut event: Value) -> Value {
        event["time"] = json!(format!("1970-01-{:02}T12:00:00Z", day + 1));
        event
    }

    fn spent(day: u32, kind: &str, cost: Option<f64>) -> Value {
        let usage = Usage { input_tokens: 10, ..Usage::default() };
        on(day, json!({ "type": kind, "usage": usage, "cost": cost }))
    }

    /// A turn on the prompt at the position `seq`.
    fn turn(day: u32, seq: u64, model: &str) -> [Value; 2] {
        [json!({ "type": "prompt", "model": model }), json!({ "type": "turn_started", "prompt": seq })]
            .map(|each| on(day, each))
    }

    fn session(id: u64, root: Option<u64>, events: &[Value]) -> Vec<Statement> {
        let text = r#"INSERT INTO sessions (id, state, updated_ms, summary, context, root) VALUES ($1, 'idle', 0, '{"outcome":"question"}', '{}', $2)"#;
        let mut statements = vec![sql!(text, SessionId(id), root.map(SessionId))];
        for (seq, mut event) in (1_i64..).zip(events.iter().cloned()) {
            event["seq"] = json!(seq);
            statements.push(sql!(
                "INSERT INTO events VALUES ($1, $2, $3)",
                SessionId(id),
                seq,
                event.to_string()
            ));
        }
        statements
    }

    #[tokio::test]
    async fn stored_sessions_are_booked_once_on_the_days_of_their_events() {
        let forked = |day, from| on(day, json!({ "type": "forked", "from": SessionId(from) }));
        let merged = |day| on(day, json!({ "type": "pull_request_ended", "end": "merged" }));
        let delegated =
            on(1, json!({ "type": "tool_result", "effect": { "kind": "delegated", "cost": 8.0 } }));
        let damaged = json!({ "type": "reply" });
        let start = [&turn(1, 1, "a/paid")[..], &[spent(1, "reply", Some(1.0)), delegated, damaged]].concat();
        let later = [&turn(3, 6, "a/free")[..], &[spent(3, "reply", None), merged(3)]].concat();
        let fork = [&start[..], &[forked(2, 1), spent(2, "compacted", Some(2.0))]].concat();
        let of_removed =
            [&turn(4, 1, "a/paid")[..], &vec![spent(4, "reply", Some(0.5)); 600], &[merged(4), forked(5, 9)]]
                .concat();
        let sessions = [
            session(1, None, &[&start[..], &later].concat()),
            session(2, None, &fork),
            session(3, None, &[&fork[..], &[forked(2, 2)]].concat()),
            session(4, Some(1), &[&turn(1, 1, "a/paid")[..], &[spent(1, "reply", Some(8.0))]].concat()),
            session(5, None, &of_removed),
            vec![sql!(
                "INSERT INTO runs VALUES ($1, 'triage', '', 'done', 0, 1, 0, '', '', NULL, '')",
                SessionId(1)
            )],
        ];
        let folder = tempfile::tempdir().unwrap();
        let records =
            upgraded(folder.path(), RELEASED_VERSION, sessions.into_iter().flatten().collect()).await;

        let number = |day: SystemTime| {
            day.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() / Duration::from_hours(24).as_secs()
        };
        let spending = records.spending_since(SystemTime::UNIX_EPOCH).await.unwrap();
        let spending: Vec<_> =
            spending.iter().map(|each| (number(each.day), &*each.model, each.tokens, each.cost)).collect();
        let expected = [
            (1, "a/paid", 20, Some(9.0)),
            (2, "a/paid", 10, Some(2.0)),
            (3, "a/free", 10, None),
            (4, "a/paid", 6000, Some(300.0)),
        ];
        assert_eq!(spending, expected);
        let counts = records.counts_since(SystemTime::UNIX_EPOCH).await.unwrap();
        let counts: Vec<_> = counts.iter().map(|each| (number(each.day), each.began, each.merged)).collect();
        assert_eq!(counts, [(0, 1, 0), (2, 2, 0), (3, 0, 1), (5, 1, 0)]);
        assert_eq!(records.run(SessionId(1)).await.unwrap().unwrap().state, RunState::Waiting);
    }
}
