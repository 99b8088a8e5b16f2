//! The list of sessions, and the words and people that it is searched by.
//!
//! A search looks for each of its words anywhere in a session's words. That needs no word boundaries, which many
//! languages do not write, and works the same on both databases.

use std::collections::BTreeSet;
use std::time::SystemTime;

use rewarm_types::session::{Entry, Event, SessionInfo, SessionState, SessionStatus};
use rewarm_types::{SessionId, User};
use sqlx::AnyConnection;
use unicode_normalization::UnicodeNormalization;

use super::SessionRow;
use crate::sql::{Statement, sql};
use crate::{Listing, Position, Records, Result};

/// Which of a session's times a list is ordered by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionTime {
    /// When it was made.
    #[default]
    Created,
    /// Its [last activity](SessionInfo::last_active).
    Active,
}

/// Which sessions to list. By default that is all of them.
#[derive(Clone, Debug, Default)]
pub struct SessionFilter {
    /// Each word of this must be in one of the session's prompts.
    pub search: String,
    /// The [key](rewarm_types::Source::key) of its repository.
    pub repository: Option<String>,
    /// Someone who owns it or has prompted it.
    pub person: Option<User>,
    /// Its state.
    pub state: Option<SessionState>,
    /// Its status.
    pub status: Option<SessionStatus>,
    /// Leaves out child sessions.
    pub without_children: bool,
    /// The repositories in which the listing's owner sees only their own sessions, and no shared ones.
    pub refused_repositories: BTreeSet<String>,
}

/// A session in a list.
pub struct ListedSession {
    /// The session.
    pub row: SessionRow,
    /// Its place in the list.
    pub position: Position,
    /// Whether the listing's owner sees it only because someone else shares it.
    pub is_anothers: bool,
}

impl Records {
    /// A page of sessions. With an owner, it has their own and the shared ones, each with its children.
    pub async fn sessions(
        &self,
        listing: &Listing,
        filter: &SessionFilter,
        ordered_by: SessionTime,
    ) -> Result<Vec<ListedSession>> {
        let time = match ordered_by {
            SessionTime::Created => "own.started_ms",
            SessionTime::Active => "own.active_ms",
        };
        // A child goes by the owner and the sharing of its oldest ancestor.
        let (mut tables, top) = if listing.owner.is_none() || filter.without_children {
            ("sessions AS own".to_owned(), "own")
        } else {
            ("sessions AS top JOIN sessions AS own ON own.id = top.id OR own.root = top.id".to_owned(), "top")
        };
        if !filter.search.trim().is_empty() {
            tables += " JOIN session_words ON session_words.session = own.id";
        }
        let mut conditions = Conditions::default();
        conditions.limit_to_visible(listing, filter, top);
        conditions.limit_to_matching(filter);
        let select = format!(
            "SELECT own.id, {time}, own.summary, {top}.owner FROM {tables} WHERE {}",
            conditions.texts.join(" AND ")
        );
        let statement = listing.statement(&select, time, "own.id");
        let rows = conditions.arguments.iter().fold(statement, Statement::with).all(self.pool()?).await?;
        let listed =
            |(id, time, summary, owner): (SessionId, SystemTime, String, Option<User>)| ListedSession {
                row: SessionRow::of((id, summary)),
                position: Position::new(time, id),
                is_anothers: listing.owner.is_some() && owner != listing.owner,
            };
        Ok(rows.into_iter().map(listed).collect())
    }
}

/// The parts of a `WHERE` clause, and the arguments that they name after the four of a [`Listing`].
#[derive(Default)]
struct Conditions {
    texts: Vec<String>,
    arguments: Vec<String>,
}

impl Conditions {
    /// Adds an argument, and returns what stands for it.
    fn argument(&mut self, value: impl ToString) -> String {
        self.arguments.push(value.to_string());
        format!("${}", 4 + self.arguments.len())
    }

    fn limit_to_visible(&mut self, listing: &Listing, filter: &SessionFilter, top: &str) {
        if listing.owner.is_none() {
            return self.texts.push(listing.owned().to_owned());
        }
        let mut is_joinable = format!("{top}.is_shared = 1");
        for repository in &filter.refused_repositories {
            is_joinable += &format!(" AND {top}.repository <> {}", self.argument(repository));
        }
        self.texts.push(format!("({top}.owner = $4 OR {is_joinable})"));
    }

