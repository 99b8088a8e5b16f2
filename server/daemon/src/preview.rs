//! Previews: a guest's port, proxied at the host name `PORT-VM.DOMAIN`.
//!
//! Each is an origin of its own, on which no route of the API answers and no token is taken. A grant opens it, and
//! the guest never sees that.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, COOKIE, LOCATION, REFERRER_POLICY, SET_COOKIE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use rewarm_api::{Code, NewPreview, Preview, VmId};
use url::Url;

use crate::access::{Call, Purpose};
use crate::command::{listening, port};
use crate::fleet::routing::{self, Routed};
use crate::http::{gate, header, relay};
use crate::state::State;
use crate::{Error, Result};

/// The name of the cookie, and of the parameter that sets it.
const NAME: &str = "rewarm_preview";
const HEADER: &str = "e2b-traffic-access-token";

/// Where previews are, but for the first part of the host's name.
pub fn base(state: &State) -> Result<Url> {
    let on_this_host = || {
        let mut url = state.url.clone()?;
        url.set_host(Some("localhost")).ok().map(|()| url)
    };
    let unserved = || {
        Error::new(Code::WrongState, "previews need a daemon that was started with `rewarm serve --listen`")
    };
    state
        .config()?
        .api
        .preview_url
        .clone()
        .filter(|_| state.url.is_some())
        .or_else(on_this_host)
        .ok_or_else(unserved)
}

pub(crate) async fn create(call: Call, request: NewPreview) -> Result<Preview> {
    link(&call, call.runtime.info(call.vm()).await?.id, request).await
}

pub(crate) async fn link(call: &Call, vm: VmId, NewPreview { port, ttl }: NewPreview) -> Result<Preview> {
    let base = base(call)?;
    let token =
        call.grant(call.who.token, vm, Purpose::Port(port), ttl.or(Some(Duration::from_hours(24)))).await?;
    let origin = format!("{}://{port}-{vm}.{}", base.scheme(), base.authority());
    Ok(Preview { url: format!("{origin}/?{NAME}={token}"), origin, token })
}

/// The VM and the port that a request's host names, whatever its domain.
pub(crate) fn addressee(request: &Request) -> Option<(VmId, u16)> {
    let (port, vm) = header(request.headers(), "host")?.split_once('.')?.0.split_once('-')?;
    Some((vm.parse().ok()?, port.parse().ok()?))
}

