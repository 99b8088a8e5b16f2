//! Webhooks. Each is checked, made durable and acknowledged, and only then handled.
//!
//! After a crash a delivery is handled again, so all that it does must be safe to repeat. It carries the id for any
//! session that it starts, and its own id is the cause of any prompt.

mod receive;
mod signatures;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rewarm_api::{DeliveryInfo, DeliveryListing, DeliveryState, Name, Page, Paging, SessionId};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::Paged;
use rewarm_daemon::{Error, Result, State};
use rewarm_records::{Change, DeliveryFilter, DroppedWebhook, Order};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::receive::routes;
pub(crate) use self::signatures::standard_key;
use crate::{automations, forge_events, slack};

const MAX_LANES: usize = 64;
/// The waits between them double from a second, and come to 68 minutes, which outlasts GitHub's hourly rate limit.
const MAX_RETRIES: u32 = 12;

const RETRY_INTERVAL: Duration = Duration::from_secs(30);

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

/// `identity` is what tells it from others of its source.
async fn store(state: &State, source: Source, (identity, lane): (&[u8], &str), payload: Value) -> Result<()> {
    let (sender, detail) = match &source {
        Source::Slack => ("slack".to_owned(), String::new()),
        Source::Forge { name, event } => (format!("forges/{name}"), format!(" {event:.64}")),
        Source::Automation(name) => (format!("automations/{name}"), String::new()),
    };
    let id =
        blake3::Hasher::new().update(sender.as_bytes()).update(b"\0").update(identity).finalize().to_hex()
            [..32]
            .to_owned();
    let delivery = Delivery { id, session: SessionId::random(), source, payload };
    let source = format!("{sender}{detail}");
    let lane = format!("{sender} {lane:.200}");
    if !state.records.add_delivery(&delivery.id, &source, &lane, &delivery).await? {
        let reason = "the same webhook was accepted before";
        note_dropped(
            state,
            DroppedWebhook { source: &sender, state: DeliveryState::Repeated, reason, address: None },
        )
        .await;
    }
    Ok(())
}

/// The sender's answer does not depend on this, so a failure is only logged.
async fn note_dropped(state: &State, webhook: DroppedWebhook<'_>) {
    if let Err(error) = state.records.add_dropped_webhook(webhook).await {
        tracing::warn!("cannot note a webhook that was dropped: {error}");
    }
}

async fn ignore_from_slack(state: &State, reason: &str) {
    note_dropped(
        state,
        DroppedWebhook { source: "slack", state: DeliveryState::Ignored, reason, address: None },
    )
    .await;
}

/// Stores the payload of Slack's Events API, whether it came by a webhook or by a socket, if it is about a message.
pub(crate) async fn store_slack_event(state: &State, payload: Value) -> Result<()> {
    let event = &payload["event"];
    if event["type"] != "message" && event["type"] != "app_mention" {
        ignore_from_slack(state, "ignored: it is not about a message").await;
        return Ok(());
    }
    // One mention may come as two events, and each of them several times.
    let identity = format!("{} {}", event["channel"], event["ts"]);
    let lane = event["channel"].to_string();
    store(state, Source::Slack, (identity.as_bytes(), &lane), payload).await
}

/// Handles the webhooks as they arrive, for ever.
pub(crate) async fn work_through(state: &Arc<State>) {
    let mut busy = HashSet::new();
    let mut working = FuturesUnordered::new();
    let mut changes = state.records.subscribe();
    loop {
        // The lanes are tasks, so that none holds a connection while this waits for one.
        let lanes = state.records.delivery_lanes().await;
        let is_unread = lanes.is_err();
        for lane in lanes.unwrap_or_default() {
            if busy.len() < MAX_LANES && busy.insert(lane.clone()) {
                let state = Arc::clone(state);
                let name = lane.clone();
                let task = AbortOnDropHandle::new(tokio::spawn(async move { drain(&state, &name).await }));
                working.push(async move {
                    if !matches!(task.await, Ok(Ok(()))) {
                        tracing::warn!("the webhooks of {lane:?} are held up");
                        tokio::time::sleep(RETRY_INTERVAL).await;
                    }
                    lane
                });
            }
        }
        tokio::select! {
            () = changes.wait_for(|change| *change == Change::Deliveries) => {}
            () = tokio::time::sleep(RETRY_INTERVAL), if is_unread => {}
            Some(lane) = working.next() => drop(busy.take(&lane)),
        }
    }
}

async fn drain(state: &Arc<State>, lane: &str) -> Result<()> {
    while let Some((id, body)) = state.records.next_delivery(lane).await? {
        let (end, outcome) = match handle_patiently(state, &body).await {
            Ok(outcome) if is_ignored(&outcome) => (DeliveryState::Ignored, outcome),
            Ok(outcome) => (DeliveryState::Handled, outcome),
            Err(failure) => (DeliveryState::Failed, format!("refused: {failure}")),
        };
        state.records.finish_delivery(&id, end, &format!("{outcome:.500}")).await?;
    }
    Ok(())
}

/// Whether a handler says that it did nothing. One that has offered the event to several takers joins what each said.
fn is_ignored(outcome: &str) -> bool {
    outcome.split("; ").all(|part| part.starts_with("ignored: ") || part.ends_with(automations::FILTERED_OUT))
}

async fn handle_patiently(state: &Arc<State>, body: &str) -> Result<String> {
    // A payload may be nested too deeply to be read within its record.
    let delivery = serde_json::from_str(body).map_err(Error::malformed)?;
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
async fn handle(state: &Arc<State>, delivery: &Delivery) -> Result<String> {
    match &delivery.source {
        Source::Slack => slack::handle(state, delivery).await,
        Source::Forge { name, event } => forge_events::handle(state, (name, event), delivery).await,
        Source::Automation(name) => automations::handle(state, name, delivery).await,
    }
}

/// Newest first.
pub(crate) async fn list(call: Call, query: DeliveryListing) -> Result<Page<DeliveryInfo>> {
    let DeliveryListing { limit, cursor, source, state } = query;
    let paging = Paging { limit, cursor };
    let listing = paging.listing(None, Order::NewestFirst)?;
    paging.page_of(call.records.deliveries(&listing, DeliveryFilter { source, state }).await?)
}
