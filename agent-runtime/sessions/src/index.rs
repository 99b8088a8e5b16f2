//! Finding and listing sessions in SQL, by columns that repeat parts of each session's summary.

use std::time::SystemTime;

use rewarm_leases::unix_ms;
use rewarm_machine::VmId;
use sqlx::any::AnyArguments;
use sqlx::query::{Query, QueryAs};
use sqlx::{Any, AssertSqlSafe};

use crate::{Error, Result, SessionId, SessionInfo, Sessions, User};

/// How many rows of an earlier release are indexed in one transaction.
const BATCH_ROWS: i64 = 1000;

/// Which end a list starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The session that was created first.
    OldestFirst,
    /// The session that was created last.
    NewestFirst,
}

/// A session's place in a list.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// When it was created, in milliseconds since 1970.
    pub started_ms: i64,
    /// Breaks ties.
    pub id: SessionId,
}

/// Which sessions to list.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'a> {
    /// Only this user's own sessions and the shared ones, each with its children.
    pub member: Option<&'a User>,
    /// Which end to start from.
    pub order: Order,
    /// The last session of the page before.
    pub after: Option<Position>,
    /// The most sessions to return.
    pub limit: u16,
}

/// One row of a list.
pub struct Listed {
    /// Where the next page would start.
    pub position: Position,
    /// `None` if neither its summary nor its log can be read.
    pub session: Option<SessionInfo>,
    /// Whether the listing's member sees it only because its owner shares it.
    pub is_anothers: bool,
}

/// Fills in a session's columns, unless its row no longer has `summary`.
pub(crate) fn update_columns(
    info: &SessionInfo,
    first_event: SystemTime,
    summary: &str,
) -> Query<'static, Any, AnyArguments> {
    let has_open_pull = info.pull_request.is_some() && info.pull_request_end.is_none();
    sqlx::query(
        "UPDATE sessions SET started_ms = $3, first_event_ms = $4, repository = $5, vm = $6, pushed_commit = $7,
             has_open_pull = $8, indexed_ms = updated_ms WHERE id = $1 AND summary = $2",
    )
    .bind(info.id.to_string())
    .bind(summary.to_owned())
    .bind(unix_ms(info.created))
    .bind(unix_ms(first_event))
    // PostgreSQL's text cannot hold a NUL.
    .bind(info.repository.replace('\0', " "))
    .bind(info.vm.map(String::from))
    .bind(info.commit.clone())
    .bind(i64::from(has_open_pull))
}

impl Sessions {
    /// One page of sessions, by the time of their creation.
    pub async fn list(&self, listing: Listing<'_>) -> Result<Vec<Listed>> {
        self.index_earlier_rows().await?;
        let (beyond, direction, start_ms) = match listing.order {
            Order::OldestFirst => (">", "ASC", i64::MIN),
            Order::NewestFirst => ("<", "DESC", i64::MAX),
        };
        let rows = match listing.member {
            None => "'' FROM sessions WHERE $4 = ''",
            Some(_) => {
                "person FROM owners JOIN sessions ON id = object OR root = object
                 WHERE kind = 'session' AND (person = $4 OR is_shared = 1)"
            }
        };
        let statement = format!(
            "SELECT id, started_ms, summary, {rows} AND (started_ms, id) {beyond} ($1, $2)
             ORDER BY started_ms {direction}, id {direction} LIMIT $3"
        );
        let member = listing.member.map(User::to_string).unwrap_or_default();
        let rows: Vec<(String, i64, String, String)> = sqlx::query_as(AssertSqlSafe(statement))
            .bind(listing.after.map_or(start_ms, |after| after.started_ms))
            .bind(listing.after.map(|after| after.id.to_string()).unwrap_or_default())
            .bind(i64::from(listing.limit))
            .bind(&member)
            .fetch_all(self.pool().await?)
            .await?;
        let mut page = Vec::new();
        for (id, started_ms, summary, owner) in rows {
            let Ok(id) = id.parse() else { continue };
            let session = self.readable(id, &summary).await?;
            page.push(Listed {
                position: Position { started_ms, id },
                session,
                is_anothers: owner != member,
            });
        }
        Ok(page)
    }

