//! The route that lists, searches and filters sessions.

use std::collections::HashMap;

use rewarm_api::{
    Code, MAX_SEARCH_WORDS, Page, Paging, SessionId, SessionInfo, SessionListing, SessionOrder, Source,
};
use rewarm_records::{Order, SessionFilter, SessionTime};
use rewarm_sessions::{Listed, Right};

use crate::access::Call;
use crate::http::Paged;
use crate::{Error, Result};

const MAX_SEARCH_CHARS: usize = 1000;

pub(super) async fn list(call: Call, query: SessionListing) -> Result<Page<SessionInfo>> {
    let mut filter = filter_of(&query)?;
    let (time, order) = match query.order.unwrap_or_default() {
        SessionOrder::Activity => (SessionTime::Active, Order::NewestFirst),
        SessionOrder::Created if query.newest => (SessionTime::Created, Order::NewestFirst),
        SessionOrder::Created => (SessionTime::Created, Order::OldestFirst),
    };
    let paging = Paging { limit: query.limit, cursor: query.cursor };
    let mut listing = paging.listing(call.who.member(), order)?;
    let limit = usize::from(paging.limit()?);
    let mut visible = Vec::new();
    // Rights to repositories are not in the database, so filling a member's page can take several reads. Each leaves
    // out the repositories that were refused before it.
    let mut rights: HashMap<String, bool> = HashMap::new();
    loop {
        let rows = call.sessions.list(&listing, &filter, time).await?;
        let is_last_read = rows.len() <= limit;
        for Listed { position, session, is_anothers } in rows {
            listing.after = Some(position.clone());
            let Some(session) = session else { continue };
            if is_anothers && !rights.contains_key(&session.repository) {
                let Some(may_join) = may_join(&call, session.id).await else { continue };
                rights.insert(session.repository.clone(), may_join);
            }
            if !is_anothers || rights[&session.repository] {
                visible.push((position, session));
            } else {
                filter.refused_repositories.insert(session.repository);
            }
        }
        if is_last_read || visible.len() > limit {
            return paging.page_of(visible);
        }
    }
}

fn filter_of(query: &SessionListing) -> Result<SessionFilter> {
    let search = query.search.clone().unwrap_or_default();
    if search.split_whitespace().count() > MAX_SEARCH_WORDS || search.chars().count() > MAX_SEARCH_CHARS {
        let message =
            format!("a search can have up to {MAX_SEARCH_WORDS} words and {MAX_SEARCH_CHARS} characters");
        return Err(Error::new(Code::BadRequest, message));
    }
    let source_of = |text: &String| match text.starts_with('/') {
        true => Source::Path(text.into()),
        false => Source::Url(text.clone()),
    };
    Ok(SessionFilter {
        search,
        repository: query.repository.as_ref().map(|text| source_of(text).key()),
        person: query.person.clone(),
        state: query.state,
        status: query.status,
        without_children: query.children == Some(false),
        ..SessionFilter::default()
    })
}

/// Whether the caller may use the repository of a shared session. `None` if the session cannot be read.
async fn may_join(call: &Call, id: SessionId) -> Option<bool> {
    let source = call.sessions.source(id).await.ok()?;
    Some(call.has_right(&source, Right::Write).await)
}
