//! Browsers that are signed in. Each has a cookie that stands for a token, and ends with it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract;
use axum::http::{HeaderMap, Method};
use axum::response::IntoResponse;
use rewarm_leases::unix_ms;
use serde::Deserialize;

use super::jar::{Jar, SetCookie};
use crate::access::Principal;
use crate::access::secret::{self, digest};
use crate::api::TokenId;
use crate::http::Body;
use crate::state::State;
use crate::{Code, Failure};

const COOKIE: &str = "session";
const LIFE: Duration = Duration::from_hours(14 * 24);

/// Who a request's cookie stands for, if the web app itself sent it.
pub(crate) async fn sender(
    state: &State,
    method: &Method,
    headers: &HeaderMap,
) -> Result<Option<Principal>, Failure> {
    if !headers.contains_key("cookie") {
        return Ok(None);
    }
    let jar = Jar::new(state, headers);
    if jar.is_own_request(method) { signed_in(state, &jar).await } else { Ok(None) }
}

pub(super) async fn signed_in(state: &State, jar: &Jar<'_>) -> Result<Option<Principal>, Failure> {
    let Some(secret) = jar.get(COOKIE) else { return Ok(None) };
    let query = sqlx::query_scalar("SELECT token FROM browsers WHERE digest = $1 AND end_ms > $2");
    let token: Option<String> = query
        .bind(digest(&secret))
        .bind(unix_ms(SystemTime::now()))
        .fetch_optional(state.pool().await?)
        .await?;
    match token.and_then(|id| id.parse().ok()) {
        Some(id) => state.holder_of(id).await,
        None => Ok(None),
    }
}

pub(super) async fn admit(
    state: &State,
    jar: &Jar<'_>,
    token: TokenId,
    owns_token: bool,
) -> Result<SetCookie, Failure> {
    let secret = secret::random();
    sqlx::query("INSERT INTO browsers (digest, token, owns_token, end_ms) VALUES ($1, $2, $3, $4)")
        .bind(digest(&secret))
        .bind(token.to_string())
        .bind(i64::from(owns_token))
        .bind(unix_ms(SystemTime::now() + LIFE))
        .execute(state.pool().await?)
        .await?;
    Ok(jar.set(COOKIE, &secret, LIFE))
}

fn own_post<'a>(state: &State, headers: &'a HeaderMap) -> Result<Jar<'a>, Failure> {
    let jar = Some(Jar::new(state, headers)).filter(|jar| jar.is_own_request(&Method::POST));
    jar.ok_or_else(|| {
        Failure::new(
            Code::Forbidden,
            "this is not the web app's origin; behind a proxy, set `url` under [api]",
        )
    })
}

pub(super) async fn sign_in(
    extract::State(state): extract::State<Arc<State>>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Failure> {
    #[derive(Deserialize)]
    struct Given {
        token: String,
    }
    let jar = own_post(&state, &headers)?;
    let who = state.bearer_of(body.json::<Given>()?.token.trim()).await?;
    let token = who
        .and_then(|who| who.token)
        .ok_or_else(|| Failure::new(Code::Unauthorized, "That token is not valid."))?;
    Ok(([admit(&state, &jar, token, false).await?], Json(())))
}

pub(super) async fn sign_out(
    extract::State(state): extract::State<Arc<State>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Failure> {
    let jar = own_post(&state, &headers)?;
    let query = sqlx::query("UPDATE browsers SET end_ms = 0 WHERE digest = $1");
    query.bind(digest(&jar.get(COOKIE).unwrap_or_default())).execute(state.pool().await?).await?;
    forget_ended(&state).await?;
    Ok(([jar.remove(COOKIE)], Json(())))
}

pub(crate) async fn forget_ended(state: &State) -> Result<(), Failure> {
    let query = sqlx::query_as("DELETE FROM browsers WHERE end_ms <= $1 RETURNING token, owns_token");
    let ended: Vec<(String, i64)> =
        query.bind(unix_ms(SystemTime::now())).fetch_all(state.pool().await?).await?;
    for (token, _) in ended.iter().filter(|(_, owns_token)| *owns_token != 0) {
        state.revoke_token(token).await?;
    }
    Ok(())
}