    /// The open session whose VM this is.
    pub async fn using(&self, vm: VmId) -> Result<Option<SessionId>> {
        self.index_earlier_rows().await?;
        let query = sqlx::query_as("SELECT id, summary FROM sessions WHERE vm = $1 AND state <> 'closed'");
        Ok(self.found_by(query.bind(vm.to_string())).await?.first().map(|session| session.id))
    }

    /// The sessions whose latest push was `commit`, the one that changed last at the end.
    pub async fn at_commit(&self, commit: &str) -> Result<Vec<SessionInfo>> {
        self.index_earlier_rows().await?;
        let query =
            sqlx::query_as("SELECT id, summary FROM sessions WHERE pushed_commit = $1 ORDER BY updated_ms");
        self.found_by(query.bind(commit.replace('\0', " "))).await
    }

    /// The sessions whose pull request is not known to have ended.
    pub async fn with_open_pull_requests(&self) -> Result<Vec<SessionInfo>> {
        self.index_earlier_rows().await?;
        self.found_by(sqlx::query_as("SELECT id, summary FROM sessions WHERE has_open_pull = 1")).await
    }

    /// The sessions that were created after `time`, without their children.
    pub async fn created_since(&self, time: SystemTime) -> Result<Vec<SessionInfo>> {
        self.index_earlier_rows().await?;
        let query = sqlx::query_as("SELECT id, summary FROM sessions WHERE started_ms > $1 AND root IS NULL");
        self.found_by(query.bind(unix_ms(time))).await
    }

    /// All children, at any depth, of the oldest ancestor of `id`.
    pub(crate) async fn family_of(&self, id: SessionId) -> Result<Vec<SessionInfo>> {
        let query = sqlx::query_as("SELECT id, summary FROM sessions WHERE root = $1");
        self.found_by(query.bind(self.unit(id).await?)).await
    }

    /// Each repository that has sessions, with the time of the oldest event in them.
    pub(crate) async fn oldest_events_ms(&self) -> Result<Vec<(String, i64)>> {
        self.index_earlier_rows().await?;
        let query = sqlx::query_as(
            "SELECT repository, MIN(first_event_ms) FROM sessions WHERE repository IS NOT NULL GROUP BY repository",
        );
        Ok(query.fetch_all(self.pool().await?).await?)
    }

    /// Runs a query for ids and summaries.
    async fn found_by(
        &self,
        query: QueryAs<'static, Any, (String, String), AnyArguments>,
    ) -> Result<Vec<SessionInfo>> {
        let mut sessions = Vec::new();
        for (id, summary) in query.fetch_all(self.pool().await?).await? {
            if let Ok(id) = id.parse() {
                sessions.extend(self.readable(id, &summary).await?);
            }
        }
        Ok(sessions)
    }

    /// A session that cannot be read is logged, and keeps no other from being listed.
    async fn readable(&self, id: SessionId, summary: &str) -> Result<Option<SessionInfo>> {
        match self.summarized(id, summary).await {
            Err(error @ (Error::DamagedLog { .. } | Error::Unknown(_))) => {
                tracing::warn!("{error}");
                Ok(None)
            }
            info => info.map(Some),
        }
    }

    /// Fills in the columns of the rows that an earlier release wrote. While a fleet is being upgraded, more of those
    /// can appear at any time.
    async fn index_earlier_rows(&self) -> Result<()> {
        let pool = self.pool().await?;
        let mut last_id = String::new();
        loop {
            let query = sqlx::query_as(
                "SELECT id, summary FROM sessions WHERE indexed_ms <> updated_ms AND id > $1 ORDER BY id LIMIT $2",
            );
            let rows: Vec<(String, String)> = query.bind(&last_id).bind(BATCH_ROWS).fetch_all(pool).await?;
            let Some((id, _)) = rows.last() else { return Ok(()) };
            last_id.clone_from(id);
            let mut updates = Vec::new();
            for (id, summary) in &rows {
                if let Ok(id) = id.parse()
                    && let Some(info) = self.readable(id, summary).await?
                {
                    // That release gave the time of the first event as `created`, for forks too.
                    updates.push(update_columns(&info, info.created, summary));
                }
            }
            let mut transaction = pool.begin().await?;
            for update in updates {
                update.execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
    }
}
