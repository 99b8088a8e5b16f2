//! The routes for sessions, logins, secrets and memories.

use std::sync::Arc;

use axum::extract::{self, DefaultBodyLimit, Path, Query, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use rewarm_session::Update;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Answer, Shared};
use crate::api::{
    Accepted, AtTurn, Caller, Event, MAX_PROMPT_BYTES, MemoryInfo, NewPrompt, NewSession, SecretInfo,
    SessionId, SessionInfo, SessionState, SetSecret, SignIn, Subject, Watch,
};
use crate::state::State;
use crate::{Code, Failure, stream};

pub(super) fn router() -> Router<Arc<State>> {
    Router::new()
        .route("/v1/sessions", get(list).post(create))
        .route("/v1/sessions/{id}", get(show).delete(remove))
        .route("/v1/sessions/{id}/prompts", post(prompt))
        .route("/v1/sessions/{id}/events", get(events))
        .route("/v1/sessions/{id}/watch", get(watch))
        .route("/v1/sessions/{id}/diff", post(diff))
        .route("/v1/sessions/{id}/artifacts/{name}", get(artifact))
        .route("/v1/sessions/{id}/cancel", post(cancel))
        .route("/v1/sessions/{id}/rewind", post(rewind))
        .route("/v1/sessions/{id}/fork", post(fork))
        .route("/v1/sessions/{id}/close", post(close))
        .route("/v1/logins", get(login))
        .route("/v1/logouts", post(logout))
        .route("/v1/secrets", get(secrets).post(set_secret))
        .route("/v1/memories", get(memories))
        .route(
            "/v1/memories/{id}/approve",
            post(async |state: Shared, Path(id): Path<String>| decide(state, id, true).await),
        )
        .route(
            "/v1/memories/{id}/reject",
            post(async |state: Shared, Path(id): Path<String>| decide(state, id, false).await),
        )
        // JSON may take six bytes for one.
        .layer(DefaultBodyLimit::max(7 * MAX_PROMPT_BYTES))
}

fn parse(id: &str) -> Result<SessionId, Failure> {
    id.parse().map_err(|error| Failure::new(Code::UnknownSession, error))
}

async fn list(state: Shared) -> Answer<Vec<SessionInfo>> {
    Ok(Json(state.sessions.list().await?))
}

async fn create(
    state: Shared,
    Json(NewSession { subject, reference, first }): Json<NewSession>,
) -> Answer<Accepted> {
    let environment = state.environment(first.caller).await?;
    Ok(Json(state.sessions.create(subject, reference, first.prompt, environment).await?))
}

async fn show(state: Shared, Path(id): Path<String>) -> Answer<SessionInfo> {
    Ok(Json(state.sessions.show(parse(&id)?).await?))
}

async fn remove(state: Shared, Path(id): Path<String>) -> Answer<SessionInfo> {
    Ok(Json(state.sessions.remove(parse(&id)?).await?))
}

async fn prompt(state: Shared, Path(id): Path<String>, Json(request): Json<NewPrompt>) -> Answer<Accepted> {
    Ok(Json(
        state.sessions.prompt(parse(&id)?, request.prompt, state.environment(request.caller).await?).await?,
    ))
}

#[derive(Deserialize)]
struct Cursor {
    #[serde(default)]
    after: u64,
}

async fn events(
    state: Shared,
    Path(id): Path<String>,
    Query(Cursor { after }): Query<Cursor>,
) -> Answer<Vec<Box<RawValue>>> {
    Ok(Json(state.sessions.events(parse(&id)?, after).await?))
}

async fn watch(extract::State(state): Shared, Path(id): Path<String>, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, Watch { caller, after, follow }, peer| async move {
        let id = parse(&id)?;
        let mut follower = state.sessions.follow(id, after);
        if state.sessions.show(id).await?.state == SessionState::Working
            && let Ok(environment) = state.environment(caller).await
        {
            state.sessions.go_on(id, environment).await?;
        }
        loop {
            match follower.next().await? {
                Update::Events(events) => peer.sender.event(Event::Logged(events)).await,
                Update::Activity(activity) => peer.sender.event(Event::Replying(activity)).await,
                Update::AtRest => {
                    let info = state.sessions.show(id).await?;
                    if !follow || info.state == SessionState::Closed {
                        return Ok(info);
                    }
                }
            }
        }
    })
}

async fn diff(state: Shared, Path(id): Path<String>, Json(caller): Json<Caller>) -> Result<Vec<u8>, Failure> {
    Ok(state.sessions.diff(parse(&id)?, state.environment(caller).await?).await?)
}

async fn artifact(state: Shared, Path((id, name)): Path<(String, String)>) -> Result<Vec<u8>, Failure> {
    Ok(state.sessions.artifact(parse(&id)?, &name).await?)
}

async fn cancel(state: Shared, Path(id): Path<String>) -> Answer<SessionInfo> {
    Ok(Json(state.sessions.cancel(parse(&id)?).await?))
}

async fn rewind(
    state: Shared,
    Path(id): Path<String>,
    Json(AtTurn { caller, turn }): Json<AtTurn>,
) -> Answer<SessionInfo> {
    Ok(Json(state.sessions.rewind(parse(&id)?, turn, state.environment(caller).await?).await?))
}

async fn fork(
    state: Shared,
    Path(id): Path<String>,
    Json(AtTurn { caller, turn }): Json<AtTurn>,
) -> Answer<SessionInfo> {
    Ok(Json(state.sessions.fork(parse(&id)?, turn, state.environment(caller).await?).await?))
}

async fn close(state: Shared, Path(id): Path<String>) -> Answer<SessionInfo> {
    Ok(Json(state.sessions.close(parse(&id)?).await?))
}

async fn login(extract::State(state): Shared, upgrade: WebSocketUpgrade) -> Response {
    stream::serve(state, upgrade, |state, SignIn { context, login }, peer| async move {
        let options = state.config(context.config.as_deref())?.for_sessions();
        Ok(state.sessions.login(login, &options, &peer.report).await?)
    })
}

async fn logout(state: Shared, Json(SignIn { context, login }): Json<SignIn>) -> Answer<()> {
    let options = state.config(context.config.as_deref())?.for_sessions();
    Ok(Json(state.sessions.logout(&login.user, &login.forge, &options).await?))
}

async fn secrets(state: Shared) -> Answer<Vec<SecretInfo>> {
    Ok(Json(state.sessions.secrets().await?))
}

async fn set_secret(
    state: Shared,
    Json(SetSecret { subject, name, value }): Json<SetSecret>,
) -> Answer<Option<SecretInfo>> {
    let source = match subject {
        Subject::Image(image) => state.runtime.images().get(&image.name)?.source,
        Subject::Repository { source, .. } => source,
    };
    Ok(Json(match value {
        Some(value) => Some(state.sessions.set_secret(&source, &name, &value).await?),
        None => state.sessions.remove_secret(&source, &name).await.map(|()| None)?,
    }))
}

async fn memories(state: Shared) -> Answer<Vec<MemoryInfo>> {
    Ok(Json(state.sessions.memories().await?))
}

async fn decide(state: Shared, id: String, approves: bool) -> Answer<MemoryInfo> {
    let id = id.parse().map_err(|error| Failure::new(Code::NotFound, error))?;
    Ok(Json(state.sessions.decide(id, approves).await?))
}