    fn limit_to_matching(&mut self, filter: &SessionFilter) {
        if filter.without_children {
            self.texts.push("own.root IS NULL".to_owned());
        }
        if let Some(key) = &filter.repository {
            let spellings = ["", "/", ".git", ".git/"].map(|end| self.argument(format!("{key}{end}")));
            self.texts.push(format!("own.repository IN ({})", spellings.join(", ")));
        }
        if let Some(person) = &filter.person {
            let person = self.argument(person);
            self.texts.push(format!(
                "(own.owner = {person} OR EXISTS (SELECT 1 FROM session_people WHERE session = own.id AND person = {person}))"
            ));
        }
        if let Some(state) = filter.state {
            let state = self.argument(state.name());
            self.texts.push(format!("own.state = {state}"));
        }
        if let Some(status) = filter.status {
            let status = self.argument(status.name());
            self.texts.push(format!("own.status = {status}"));
        }
        for word in folded(&filter.search).split_whitespace().collect::<BTreeSet<_>>() {
            let literal = word.replace('!', "!!").replace('%', "!%").replace('_', "!_");
            let pattern = self.argument(format!("%{literal}%"));
            self.texts.push(format!("session_words.words LIKE {pattern} ESCAPE '!'"));
        }
    }
}

/// `text` without what a search ignores: case, accents, and forms such as full width.
fn folded(text: &str) -> String {
    let is_accent = |character: &char| ('\u{300}'..='\u{36f}').contains(character);
    let plain = text.nfkd().filter(|character| !is_accent(character));
    // Going through upper case makes `ß` equal to `ss`, and both forms of sigma equal.
    plain.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
}

/// Makes a session findable by the prompts among `events`.
pub(super) async fn index_prompts(
    database: &mut AnyConnection,
    session: SessionId,
    events: &[Event],
) -> Result<()> {
    let mut people = Vec::new();
    let mut texts = Vec::new();
    for event in events {
        match &event.entry {
            Entry::Prompt(asked) => {
                texts.push(folded(&asked.text));
                if !people.contains(&&asked.user) {
                    people.push(&asked.user);
                }
            }
            Entry::Edited { text, .. } => texts.push(folded(text)),
            _ => {}
        }
    }
    if texts.is_empty() {
        return Ok(());
    }
    for person in people {
        let text = "INSERT INTO session_people (session, person) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        sql!(text, session, person).run(&mut *database).await?;
    }
    let known = sql!("SELECT words FROM session_words WHERE session = $1", session);
    texts.extend(known.find::<String>(&mut *database).await?);
    let words: BTreeSet<_> = texts.iter().flat_map(|text| text.split_whitespace()).collect();
    let text = "INSERT INTO session_words (session, words) VALUES ($1, $2) ON CONFLICT (session) DO UPDATE SET words = $2";
    sql!(text, session, Vec::from_iter(words).join(" ")).run(database).await.map(drop)
}

/// Indexes the sessions that were stored before there was a search.
pub(crate) async fn index_sessions(database: &mut AnyConnection) -> Result<()> {
    let waiting: Vec<SessionId> =
        sql!("SELECT id FROM sessions WHERE status IS NULL").all(&mut *database).await?;
    for id in waiting {
        let row = sql!("SELECT id, summary FROM sessions WHERE id = $1", id).one(&mut *database).await?;
        let summary = SessionRow::of(row).summary;
        let status = summary.as_ref().map(|info| info.status).unwrap_or_default();
        let active = summary.as_ref().map(SessionInfo::last_active);
        let text = "UPDATE sessions SET status = $2, active_ms = COALESCE($3, updated_ms) WHERE id = $1";
        sql!(text, id, status.name(), active).run(&mut *database).await?;

        let prompts = sql!(r#"SELECT body FROM events WHERE session = $1 AND body LIKE '%"prompt"%'"#, id);
        let bodies: Vec<String> = prompts.all(&mut *database).await?;
        // An event that is damaged must not keep the database from opening.
        let events: Vec<Event> = bodies.iter().filter_map(|body| serde_json::from_str(body).ok()).collect();
        index_prompts(database, id, &events).await?;
    }
    Ok(())
}
