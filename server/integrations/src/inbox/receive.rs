//! The routes that webhooks are posted to. A signature stands in for a token.

use std::path::PathBuf;
use std::sync::Arc;

use axum::body::{Bytes, HttpBody};
use axum::extract::{self, Path, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use rewarm_api::{Code, DeliveryState, Name};
use rewarm_daemon::http::gate::{self, Arrival};
use rewarm_daemon::http::{Body, header, too_slow};
use rewarm_daemon::settings::automation::Trigger;
use rewarm_daemon::settings::config::Config;
use rewarm_daemon::{Error, Result, State};
use rewarm_records::DroppedWebhook;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::signatures::Scheme;
use super::{Source, ignore_from_slack, note_dropped, store, store_slack_event};

const MAX_BYTES: u32 = 25 << 20;
/// A body up to this size never waits for room.
const SMALL_BYTES: u32 = 64 << 10;

/// How much memory all large bodies may take before they are verified.
const READING_BYTES: usize = 256 << 20;

/// The memory that is left for large bodies.
struct Room(Semaphore);

impl Default for Room {
    fn default() -> Self {
        Self(Semaphore::new(READING_BYTES))
    }
}

type Shared = extract::State<Arc<State>>;

pub(crate) fn routes() -> Router<Arc<State>> {
    Router::new()
        .route("/hooks/slack", post(slack))
        .route("/hooks/forges/{name}", post(forge))
        .route("/hooks/automations/{name}", post(automation))
}

/// A request whose signature holds.
struct Verified {
    headers: HeaderMap,
    bytes: Bytes,
    payload: Value,
}

/// Why a request is turned away. Neither part has any of its text.
struct Refusal {
    answer: Error,
    /// For admins.
    reason: String,
}

impl From<Error> for Refusal {
    fn from(answer: Error) -> Self {
        Self { reason: answer.message.clone(), answer }
    }
}

impl Refusal {
    /// The cause is not for strangers to read, and with this status a sender tries again.
    fn of_settings(cause: impl std::fmt::Display) -> Self {
        tracing::error!("a webhook is turned away: {cause}");
        let answer = Error::new(Code::NoDaemon, "the settings have a mistake; the daemon's log says which");
        Self { answer, reason: cause.to_string() }
    }
}

/// What a refused webhook is listed under. A name that the settings lack is a stranger's text, and is not kept.
fn source_of(kind: &str, name: &str, is_known: bool) -> String {
    format!("{kind}/{}", if is_known { name } else { "?" })
}

/// Verifies a request, or else notes under `source` why it is refused. `find` gives its scheme and the file with its secret.
async fn verified(
    state: &State,
    source: &str,
    request: Request,
    find: impl FnOnce(&Config) -> Option<(Scheme, PathBuf)>,
) -> Result<Verified> {
    state.admit(None)?;
    let arrival = request.extensions().get().copied();
    let Refusal { answer, reason } = match verify(state, request, find).await {
        Ok(verified) => return Ok(verified),
        Err(refusal) => refusal,
    };
    // One who sends too fast costs no write either.
    gate::slow_strangers(state, arrival, "refused")?;
    let address = if let Some(Arrival::Tcp(address)) = arrival { Some(address.ip()) } else { None };
    note_dropped(state, DroppedWebhook { source, state: DeliveryState::Refused, reason: &reason, address })
        .await;
    Err(answer)
}

async fn verify(
    state: &State,
    request: Request,
    find: impl FnOnce(&Config) -> Option<(Scheme, PathBuf)>,
) -> Result<Verified, Refusal> {
    let (parts, body) = request.into_parts();
    let found = find(&*state.config().map_err(Refusal::of_settings)?);
    let (scheme, file) =
        found.ok_or_else(|| Error::new(Code::Unauthorized, "no such webhook is in config.toml"))?;
    let secret = rewarm_network::load_secret(&file).await.map_err(Refusal::of_settings)?;
    let size = body.size_hint().upper().map_or(MAX_BYTES, |size| size.try_into().unwrap_or(u32::MAX));
    let free = state.part::<Room>();
    let room = free.0.acquire_many(if (SMALL_BYTES..=MAX_BYTES).contains(&size) { size } else { 0 });
    let room = tokio::time::timeout(state.patience(), room).await.map_err(|_| too_slow(state.patience()))?;
    let Body(bytes) = Body::read(state, body, MAX_BYTES as usize).await?;
    scheme.verify(&secret, &parts.headers, &bytes)?;
    drop(room);
    let payload = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
    let payload = payload.map_err(|error| Error::malformed(format!("a webhook's body is JSON: {error}")))?;
    Ok(Verified { headers: parts.headers, bytes, payload })
}

async fn slack(state: Shared, request: Request) -> Result<Response> {
    let find = |config: &Config| Some((Scheme::Slack, config.slack.as_ref()?.signing_secret_file.clone()?));
    let Verified { payload, .. } = verified(&state, "slack", request, find).await?;
    if payload["type"] == "url_verification" {
        ignore_from_slack(&state, "ignored: Slack checked the address").await;
        return Ok(Json(json!({ "challenge": payload["challenge"] })).into_response());
    }
    store_slack_event(&state, payload).await?;
    Ok(StatusCode::OK.into_response())
}

async fn forge(state: Shared, Path(name): Path<String>, request: Request) -> Result<StatusCode> {
    let find =
        |config: &Config| Some((Scheme::Forge, config.forges.get(&name)?.webhook_secret_file.clone()?));
    let source =
        source_of("forges", &name, state.config().is_ok_and(|config| config.forges.contains_key(&name)));
    let Verified { headers, bytes, payload } = verified(&state, &source, request, find).await?;
    let event = header(&headers, "x-github-event").unwrap_or_default().to_owned();
    // A build holds up only later pushes.
    let lane = format!("{} {}", payload["repository"]["id"], event == "push");
    // A delivery's id is not signed, and Gitea gives a repeat a new one.
    store(&state, Source::Forge { name, event }, (&bytes, &lane), payload)
        .await
        .map(|()| StatusCode::ACCEPTED)
}

async fn automation(state: Shared, Path(name): Path<String>, request: Request) -> Result<StatusCode> {
    let is_known = |name: &Name| state.config().is_ok_and(|config| config.automations.contains_key(name));
    let known = name.parse().ok().filter(is_known);
    let source = source_of("automations", &name, known.is_some());
    let mut has_id = false;
    let find = |config: &Config| match config.automations.get(known.as_ref()?)?.trigger.clone() {
        Trigger::Webhook { secret_file } => {
            has_id = true;
            Some((Scheme::Standard, secret_file))
        }
        Trigger::Sentry { secret_file } => Some((Scheme::Sentry, secret_file)),
        Trigger::Datadog { secret_file } => Some((Scheme::Bearer, secret_file)),
        Trigger::Cron { .. } | Trigger::Forge { .. } | Trigger::Slack { .. } => None,
    };
    let Verified { headers, bytes, payload } = verified(&state, &source, request, find).await?;
    let identity = header(&headers, "webhook-id").filter(|_| has_id).map_or(&*bytes, str::as_bytes);
    store(&state, Source::Automation(name.parse()?), (identity, ""), payload)
        .await
        .map(|()| StatusCode::ACCEPTED)
}
