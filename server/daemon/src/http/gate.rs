//! What every request passes first: who sent it, whether they are too fast, and the audit log.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{self, Request};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use rewarm_api::Audited;
use rewarm_machine::to_the_end;

use super::header;
use crate::access::Principal;
use crate::access::audit::Objects;
use crate::fleet::routing::{self, Routed};
use crate::state::State;
use crate::{Error, Result};

/// From one address, for requests with no valid token.
const STRANGERS_PER_SECOND: u32 = 50;

/// How a request arrived. One that does not say is refused.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    /// On the daemon's own socket.
    Socket,
    /// Over TCP, from this address.
    Tcp(SocketAddr),
}

/// Lets a request in by its token.
pub(crate) async fn by_token(
    extract::State(state): extract::State<Arc<State>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let headers = request.headers();
    let is_local = request.extensions().get() == Some(&Arrival::Socket);
    let bearer = header(headers, "authorization").and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    state.admit(header(headers, rewarm_api::socket::BUILD_HEADER).filter(|_| is_local))?;
    let who = match bearer.or_else(|| header(headers, "x-api-key")) {
        _ if is_local => Some(state.owner()),
        Some(token) => state.bearer_of(token.trim()).await?,
        None => known_to_a_service(&state, request.method(), headers).await?,
    };
    // A plain `GET` and the change feed change nothing. Of the socket's requests, only those that change who may come
    // in are kept.
    let is_feed = request.uri().path() == rewarm_api::routes::CHANGES.about.path;
    let is_read = request.method() == Method::GET && (is_feed || !headers.contains_key("upgrade"));
    let is_notable = !is_read
        && (!is_local
            || ["/v1/tokens", "/v1/users"].iter().any(|start| request.uri().path().starts_with(start)));
    let who = vet(&state, request.extensions().get().copied(), who)?;
    Ok(pass(state, who, is_notable, request, next).await)
}

async fn known_to_a_service(
    state: &State,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Option<Principal>> {
    for service in state.options.services {
        if let Some(who) = service.caller(state, method, headers).await? {
            return Ok(Some(who));
        }
    }
    Ok(None)
}

/// Refuses a stranger, and a caller who is too fast.
pub fn vet(state: &State, arrival: Option<Arrival>, who: Option<Principal>) -> Result<Principal> {
    match (arrival, who) {
        (Some(Arrival::Socket), Some(who)) => Ok(who),
        (Some(Arrival::Tcp(_)), Some(who)) => {
            let caller =
                who.member().map_or_else(|| format!("{:?}", who.token), |user| format!("user {user}"));
            state.access.throttle.admit(caller, state.api_rules().requests_per_second.get())?;
            Ok(who)
        }
        _ => slow_strangers(state, arrival, "refused").and(Err(Error::unauthorized())),
    }
}

/// Each `kind` of request has a share of its own.
pub fn slow_strangers(state: &State, arrival: Option<Arrival>, kind: &str) -> Result<()> {
    match arrival {
        Some(Arrival::Tcp(address)) => {
            state.access.throttle.admit(format!("{kind} {}", address.ip()), STRANGERS_PER_SECOND)
        }
        _ => Ok(()),
    }
}

/// Serves a request as `who`, or has the host that it is for do so. It is audited if it `is_notable`, or is forbidden.
pub async fn pass(
    state: Arc<State>,
    who: Principal,
    is_notable: bool,
    request: Request,
    next: Next,
) -> Response {
    let mut request = match routing::route(&state, request.extensions().get().copied(), request).await {
        Ok(Routed::Here(request)) => request,
        Ok(Routed::Answered(response)) => return response,
        Err(failure) => return failure.into_response(),
    };
    let objects = request.extensions_mut().get_or_insert_default::<Objects>().clone();
    let entry = Audited {
        time: SystemTime::now(),
        token: who.token,
        user: who.user.clone(),
        address: match request.extensions().get() {
            Some(Arrival::Tcp(address)) => Some(address.ip().to_string()),
            _ => None,
        },
        method: request.method().to_string(),
        path: format!("{:.256}", request.uri().path()),
        objects: Vec::new(),
        status: CLIENT_LEFT,
    };
    request.extensions_mut().insert(who);
    let mut pending = Pending(is_notable.then(|| (Arc::clone(&state), entry.clone())));
    let response = next.run(request).await;
    if pending.0.take().is_some() || response.status() == StatusCode::FORBIDDEN {
        let entry = Audited { objects: objects.take(), status: response.status().as_u16(), ..entry };
        to_the_end(async move { state.audit(entry).await }).await;
    }
    response
}

/// The status that nginx logs for a request whose client went before the answer.
const CLIENT_LEFT: u16 = 499;

/// Hanging up must not keep a request out of the log.
struct Pending(Option<(Arc<State>, Audited)>);

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some((state, entry)) = self.0.take() {
            tokio::spawn(async move { state.audit(entry).await });
        }
    }
}
