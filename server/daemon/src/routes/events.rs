//! The routes that read a session's log: in pages, over a WebSocket, and as server-sent events.

use std::convert::Infallible;

use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use rewarm_api::{
    ActivityKind, Code, Event, FeedStart, Page, Paging, RawEvent, SessionInfo, SessionState, Watch, routes,
};
use rewarm_sessions::{Follower, Update};

use crate::access::Call;
use crate::http::stream::Peer;
use crate::http::{Api, Paged, Query, header};
use crate::{Error, Result, to_json};

pub(super) fn add(api: &mut Api) {
    api.get(routes::LIST_EVENTS, list);
    api.stream(routes::WATCH, watch);
    api.get_raw(routes::GET_FEED, "text/event-stream", feed);
}

fn position(cursor: Option<&str>) -> Result<u64> {
    cursor
        .unwrap_or("0")
        .parse()
        .map_err(|_| Error::new(Code::BadRequest, "the cursor is not an event's position"))
}

async fn list(call: Call, paging: Paging) -> Result<Page<RawEvent>> {
    let after = position(paging.cursor.as_deref())?;
    let limit = paging.limit()?;
    let events = call.sessions.events(call.session()?, after).await?;
    let items: Vec<_> = events.into_iter().take(limit.into()).map(RawEvent).collect();
    let next = (items.len() == usize::from(limit)).then(|| (after + u64::from(limit)).to_string());
    Ok(Page::new(items, next))
}

/// A follower loses a session that is made private, or whose repository they lose.
async fn next(call: &Call, follower: &mut Follower) -> Result<Update> {
    let update = follower.next().await?;
    if !call.who.is_admin {
        call.require_session(call.session()?, true).await?;
    }
    Ok(update)
}

async fn watch(
    call: Call,
    Watch { caller, after, follow, presence }: Watch,
    peer: Peer,
) -> Result<SessionInfo> {
    let id = call.session()?;
    let follower = call.sessions.follow(id, after);
    if call.sessions.show(id).await?.state == SessionState::Working
        && let Ok(environment) = call.environment_for(caller).await
    {
        call.sessions.go_on(id, environment).await?;
    }
    let tell_presence = async {
        if presence {
            let mut seat = call.access.presence.join(id, call.who.name());
            loop {
                peer.sender.event(Event::Present(seat.changed().await)).await;
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        ended = pass_on(&call, follower, follow, &peer) => ended,
        never = tell_presence => never,
    }
}

async fn pass_on(call: &Call, mut follower: Follower, follow: bool, peer: &Peer) -> Result<SessionInfo> {
    loop {
        match next(call, &mut follower).await? {
            Update::Events(events) => peer.sender.event(Event::Logged(events)).await,
            Update::Activity(kind, activity) => {
                let event = match kind {
                    ActivityKind::Replying => Event::Replying(activity),
                    ActivityKind::Thinking => Event::Thinking(activity),
                    ActivityKind::Printing => Event::Printing(activity),
                };
                peer.sender.event(event).await
            }
            Update::AtRest => {
                let info = call.sessions.show(call.session()?).await?;
                if !follow || info.state == SessionState::Closed {
                    return Ok(info);
                }
            }
        }
    }
}

async fn feed(
    call: Call,
    Query(FeedStart { cursor }): Query<FeedStart>,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    let (id, after) = (call.session()?, position(header(&headers, "last-event-id").or(cursor.as_deref()))?);
    call.sessions.show(id).await?;
    let ended = call.who.ended.clone().cancelled_owned();
    let follower = call.sessions.follow(id, after);
    let batches =
        stream::unfold((call, follower, after), move |(call, mut follower, mut after)| async move {
            let mut batch = Vec::new();
            match next(&call, &mut follower).await.ok()? {
                Update::Events(events) => {
                    for event in events {
                        after += 1;
                        batch.push(sse::Event::default().id(after.to_string()).data(event.get()));
                    }
                }
                Update::Activity(kind, activity) => {
                    batch.push(sse::Event::default().event(kind.name()).data(to_json(&activity)))
                }
                Update::AtRest if call.sessions.show(id).await.ok()?.state == SessionState::Closed => {
                    return None;
                }
                Update::AtRest => {}
            }
            Some((stream::iter(batch), (call, follower, after)))
        });
    Ok(Sse::new(batches.flatten().take_until(ended).map(Ok::<_, Infallible>))
        .keep_alive(KeepAlive::default()))
}
