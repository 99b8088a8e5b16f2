//! Webhooks. Each is checked, made durable and acknowledged, and only then handled.
//!
//! After a crash a delivery is handled again, so all that it does must be safe to repeat. It carries the id for any
//! session that it starts, and its own id is the cause of any prompt.

mod receive;
mod signatures;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Notify, Semaphore};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::receive::routes;
use crate::api::{DeliveryInfo, Name, Page, SessionId};
use crate::http::Paging;
use crate::state::State;
use crate::{Failure, automations, forge_events, slack, to_json};

const MAX_LANES: usize = 64;
/// The waits between them double from a second, and come to 17 minutes.
const MAX_RETRIES: u32 = 10;
/// For what all unverified large bodies may hold in memory.
const READING_BYTES: usize = 256 << 20;

pub(crate) struct Inbox {
    arrived: Notify,
    reading: Semaphore,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { arrived: Notify::new(), reading: Semaphore::new(READING_BYTES) }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Delivery {
    /// The same for a repeat.
    pub(crate) id: String,
    pub(crate) session: SessionId,
    source: Source,
    pub(crate) payload: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Slack,
    Forge { name: String, event: String },
    Automation(Name),
}

fn now_us() -> i64 {
    microseconds(SystemTime::now())
}

fn microseconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros().try_into().unwrap_or(i64::MAX)
}

/// `identity` is what tells it from others of its source.
async fn store(
    state: &State,
    source: Source,
    (identity, lane): (&[u8], &str),
    payload: Value,
) -> Result<(), Failure> {
    let (sender, detail) = match &source {
        Source::Slack => ("slack".to_owned(), String::new()),
        Source::Forge { name, event } => (format!("forges/{name}"), format!(" {event:.64}")),
        Source::Automation(name) => (format!("automations/{name}"), String::new()),
    };
    let id =
        blake3::Hasher::new().update(sender.as_bytes()).update(b"\0").update(identity).finalize().to_hex()
            [..32]
            .to_owned();
    sqlx::query("INSERT INTO deliveries (id, source, lane, received_us, body) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING")
        .bind(id.clone())
        .bind(format!("{sender}{detail}"))
        .bind(format!("{sender} {lane:.200}").replace('\0', " "))
        .bind(now_us())
        .bind(to_json(&Delivery { id, session: SessionId::random(), source, payload }))
        .execute(state.pool().await?)
        .await?;
    state.runtime.database().sync().await?;
    state.inbox.arrived.notify_one();
    Ok(())
}

/// It never returns.
pub(crate) async fn work_through(state: &Arc<State>) {
    let (mut busy, mut working) = (HashSet::new(), FuturesUnordered::new());
    // Other hosts of a fleet store webhooks too, and say nothing.
    let patience = Duration::from_millis(if state.member.is_some() { 500 } else { 30_000 });
    loop {
        // The lanes are tasks, so that none holds a connection while this waits for one.
        for lane in lanes(state).await.unwrap_or_default() {
            if busy.len() < MAX_LANES && busy.insert(lane.clone()) {
                let (state, name) = (Arc::clone(state), lane.clone());
                let task = AbortOnDropHandle::new(tokio::spawn(async move { drain(&state, &name).await }));
                working.push(async move {
                    if !matches!(task.await, Ok(Ok(()))) {
                        tracing::warn!("the webhooks of {lane:?} are held up");
                        tokio::time::sleep(Duration::from_secs(30)).await;
                    }
                    lane
                });
            }
        }
        tokio::select! {
            () = state.inbox.arrived.notified() => {}
            () = tokio::time::sleep(patience) => {}
            Some(lane) = working.next() => drop(busy.take(&lane)),
        }
    }
}

async fn lanes(state: &State) -> Result<Vec<String>, Failure> {
    if !state.runtime.database().exists() {
        return Ok(Vec::new());
    }
    Ok(sqlx::query_scalar("SELECT DISTINCT lane FROM deliveries WHERE lane > ''")
        .fetch_all(state.pool().await?)
        .await?)
}

async fn drain(state: &Arc<State>, lane: &str) -> Result<(), Failure> {
    let (pool, next) =
        (state.pool().await?, "SELECT id, body FROM deliveries WHERE lane = $1 ORDER BY received_us LIMIT 1");
    while let Some((id, body)) =
        sqlx::query_as::<_, (String, String)>(next).bind(lane).fetch_optional(pool).await?
    {
        let outcome =
            handle_patiently(state, &body).await.unwrap_or_else(|failure| format!("refused: {failure}"));
        let query = sqlx::query("UPDATE deliveries SET lane = NULL, body = '', outcome = $2 WHERE id = $1");
        query.bind(id).bind(format!("{outcome:.500}").replace('\0', " ")).execute(pool).await?;
    }
    Ok(())
}

async fn handle_patiently(state: &Arc<State>, body: &str) -> Result<String, Failure> {
    // A payload may be nested too deeply to be read within its record.
    let delivery = serde_json::from_str(body).map_err(Failure::malformed)?;
    for retry in 0..MAX_RETRIES {
        match handle(state, &delivery).await {
            Err(failure) if failure.may_pass() => tracing::warn!("a webhook will be tried again: {failure}"),
            result => return result,
        }
        tokio::time::sleep(Duration::from_secs(1 << retry)).await;
    }
    handle(state, &delivery).await
}

/// Returns what came of it.
async fn handle(state: &Arc<State>, delivery: &Delivery) -> Result<String, Failure> {
    match &delivery.source {
        Source::Slack => slack::handle(state, delivery).await,
        Source::Forge { name, event } => forge_events::handle(state, (name, event), delivery).await,
        Source::Automation(name) => automations::handle(state, name, delivery).await,
    }
}

/// Newest first.
pub(crate) async fn list(state: &State, paging: Paging) -> Result<Page<DeliveryInfo>, Failure> {
    let query = sqlx::query_as(
        "SELECT source, received_us, outcome FROM deliveries WHERE received_us < $1 ORDER BY received_us DESC LIMIT $2",
    );
    let before = paging.cursor.as_deref().map_or(Ok(i64::MAX), str::parse).map_err(Failure::malformed)?;
    let rows: Vec<(String, i64, Option<String>)> =
        query.bind(before).bind(i64::from(paging.limit()?)).fetch_all(state.pool().await?).await?;
    let next = rows.get(usize::from(paging.limit()?) - 1).map(|(_, time, _)| time.to_string());
    let describe = |(source, time, outcome): (_, i64, _)| DeliveryInfo {
        source,
        received: SystemTime::UNIX_EPOCH + Duration::from_micros(time.unsigned_abs()),
        outcome,
    };
    Ok(Page::new(rows.into_iter().map(describe).collect(), next))
}

pub(crate) async fn forget_before(state: &State, time: SystemTime) -> Result<(), Failure> {
    let query = sqlx::query("DELETE FROM deliveries WHERE lane IS NULL AND received_us < $1");
    Ok(query.bind(microseconds(time)).execute(state.pool().await?).await.map(drop)?)
}