pub(crate) async fn serve(state: Arc<State>, addressee: (VmId, u16), request: Request) -> Response {
    let is_page = is_for_a_person(request.headers());
    match admit(state, addressee, request).await {
        Err(failure) if is_page => {
            let sentence = match failure.code {
                Code::Unauthorized => {
                    "This preview's link is missing, has expired or was revoked. Open a new one.".into()
                }
                Code::PortClosed => failure.message,
                _ => format!("This preview cannot be shown: {failure}."),
            };
            (
                failure.code.status(),
                [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
                sentence,
            )
                .into_response()
        }
        answer => answer.into_response(),
    }
}

/// Whether a browser is opening a page, and will show a failure as it comes.
fn is_for_a_person(headers: &HeaderMap) -> bool {
    header(headers, "accept").is_some_and(|accepted| accepted.contains("text/html"))
}

/// Says why `port` gave no answer, and which ports might.
async fn explain_silence(call: &Call, port: u16) -> Result<String> {
    let ports = listening::ports(call.use_vm().await?, &call.who.ended).await?;
    let names: Vec<_> = ports.iter().map(u16::to_string).collect();
    let nothing = format!("Nothing listens on port {port} in this VM");
    Ok(match &*names {
        _ if ports.contains(&port) => {
            format!("Something listens on port {port}, but it did not answer as a web server.")
        }
        [] => format!("{nothing}, nor on any other. Start the app, and reload this page."),
        [only] => format!("{nothing}. Port {only} is listening."),
        several => format!("{nothing}. These ports are listening: {}.", several.join(", ")),
    })
}

async fn admit(state: Arc<State>, (vm, port): (VmId, u16), request: Request) -> Result<Response> {
    state.admit(None)?;
    state.refresh_settings().await;
    let is_ours = |pair: &&str| pair.split_once('=').is_some_and(|(name, _)| name == NAME);
    let value = |pairs: &[&str]| pairs.first().map(|pair| pair[NAME.len() + 1..].to_owned());
    let uri = request.uri().clone();
    let mut headers = request.headers().clone();
    let (linked, query): (Vec<_>, Vec<_>) = uri.query().unwrap_or_default().split('&').partition(is_ours);
    let jar = headers
        .get_all(COOKIE)
        .iter()
        .map(|line| String::from_utf8_lossy(line.as_bytes()))
        .collect::<Vec<_>>()
        .join(";");
    let (kept, cookies): (Vec<_>, Vec<_>) =
        jar.split(';').map(str::trim).filter(|pair| !pair.is_empty()).partition(is_ours);
    let sent = headers.remove(HEADER).and_then(|value| value.to_str().ok().map(str::to_owned));
    let grant = value(&linked)
        .or(sent)
        .or_else(|| value(&kept).filter(|_| is_from_itself(&headers)))
        .unwrap_or_default();

    let who = match state.grantee(&grant, vm, Purpose::Port(port)).await? {
        None => state.grantee(&grant, vm, Purpose::AllPorts).await?,
        who => who,
    };
    let who = match who {
        Some(who) => who,
        None => gate::vet(&state, request.extensions().get().copied(), None)?,
    };
    let mut request = match routing::route(&state, Some(vm), request).await? {
        Routed::Here(request) => request,
        Routed::Answered(response) => return Ok(response),
    };
    let call = Call::for_preview(state, who, vm).await?;
    if !linked.is_empty() {
        // Browsers read a path that starts with two slashes of either kind as another host.
        let path = uri.path().trim_start_matches(['/', '\\']);
        let query = query.join("&");
        let location = format!("/{path}{}{query}", if query.is_empty() { "" } else { "?" });
        let reach = match (header(&headers, "sec-fetch-dest"), base(&call)?.scheme()) {
            // In the web app's frame it is on another site, so it is kept for that frame's site alone.
            (Some("iframe"), _) => "SameSite=None; Secure; Partitioned",
            (_, "https") => "SameSite=Lax; Secure",
            _ => "SameSite=Lax",
        };
        let cookie = format!("{NAME}={grant}; Path=/; HttpOnly; {reach}");
        let private = [(CACHE_CONTROL, "no-store"), (REFERRER_POLICY, "no-referrer")];
        return Ok((StatusCode::TEMPORARY_REDIRECT, [(LOCATION, location), (SET_COOKIE, cookie)], private)
            .into_response());
    }
    headers.remove(COOKIE);
    headers.extend(
        HeaderValue::try_from(cookies.join("; "))
            .ok()
            .filter(|_| !cookies.is_empty())
            .map(|line| (COOKIE, line)),
    );
    let is_page = is_for_a_person(&headers);
    *request.headers_mut() = headers;
    match forward(&call, port, request).await {
        Err(failure) if is_page && failure.code == Code::PortClosed => {
            Err(Error::new(Code::PortClosed, explain_silence(&call, port).await.unwrap_or(failure.message)))
        }
        answer => answer,
    }
}

/// Previews share a site, so a browser sends one's cookie along with another's requests to it.
fn is_from_itself(headers: &HeaderMap) -> bool {
    match header(headers, "origin") {
        Some(origin) => origin.split_once("://").map(|(_, host)| host) == header(headers, "host"),
        None => {
            header(headers, "sec-fetch-site") != Some("same-site")
                || header(headers, "sec-fetch-mode") == Some("navigate")
        }
    }
}

/// Passes a request on to a port of the call's VM. The answer is the guest's, and not to be trusted.
pub async fn forward(call: &Call, port: u16, request: Request) -> Result<Response> {
    let unreachable = |cause: &dyn std::fmt::Display| {
        Error::new(Code::PortClosed, format!("port {port} of {} does not answer: {cause}", call.vm()))
    };
    for service in call.options.services {
        service.before_preview(call).await?;
    }
    let workspace = call.use_vm().await?;
    let stream =
        port::open(workspace, port, call.who.ended.clone()).await.map_err(|failure| unreachable(&failure))?;
    let mut response = relay(stream, request).await.map_err(|error| unreachable(&error))?;
    let cookies: Vec<_> = response.headers().get_all(SET_COOKIE).iter().filter_map(confined).collect();
    response.headers_mut().remove(SET_COOKIE);
    response.headers_mut().extend(cookies.into_iter().map(|cookie| (SET_COOKIE, cookie)));
    Ok(response)
}

/// A guest's cookie is for its own host alone.
fn confined(cookie: &HeaderValue) -> Option<HeaderValue> {
    let mut parts = cookie.to_str().ok()?.split(';');
    let is_named =
        |part: &str, name| part.split('=').next().is_some_and(|own| own.trim().eq_ignore_ascii_case(name));
    let first = parts.next().filter(|pair| !is_named(pair, NAME))?;
    [first]
        .into_iter()
        .chain(parts.filter(|part| !is_named(part, "domain")))
        .collect::<Vec<_>>()
        .join(";")
        .try_into()
        .ok()
}
