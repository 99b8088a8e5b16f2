//! The routes for sessions.

use std::sync::Arc;

use axum::http::header::{CONTENT_TYPE, HeaderName};
use rewarm_api::{
    Accepted, AtTurn, BYTES, BuildRequest, Code, EditPrompt, NewPrompt, NewSession, Nothing, Outline, Prompt,
    RetryTurn, SessionAccess, SessionId, SessionInfo, Sharing, Subject, TreeSession, Withdraw, routes,
};
use rewarm_project::Upload;
use rewarm_records::{Owned, OwnedKind};
use rewarm_sessions::{Edit, Point, Right, Withdrawal};

use super::{session_list, trees};
use crate::access::Call;
use crate::access::rules::Use;
use crate::http::stream::Peer;
use crate::http::{Api, Body};
use crate::{Error, Result};

type Raw = ([(HeaderName, &'static str); 1], Vec<u8>);

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_SESSIONS, session_list::list);
    api.post(routes::CREATE_SESSION, create);
    api.stream(routes::CREATE_TREE_SESSION, create_on_tree);
    api.get(routes::GET_SESSION, show);
    api.delete(routes::REMOVE_SESSION, remove);
    api.post(routes::PROMPT, prompt);
    api.post(routes::SHARE_SESSION, share);
    api.get(routes::GET_SHARING, sharing);
    api.post(routes::CANCEL_TURN, cancel);
    api.post(routes::WITHDRAW_PROMPT, withdraw);
    api.post(routes::EDIT_PROMPT, edit);
    api.post(routes::RETRY_TURN, retry);
    api.post(routes::REWIND_SESSION, rewind);
    api.post(routes::FORK_SESSION, fork);
    api.post(routes::CLOSE_SESSION, close);
    api.post_raw(routes::DIFF_SESSION, diff);
    api.get_raw(routes::GET_ARTIFACT, BYTES, artifact);
}

/// A token that names a user speaks for nobody else, and a member's budget can only lower the operator's.
fn spoken_by(call: &Call, prompt: Prompt) -> Result<Prompt> {
    let mut prompt = Prompt { user: call.who.user.clone().unwrap_or(prompt.user), ..prompt };
    if let Some(most) = budget_limit(call)? {
        prompt.budget = prompt.budget.within(most);
    }
    Ok(prompt)
}

/// The most that a turn of the caller's may spend. Admins have no such limit.
fn budget_limit(call: &Call) -> Result<Option<rewarm_api::Budget>> {
    Ok(if call.may(Use::LargerBudget)? { None } else { Some(call.config()?.sessions.budget) })
}

async fn create(call: Call, request: NewSession) -> Result<Accepted> {
    create_from(call, request, None).await
}

async fn create_on_tree(
    call: Call,
    TreeSession { session, tree }: TreeSession,
    mut peer: Peer,
) -> Result<Accepted> {
    let Outline { subject: Subject::Image(image), reference: None, .. } = &session.outline else {
        return Err(trees::needs_image());
    };
    // Nothing is received from a caller who could not start the session.
    call.require_image(&image.name, Right::Write).await?;
    let counted = call.reserve(OwnedKind::Session, 1).await?;
    let upload = trees::receive(&call, tree, &mut peer).await?;
    drop(counted);
    create_from(call, session, Some(upload)).await
}

async fn create_from(mut call: Call, request: NewSession, upload: Option<Arc<Upload>>) -> Result<Accepted> {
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
    let environment = call.environment_for(first.caller).await?;
    let prompt = spoken_by(&call, first.prompt)?;
    // An admin who starts one in someone's name starts it for them.
    call.who.user = Some(prompt.user.clone());
    let create =
        async move |call: Call| Ok(call.sessions.create_from(outline, upload, prompt, environment).await?);
    let accepted = call
        .create(OwnedKind::Session, 1, create, |made: &Accepted| vec![Owned::Session(made.session.id)])
        .await?;
    if shared {
        call.records.set_shared(accepted.session.id, true).await?;
    }
    Ok(accepted)
}

async fn show(call: Call, _: Nothing) -> Result<SessionInfo> {
    Ok(call.sessions.show(call.session()?).await?)
}

/// Fails unless the caller owns the session. Those who have only joined it may prompt, cancel and fork it.
async fn owned(call: &Call) -> Result<SessionId> {
    if call.is_owner(&call.ownership(call.session()?).await?) {
        return call.session();
    }
    Err(Error::new(Code::Forbidden, "only the session's owner or an admin can do this"))
}

async fn remove(call: Call, _: Nothing) -> Result<SessionInfo> {
    Ok(call.sessions.remove(owned(&call).await?).await?)
}

async fn prompt(call: Call, NewPrompt { caller, prompt }: NewPrompt) -> Result<Accepted> {
    let id = call.session()?;
    let environment = call.environment_for(caller).await?;
    let _counted = call.reserve_to_reopen(id).await?;
    Ok(call.sessions.prompt(id, spoken_by(&call, prompt)?, environment).await?)
}

async fn retry(call: Call, RetryTurn { caller, user, model }: RetryTurn) -> Result<Accepted> {
    let id = call.session()?;
    let environment = call.environment_for(caller).await?;
    let _counted = call.reserve_to_reopen(id).await?;
    let user = call.who.user.clone().unwrap_or(user);
    let retry = rewarm_sessions::Retry { user, model, most: budget_limit(&call)? };
    Ok(call.sessions.retry(id, retry, environment).await?)
}

async fn edit(
    call: Call,
    EditPrompt { caller, prompt, user, text, steer }: EditPrompt,
) -> Result<SessionInfo> {
    let user = call.who.user.clone().unwrap_or(user);
    let environment = call.environment_for(caller).await?;
    Ok(call.sessions.edit(call.session()?, Edit { prompt, user, text, steer }, environment).await?)
}

async fn sharing(call: Call, _: Nothing) -> Result<SessionAccess> {
    let ownership = call.ownership(call.session()?).await?;
    let may_manage = call.is_owner(&ownership);
    Ok(SessionAccess { shared: ownership.is_shared, owner: ownership.owner, may_manage })
}

async fn share(call: Call, sharing: Sharing) -> Result<Sharing> {
    let ownership = call.ownership(owned(&call).await?).await?;
    if ownership.is_shared && !sharing.shared {
        // Its later turns are not for everyone who can read its threads.
        call.records.remove_threads(ownership.root).await?;
    }
    call.records.set_shared(ownership.root, sharing.shared).await?;
    Ok(sharing)
}

async fn diff(call: Call, body: Body) -> Result<Raw> {
    Ok((
        [(CONTENT_TYPE, BYTES)],
        call.sessions.diff(call.session()?, call.environment_for(body.json()?).await?).await?,
    ))
}

async fn artifact(call: Call) -> Result<Raw> {
    Ok(([(CONTENT_TYPE, BYTES)], call.sessions.artifact(call.session()?, call.path_part("name")).await?))
}

async fn cancel(call: Call, _: Nothing) -> Result<SessionInfo> {
    Ok(call.sessions.cancel(call.session()?).await?)
}

async fn withdraw(call: Call, Withdraw { prompt, user }: Withdraw) -> Result<SessionInfo> {
    let id = call.session()?;
    let user = call.who.user.clone().unwrap_or(user);
    let is_owner = call.is_owner(&call.ownership(id).await?);
    Ok(call.sessions.withdraw(id, Withdrawal { prompt, user, is_owner }).await?)
}

async fn rewind(call: Call, at: AtTurn) -> Result<SessionInfo> {
    let id = owned(&call).await?;
    let point = point_of(&at)?.unwrap_or(Point::PreviousTurn);
    let _counted = call.reserve_to_reopen(id).await?;
    Ok(call.sessions.rewind(id, point, call.environment_for(at.caller).await?).await?)
}

fn point_of(at: &AtTurn) -> Result<Option<Point>> {
    match (at.turn, at.saved) {
        (Some(_), Some(_)) => Err(Error::malformed("give either `turn` or `saved`")),
        (turn, saved) => Ok(turn.map(Point::Turn).or(saved.map(Point::Saved))),
    }
}

async fn fork(call: Call, at: AtTurn) -> Result<SessionInfo> {
    let id = call.session()?;
    let point = point_of(&at)?;
    let environment = call.environment_for(at.caller).await?;
    let fork = async move |call: Call| Ok(call.sessions.fork(id, point, environment).await?);
    call.create(OwnedKind::Session, 1, fork, |fork: &SessionInfo| vec![Owned::Session(fork.id)]).await
}

async fn close(call: Call, _: Nothing) -> Result<SessionInfo> {
    Ok(call.sessions.close(owned(&call).await?).await?)
}
