//! Socket Mode: the daemon opens a WebSocket to Slack and gets its events there, so it needs no public address.
//!
//! An event is acknowledged once it is in the inbox. Slack sends again what was not acknowledged.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{SinkExt, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{StatusCode, Upgraded, Version};
use rewarm_api::Code;
use rewarm_daemon::http::header;
use rewarm_daemon::{Error, Result, State};
use rewarm_records::Change;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::client::{Slack, unreachable};
use crate::inbox;

/// How long a socket may be silent before it is pinged, and then how long the answer may take.
const SILENCE: Duration = Duration::from_secs(15);
const CONNECT_LIMIT: Duration = Duration::from_secs(45);
/// How long a socket that Slack is about to close is still read, while the next one is opened.
const HANDOVER: Duration = Duration::from_secs(15);
/// The wait before connecting again doubles from a second up to this. A socket that lasts as long starts that afresh.
const MAX_WAIT: Duration = Duration::from_mins(1);

type Socket = WebSocketStream<Upgraded>;

/// The settings that a socket depends on.
#[derive(PartialEq)]
struct Endpoint {
    app_token_file: PathBuf,
    api_url: Option<Url>,
}

impl Endpoint {
    /// `None` unless Socket Mode is on.
    fn current(state: &State) -> Option<Self> {
        let config = state.config().ok()?;
        let rules = config.slack.as_ref()?;
        Some(Self { app_token_file: rules.app_token_file.clone()?, api_url: rules.api_url.clone() })
    }
}

/// Keeps a socket open for as long as the settings ask for one.
pub(crate) async fn keep_listening(state: &Arc<State>) {
    let mut changes = state.records.subscribe();
    loop {
        let endpoint = Endpoint::current(state);
        let listening = async {
            match &endpoint {
                Some(endpoint) => keep_connected(state, &endpoint.app_token_file).await,
                None => std::future::pending().await,
            }
        };
        let changed = async {
            while Endpoint::current(state) == endpoint {
                changes.wait_for(|change| *change == Change::Settings).await;
            }
        };
        tokio::select! {
            () = listening => {}
            () = changed => {}
        }
    }
}

async fn keep_connected(state: &Arc<State>, app_token_file: &Path) {
    let mut wait = Duration::ZERO;
    let mut _previous = None;
    loop {
        let started = Instant::now();
        let listen = async {
            let connecting = timeout(CONNECT_LIMIT, connect(state, app_token_file));
            let mut socket = connecting.await.map_err(|_| broken("connecting took too long"))??;
            receive(state, &mut socket).await.map(|()| socket)
        };
        match listen.await {
            Ok(mut socket) => {
                let state = Arc::clone(state);
                let drain = async move {
                    _ = timeout(HANDOVER, async { while receive(&state, &mut socket).await.is_ok() {} })
                        .await;
                };
                _previous = Some(AbortOnDropHandle::new(tokio::spawn(drain)));
            }
            Err(failure) => tracing::warn!("Socket Mode will connect again: {failure}"),
        }
        if started.elapsed() >= MAX_WAIT {
            wait = Duration::ZERO;
        }
        tokio::time::sleep(wait).await;
        wait = (wait * 2).clamp(Duration::from_secs(1), MAX_WAIT);
    }
}

/// The handshake goes through the HTTP client, so that it uses the same proxy and authorities as every other request.
async fn connect(state: &State, app_token_file: &Path) -> Result<Socket> {
    let slack = Slack::new(state).await?;
    let opened = slack.call_with(app_token_file, "apps.connections.open", &[]).await?;
    let url = opened["url"].as_str().and_then(|url| url.strip_prefix("ws"));
    let url = format!("http{}", url.ok_or_else(|| broken("Slack gave no address for it"))?);
    let key = generate_key();
    let request = (slack.http.get(url).version(Version::HTTP_11))
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, "13")
        .header(SEC_WEBSOCKET_KEY, &key);
    let response = request.send().await.map_err(unreachable)?;
    let proof = header(response.headers(), SEC_WEBSOCKET_ACCEPT.as_str());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS
        || proof != Some(&derive_accept_key(key.as_bytes()))
    {
        return Err(broken(format!("its handshake failed, with status {}", response.status())));
    }
    let stream = response.upgrade().await.map_err(unreachable)?;
    Ok(WebSocketStream::from_raw_socket(stream, Role::Client, None).await)
}

/// Takes events until Slack asks for a new socket, which it does every few hours.
async fn receive(state: &State, socket: &mut Socket) -> Result<()> {
    loop {
        let Message::Text(text) = next_message(socket).await? else { continue };
        let Ok(mut envelope) = serde_json::from_str::<Value>(&text) else { continue };
        match envelope["type"].as_str() {
            Some("hello") => tracing::info!("connected to Slack in Socket Mode"),
            Some("disconnect") if envelope["reason"] == "link_disabled" => {
                return Err(broken("Socket Mode was turned off in the app's settings"));
            }
            Some("disconnect") => return Ok(()),
            Some("events_api") => {
                if let Err(failure) = inbox::store_slack_event(state, envelope["payload"].take()).await {
                    tracing::warn!("an event is left for Slack to send again: {failure}");
                    continue;
                }
            }
            _ => {}
        }
        if let Some(id) = envelope.get("envelope_id") {
            send(socket, Message::text(json!({ "envelope_id": id }).to_string())).await?;
        }
    }
}

/// A firewall may drop a connection without a word, which only an unanswered ping shows.
async fn next_message(socket: &mut Socket) -> Result<Message> {
    let next = match timeout(SILENCE, socket.next()).await {
        Ok(next) => next,
        Err(_) => {
            send(socket, Message::Ping(Default::default())).await?;
            timeout(SILENCE, socket.next()).await.map_err(|_| broken("a ping got no answer"))?
        }
    };
    next.ok_or_else(|| broken("Slack closed it"))?.map_err(broken)
}

async fn send(socket: &mut Socket, message: Message) -> Result<()> {
    timeout(SILENCE, socket.send(message))
        .await
        .map_err(|_| broken("Slack does not read it"))?
        .map_err(broken)
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::RemoteFailed, format!("the socket failed: {cause}"))
}
