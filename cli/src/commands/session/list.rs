//! `rewarm session list`.

use anyhow::Result;
use rewarm_api::{Paging, SessionInfo, SessionListing, SessionState, SessionStatus, Subject, routes};

use super::standing;
use crate::arguments::SessionFilters;
use crate::context;
use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative};

pub(super) async fn list(connection: &Connection, printer: Printer, filters: SessionFilters) -> Result<()> {
    let wanted = query_of(connection, filters).await?;
    let query = |Paging { limit, cursor }| SessionListing { limit, cursor, ..wanted.clone() };
    // Pages are read in the order of creation, in which no session moves meanwhile.
    let mut sessions = connection.list_up_to(&routes::LIST_SESSIONS, usize::MAX, query).await?;
    sessions.sort_by_key(SessionInfo::last_active);
    let row = |session: &SessionInfo| {
        let user = session.users.first().map(ToString::to_string).unwrap_or_default();
        let active = relative(session.last_active());
        [session.id.to_string(), standing(session), user, active, printable(&session.title)]
    };
    printer.print(&sessions, |sessions| {
        listing(["ID", "STATE", "USER", "UPDATED", "TITLE"], sessions.iter().map(row))
    })
}

async fn query_of(connection: &Connection, filters: SessionFilters) -> Result<SessionListing> {
    let repository = match &filters.repository {
        None => None,
        Some(text) => Some(match context::subject(connection.is_remote, text, None)? {
            Subject::Image(image) => connection.get(&routes::GET_IMAGE.at(image)).await?.source,
            Subject::Repository { source, .. } => source.to_string(),
        }),
    };
    let is_wanted = |name| filters.state.as_deref() == Some(name);
    let states = [SessionState::Working, SessionState::Idle, SessionState::Closed];
    let state = states.into_iter().find(|state| is_wanted(state.name()));
    let status = SessionStatus::ALL.into_iter().find(|status| state.is_none() && is_wanted(status.name()));
    Ok(SessionListing {
        search: Some(filters.words.join(" ")),
        repository,
        person: filters.person,
        state,
        status,
        children: Some(filters.all),
        ..SessionListing::default()
    })
}
