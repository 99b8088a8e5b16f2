//! The routes for sessions.

use axum::http::Method;
use axum::http::header::{CONTENT_TYPE, HeaderName};
use rewarm_sessions::{Listed, Order, Point, Position, Right};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::access::rules::Use;
use crate::access::{Call, Kind};
use crate::api::{
    Accepted, AtTurn, BuildRequest, NewPrompt, NewSession, Page, Prompt, SessionInfo, Sharing, Subject,
};
use crate::api::{Caller, SessionId};
use crate::http::{Api, BYTES, Body, Nothing, Paging, member};
use crate::{Code, Failure, threads};

type Raw = ([(HeaderName, &'static str); 1], Vec<u8>);

pub(super) fn add(api: &mut Api) {
    api.get(member("/v1/sessions", "listSessions", "List sessions"), list);
    api.post(member("/v1/sessions", "createSession", "Start a coding session").creating(), create);
    api.get(member("/v1/sessions/{session}", "getSession", "Show a session"), show);
    api.delete(
        member("/v1/sessions/{session}", "removeSession", "Delete a session, its VM and its snapshots"),
        remove,
    );
    api.post(
        member("/v1/sessions/{session}/prompts", "prompt", "Add a prompt to the queue").creating(),
        prompt,
    );
    api.post(
        member("/v1/sessions/{session}/sharing", "shareSession", "Share a session, or make it private"),
        share,
    );
    api.get(member("/v1/sessions/{session}/sharing", "getSharing", "Whether a session is shared"), sharing);
    api.post(member("/v1/sessions/{session}/cancel", "cancelTurn", "End the turn that is under way"), cancel);
    api.post(
        member("/v1/sessions/{session}/rewind", "rewindSession", "Go back to the end of a turn"),
        rewind,
    );
    api.post(member("/v1/sessions/{session}/fork", "forkSession", "Copy a session").creating(), fork);
    api.post(
        member("/v1/sessions/{session}/close", "closeSession", "End a session and give up its VM"),
        close,
    );
    let (route, body) = (
        member("/v1/sessions/{session}/diff", "diffSession", "All that it has changed"),
        api.body::<Caller>(),
    );
    api.other::<Nothing, _>((Method::POST, route), (body, Api::raw_result(BYTES)), diff);
    let route = member("/v1/sessions/{session}/artifacts/{name}", "getArtifact", "A picture or a video");
    api.other::<Nothing, _>((Method::GET, route), (Value::Null, Api::raw_result(BYTES)), artifact);
}

#[derive(Deserialize, JsonSchema)]
struct Listing {
    /// The most items to return; by default 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<u16>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// Puts the newest first, and not the oldest.
    #[serde(default)]
    newest: bool,
}

async fn list(call: Call, Listing { limit, cursor, newest }: Listing) -> Result<Page<SessionInfo>, Failure> {
    let limit = Paging { limit, cursor: None }.limit()?;
    let mut listing = rewarm_sessions::Listing {
        member: call.who.member(),
        order: if newest { Order::NewestFirst } else { Order::OldestFirst },
        after: cursor.as_deref().map(parse_cursor).transpose()?,
        // One more shows whether there is a next page.
        limit: limit + 1,
    };
    let mut page = Page::new(Vec::new(), None);
    let mut next = None;
    // Rights to repositories are not in the database, so filling a member's page can take several reads.
    loop {
        let rows = call.sessions.list(listing).await?;
        let is_last_read = rows.len() < usize::from(listing.limit);
        for Listed { position, session, is_anothers } in rows {
            listing.after = Some(position);
            let Some(session) = session else { continue };
            if is_anothers && !may_join(&call, session.id).await {
                continue;
            } else if page.items.len() == usize::from(limit) {
                page.next = next;
                return Ok(page);
            }
            page.items.push(session);
            next = Some(format!("{}_{}", position.started_ms, position.id));
        }
        if is_last_read {
            return Ok(page);
        }
    }
}

fn parse_cursor(cursor: &str) -> Result<Position, Failure> {
    let position = cursor
        .split_once('_')
        .and_then(|(time, id)| Some(Position { started_ms: time.parse().ok()?, id: id.parse().ok()? }));
    position.ok_or_else(|| Failure::malformed("`cursor` is not the `next` of a page of sessions"))
}

/// Whether the caller may use the repository of a shared session.
async fn may_join(call: &Call, id: SessionId) -> bool {
    match call.sessions.source(id).await {
        Ok(source) => call.has_right(&source, Right::Write).await,
        Err(_) => false,
    }
}

/// A token that names a user speaks for nobody else, and a member's budget can only lower the operator's.
fn spoken_by(call: &Call, prompt: Prompt) -> Result<Prompt, Failure> {
    let mut prompt = Prompt { user: call.who.user.clone().unwrap_or(prompt.user), ..prompt };
    if !call.may(Use::LargerBudget)? {
        prompt.budget = prompt.budget.within(call.config(None)?.sessions.budget);
    }
    Ok(prompt)
}

async fn create(mut call: Call, request: NewSession) -> Result<Accepted, Failure> {
    let NewSession { mut outline, shared, first } = request;
    match &mut outline.subject {
        Subject::Image(image) => {
            call.require_image(&image.name, Right::Write).await?;
            if let Some(reference) = &outline.reference {
                call.require_reference(&image.name, reference, call.context(first.caller.context.clone())?)
                    .await?;
            }
        }
        Subject::Repository { source, recipe } => {
            let mut request = BuildRequest {
                source: source.clone(),
                name: None,
                reference: outline.reference.clone(),
                recipe: recipe.clone(),
            };
            call.require_repository(&mut request, Right::Write).await?;
            *source = request.source;
        }
    }
    let (environment, prompt) = (call.environment_for(first.caller).await?, spoken_by(&call, first.prompt)?);
    // An admin who starts one in someone's name starts it for them.
    call.who.user = Some(prompt.user.clone());
    let create = async move |call: Call| Ok(call.sessions.create(outline, prompt, environment).await?);
    let accepted =
        call.create((Kind::Session, 1), create, |made: &Accepted| vec![made.session.id.to_string()]).await?;
    if shared {
        call.set_shared(&accepted.session.id.to_string(), true).await?;
    }
    Ok(accepted)
}

async fn show(call: Call, _: Nothing) -> Result<SessionInfo, Failure> {
    Ok(call.sessions.show(call.session()?).await?)
}

/// Those who have joined a session may prompt, cancel and fork it. The rest is for its owner.
async fn owned(call: &Call) -> Result<SessionId, Failure> {
    if call.owns(&call.root_of(call.session()?).await?).await? {
        return call.session();
    }
    Err(Failure::new(Code::Forbidden, "only the session's owner or an admin can do this"))
}

async fn remove(call: Call, _: Nothing) -> Result<SessionInfo, Failure> {
    let removed = call.sessions.remove(owned(&call).await?).await?;
    call.forget(&removed.id.to_string()).await;
    Ok(removed)
}

async fn prompt(call: Call, NewPrompt { caller, prompt }: NewPrompt) -> Result<Accepted, Failure> {
    let (id, environment) = (call.session()?, call.environment_for(caller).await?);
    let _counted = call.reserve_to_reopen(id).await?;
    Ok(call.sessions.prompt(id, spoken_by(&call, prompt)?, environment).await?)
}

async fn sharing(call: Call, _: Nothing) -> Result<Sharing, Failure> {
    Ok(Sharing { shared: call.is_shared(&call.root_of(call.session()?).await?).await? })
}

async fn share(call: Call, sharing: Sharing) -> Result<Sharing, Failure> {
    let root = call.root_of(owned(&call).await?).await?;
    if !sharing.shared && call.is_shared(&root).await? {
        threads::stop_telling(&call, &root).await?;
    }
    call.set_shared(&root, sharing.shared).await.map(|()| sharing)
}

async fn diff(call: Call, body: Body) -> Result<Raw, Failure> {
    Ok((
        [(CONTENT_TYPE, BYTES)],
        call.sessions.diff(call.session()?, call.environment_for(body.json()?).await?).await?,
    ))
}

async fn artifact(call: Call) -> Result<Raw, Failure> {
    Ok(([(CONTENT_TYPE, BYTES)], call.sessions.artifact(call.session()?, call.part("name")).await?))
}

async fn cancel(call: Call, _: Nothing) -> Result<SessionInfo, Failure> {
    Ok(call.sessions.cancel(call.session()?).await?)
}

async fn rewind(call: Call, at: AtTurn) -> Result<SessionInfo, Failure> {
    let (id, point) = (owned(&call).await?, point_of(&at)?.unwrap_or(Point::PreviousTurn));
    let _counted = call.reserve_to_reopen(id).await?;
    Ok(call.sessions.rewind(id, point, call.environment_for(at.caller).await?).await?)
}

fn point_of(at: &AtTurn) -> Result<Option<Point>, Failure> {
    match (at.turn, at.saved) {
        (Some(_), Some(_)) => Err(Failure::malformed("give either `turn` or `saved`")),
        (turn, saved) => Ok(turn.map(Point::Turn).or(saved.map(Point::Saved))),
    }
}

async fn fork(call: Call, at: AtTurn) -> Result<SessionInfo, Failure> {
    let (id, point) = (call.session()?, point_of(&at)?);
    let environment = call.environment_for(at.caller).await?;
    let fork = async move |call: Call| Ok(call.sessions.fork(id, point, environment).await?);
    call.create((Kind::Session, 1), fork, |fork: &SessionInfo| vec![fork.id.to_string()]).await
}

async fn close(call: Call, _: Nothing) -> Result<SessionInfo, Failure> {
    Ok(call.sessions.close(owned(&call).await?).await?)
}
