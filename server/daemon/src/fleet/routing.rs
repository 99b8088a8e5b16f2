//! Passing a request on to the host that it is for. That host checks the caller again, and audits the request.

use axum::extract::Request;
use axum::extract::ws::{Message, WebSocket};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use rewarm_api::{Code, Failure, Reference, VmId};
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message as PeerMessage};

use super::peers::{Relayed, Wire, mark};
use super::placement::{Destination, Intent, Matter};
use crate::http::gate::Arrival;
use crate::http::{self, Body, MAX_BODY_BYTES};
use crate::state::State;
use crate::{Error, Result};

/// Past this, a request stays where it is, and fails if its work has moved yet again.
const MAX_HOPS: u8 = 3;

pub(crate) enum Routed {
    Here(Request),
    Answered(Response),
}

/// The handshake of a stream whose first message says what to start, and so decides its host.
#[derive(Clone)]
pub(crate) struct Unplaced {
    uri: Uri,
    headers: HeaderMap,
}

/// `vm` is that of a request which names it elsewhere than in its path.
pub(crate) async fn route(state: &State, vm: Option<VmId>, mut request: Request) -> Result<Routed> {
    let arrival = request.extensions().get::<Arrival>().copied();
    let relayed = request.extensions().get::<Relayed>().copied();
    let Some(arrival) =
        arrival.filter(|_| state.peering.is_some() && relayed.is_none_or(|relayed| relayed.0 < MAX_HOPS))
    else {
        return Ok(Routed::Here(request));
    };
    let uri = request.uri().clone();
    let method = request.method().clone();
    let is_stream = request.headers().contains_key("upgrade");
    let path: Vec<_> = uri.path().split('/').skip(1).collect();
    let path = path.strip_prefix(&["v1"]).or(path.strip_prefix(&["v2"])).unwrap_or(&path);
    let works = if relayed.is_some() { Intent::Take } else { Intent::Place };
    let (matter, intent) = match (vm, path) {
        (Some(vm), _) => (Some(Matter::Vm(vm)), works),
        (_, ["vms" | "sandboxes", id] | ["vms", id, "logs"]) => {
            (id.parse().ok().map(Matter::Vm), Intent::Look)
        }
        (_, ["vms" | "sandboxes", id, ..]) => (id.parse().ok().map(Matter::Vm), works),
        (_, ["sessions", _, "events" | "sharing" | "artifacts", ..]) => (None, works),
        (_, ["sessions", id]) => {
            (id.parse().ok().filter(|_| method == Method::DELETE).map(Matter::Session), Intent::Look)
        }
        (_, ["sessions", id, ..]) => (id.parse().ok().map(Matter::Session), works),
        (_, ["images", name, "logs" | "follow" | "cancel"]) => {
            (name.parse().ok().map(|image: Reference| Matter::Build(image.name)), Intent::Look)
        }
        (_, ["leases" | "runs" | "warm-ups"] | ["trees", "sessions"]) if is_stream && relayed.is_none() => {
            let mut headers = request.headers().clone();
            mark(&mut headers, arrival, Relayed(0));
            request.extensions_mut().insert(Unplaced { uri, headers });
            return Ok(Routed::Here(request));
        }
        (_, ["leases" | "runs" | "warm-ups" | "sessions" | "sandboxes"])
            if method == Method::POST && relayed.is_none() =>
        {
            let (parts, body) = request.into_parts();
            let Body(bytes) = Body::read(state, body, MAX_BODY_BYTES).await?;
            let wish = serde_json::from_slice(&bytes).ok();
            request = Request::from_parts(parts, bytes.into());
            match wish {
                Some(wish) => (state.matter_of(wish).await, works),
                None => (None, works),
            }
        }
        _ => (None, works),
    };
    let Some(matter) = matter else { return Ok(Routed::Here(request)) };
    match state.destination(&matter, intent).await? {
        Destination::Here(claim) => {
            claim.map(|claim| request.extensions_mut().insert(claim));
            Ok(Routed::Here(request))
        }
        Destination::Peer(wire) => {
            mark(request.headers_mut(), arrival, relayed.unwrap_or(Relayed(0)));
            http::relay(*wire, request).await.map(Routed::Answered).map_err(lost)
        }
    }
}

pub(super) fn lost(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Interrupted, format!("the host that had the request went away: {cause}"))
}

impl Unplaced {
    /// Serves the stream from another host if `first` is for one. Returns false if it is for this host.
    pub(crate) async fn pass_on(self, state: &State, first: &str, client: &mut WebSocket) -> Result<bool> {
        let Ok(wish) = serde_json::from_str(first) else { return Ok(false) };
        let Some(matter) = state.matter_of(wish).await else { return Ok(false) };
        match state.destination(&matter, Intent::Place).await? {
            Destination::Here(_) => Ok(false),
            Destination::Peer(wire) => self.splice(*wire, first, client).await.map(|()| true),
        }
    }

    async fn splice(self, wire: Wire, first: &str, client: &mut WebSocket) -> Result<()> {
        let mut handshake =
            format!("ws://daemon{}", self.uri).into_client_request().map_err(Error::malformed)?;
        let is_the_callers =
            |name: &str| !name.starts_with("sec-websocket-") && !["connection", "upgrade"].contains(&name);
        for (name, value) in self.headers.iter().filter(|(name, _)| is_the_callers(name.as_str())) {
            handshake.headers_mut().insert(name, value.clone());
        }
        let (mut peer, _) =
            tokio_tungstenite::client_async(handshake, wire).await.map_err(|error| match &error {
                tungstenite::Error::Http(response) => {
                    serde_json::from_slice::<Failure>(response.body().as_deref().unwrap_or_default())
                        .map_or_else(|_| lost(error), Error::from)
                }
                _ => lost(error),
            })?;
        peer.send(PeerMessage::text(first)).await.map_err(lost)?;
        let (mut to_peer, mut from_peer) = peer.split();
        let (mut to_client, mut from_client) = client.split();
        let inward = async {
            while let Some(Ok(message)) = from_client.next().await {
                match message {
                    Message::Text(text) => _ = to_peer.send(PeerMessage::text(text.as_str())).await,
                    Message::Binary(bytes) => _ = to_peer.send(PeerMessage::Binary(bytes)).await,
                    Message::Close(_) => break,
                    Message::Ping(_) | Message::Pong(_) => {}
                }
            }
            Ok(())
        };
        let outward = async {
            loop {
                match from_peer.next().await.ok_or_else(|| lost("it closed the connection"))?.map_err(lost)? {
                    PeerMessage::Text(text) => _ = to_client.send(Message::text(text.as_str())).await,
                    PeerMessage::Binary(bytes) => _ = to_client.send(Message::Binary(bytes)).await,
                    PeerMessage::Close(_) => return Ok(()),
                    _ => {}
                }
            }
        };
        tokio::select! {
            ended = inward => ended,
            ended = outward => ended,
        }
    }
}
