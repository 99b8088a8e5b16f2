//! The routes that webhooks are posted to. A signature stands in for a token.

use std::path::PathBuf;
use std::sync::Arc;

use axum::body::{Bytes, HttpBody};
use axum::extract::{self, Path, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use rewarm_api::{Code, Name};
use rewarm_daemon::http::{Body, gate, header, too_slow};
use rewarm_daemon::settings::automation::Trigger;
use rewarm_daemon::settings::config::Config;
use rewarm_daemon::{Error, Result, State};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::signatures::Scheme;
use super::{Source, store, store_slack_event};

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

/// A request whose signature holds. `find` gives its scheme and the file with its secret.
async fn verified(
    state: &State,
    request: Request,
    find: impl FnOnce(&Config) -> Option<(Scheme, PathBuf)>,
) -> Result<(HeaderMap, Bytes, Value)> {
    state.admit(None)?;
    // The cause is not for strangers to read, and with this status a sender tries again.
    let unusable = |cause: &dyn std::fmt::Display| {
        tracing::error!("a webhook is turned away: {cause}");
        Error::new(Code::NoDaemon, "the settings have a mistake; the daemon's log says which")
    };
    let (parts, body) = request.into_parts();
    let check = async {
        let found = find(&*state.config().map_err(|error| unusable(&error))?);
        let (scheme, file) =
            found.ok_or_else(|| Error::new(Code::Unauthorized, "no such webhook is in config.toml"))?;
        let secret = rewarm_network::load_secret(&file).await.map_err(|error| unusable(&error))?;
        let size = body.size_hint().upper().map_or(MAX_BYTES, |size| size.try_into().unwrap_or(u32::MAX));
        let free = state.part::<Room>();
        let room = free.0.acquire_many(if (SMALL_BYTES..=MAX_BYTES).contains(&size) { size } else { 0 });
        let _room =
            tokio::time::timeout(state.patience(), room).await.map_err(|_| too_slow(state.patience()))?;
        let Body(bytes) = Body::read(state, body, MAX_BYTES as usize).await?;
        scheme.verify(&secret, &parts.headers, &bytes).map(|()| bytes)
    };
    let bytes = match check.await {
        Ok(bytes) => bytes,
        Err(failure) => {
            return gate::slow_strangers(state, parts.extensions.get().copied(), "refused").and(Err(failure));
        }
    };
    let payload = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
    let payload = payload.map_err(|error| Error::malformed(format!("a webhook's body is JSON: {error}")))?;
    Ok((parts.headers, bytes, payload))
}

async fn slack(state: Shared, request: Request) -> Result<Response> {
    let find = |config: &Config| Some((Scheme::Slack, config.slack.as_ref()?.signing_secret_file.clone()?));
    let (.., payload) = verified(&state, request, find).await?;
    if payload["type"] == "url_verification" {
        return Ok(Json(json!({ "challenge": payload["challenge"] })).into_response());
    }
    store_slack_event(&state, payload).await?;
    Ok(StatusCode::OK.into_response())
}

async fn forge(state: Shared, Path(name): Path<String>, request: Request) -> Result<StatusCode> {
    let find =
        |config: &Config| Some((Scheme::Forge, config.forges.get(&name)?.webhook_secret_file.clone()?));
    let (headers, bytes, payload) = verified(&state, request, find).await?;
    let event = header(&headers, "x-github-event").unwrap_or_default().to_owned();
    // A build holds up only later pushes.
    let lane = format!("{} {}", payload["repository"]["id"], event == "push");
    // A delivery's id is not signed, and Gitea gives a repeat a new one.
    store(&state, Source::Forge { name, event }, (&bytes, &lane), payload)
        .await
        .map(|()| StatusCode::ACCEPTED)
}

async fn automation(state: Shared, Path(name): Path<String>, request: Request) -> Result<StatusCode> {
    let (name, mut has_id): (Name, _) = (name.parse()?, false);
    let find = |config: &Config| match config.automations.get(&name)?.trigger.clone() {
        Trigger::Webhook { secret_file } => {
            has_id = true;
            Some((Scheme::Standard, secret_file))
        }
        Trigger::Sentry { secret_file } => Some((Scheme::Sentry, secret_file)),
        Trigger::Datadog { secret_file } => Some((Scheme::Bearer, secret_file)),
        Trigger::Cron { .. } | Trigger::Forge { .. } | Trigger::Slack { .. } => None,
    };
    let (headers, bytes, payload) = verified(&state, request, find).await?;
    let identity = header(&headers, "webhook-id").filter(|_| has_id).map_or(&*bytes, str::as_bytes);
    store(&state, Source::Automation(name), (identity, ""), payload).await.map(|()| StatusCode::ACCEPTED)
}
