//! Browsers that are signed in. Each has a cookie that stands for a token, and ends with it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::{HeaderMap, Method};
use axum::response::IntoResponse;
use axum::{Json, extract};
use rewarm_api::{Code, TokenId};
use rewarm_daemon::access::Principal;
use rewarm_daemon::access::secret::{self, digest};
use rewarm_daemon::http::Body;
use rewarm_daemon::{Error, Result, State};
use serde::Deserialize;

use crate::jar::{Jar, SetCookie};

const COOKIE: &str = "session";
const LIFE: Duration = Duration::from_hours(14 * 24);

/// Who a request's cookie stands for, if the web app itself sent it.
pub(crate) async fn sender(state: &State, method: &Method, headers: &HeaderMap) -> Result<Option<Principal>> {
    if !headers.contains_key("cookie") {
        return Ok(None);
    }
    let jar = Jar::new(state, headers);
    if jar.is_own_request(method) { signed_in(state, &jar).await } else { Ok(None) }
}

pub(crate) async fn signed_in(state: &State, jar: &Jar<'_>) -> Result<Option<Principal>> {
    let Some(secret) = jar.get(COOKIE) else { return Ok(None) };
    let token = state.records.token_of_browser(&digest(&secret), SystemTime::now()).await?;
    Ok(token.map(|token| state.principal(token)))
}

pub(crate) async fn admit(
    state: &State,
    jar: &Jar<'_>,
    token: TokenId,
    owns_token: bool,
) -> Result<SetCookie> {
    let secret = secret::random();
    state.records.add_browser(&digest(&secret), token, owns_token, SystemTime::now() + LIFE).await?;
    Ok(jar.set(COOKIE, &secret, LIFE))
}

pub(crate) fn own_post<'a>(state: &State, headers: &'a HeaderMap) -> Result<Jar<'a>> {
    let jar = Some(Jar::new(state, headers)).filter(|jar| jar.is_own_request(&Method::POST));
    jar.ok_or_else(|| {
        Error::new(Code::Forbidden, "this is not the web app's origin; behind a proxy, set `url` under [api]")
    })
}

pub(crate) async fn sign_in(
    extract::State(state): extract::State<Arc<State>>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse> {
    #[derive(Deserialize)]
    struct Given {
        token: String,
    }
    let jar = own_post(&state, &headers)?;
    let who = state.bearer_of(body.json::<Given>()?.token.trim()).await?;
    let token = who
        .and_then(|who| who.token)
        .ok_or_else(|| Error::new(Code::Unauthorized, "That token is not valid."))?;
    Ok(([admit(&state, &jar, token, false).await?], Json(())))
}

pub(crate) async fn sign_out(
    extract::State(state): extract::State<Arc<State>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let jar = own_post(&state, &headers)?;
    let own = digest(&jar.get(COOKIE).unwrap_or_default());
    remove(&state, Some(&own), SystemTime::now()).await?;
    Ok(([jar.remove(COOKIE)], Json(())))
}

/// Signs out the browser whose cookie has `digest`, and all whose time is over by `now`.
pub(crate) async fn remove(state: &State, digest: Option<&str>, now: SystemTime) -> Result<()> {
    for token in state.records.remove_browsers(digest, now).await? {
        state.revoke_token(token).await?;
    }
    Ok(())
}
