//! Finding and listing sessions. No log is read for it, unless a summary is damaged.

use rewarm_records::{ListedSession, Listing, Position, SessionFilter, SessionRow, SessionTime};
use rewarm_types::SessionId;
use rewarm_types::session::SessionInfo;

use crate::{Error, Result, Sessions};

/// One row of a list.
pub struct Listed {
    /// Where the next page would start.
    pub position: Position,
    /// `None` if neither its summary nor its log can be read.
    pub session: Option<SessionInfo>,
    /// Whether the listing's owner sees it only because someone else shares it.
    pub is_anothers: bool,
}

impl Sessions {
    /// One session.
    pub async fn show(&self, id: SessionId) -> Result<SessionInfo> {
        self.summarize(self.records().session(id).await?.ok_or(Error::Unknown(id))?).await
    }

    /// One page of sessions.
    pub async fn list(
        &self,
        listing: &Listing,
        filter: &SessionFilter,
        ordered_by: SessionTime,
    ) -> Result<Vec<Listed>> {
        let mut page = Vec::new();
        for ListedSession { row, position, is_anothers } in
            self.records().sessions(listing, filter, ordered_by).await?
        {
            page.push(Listed { position, session: self.readable(vec![row]).await?.pop(), is_anothers });
        }
        Ok(page)
    }

    /// The sessions whose latest push was `commit`, the one that changed last at the end.
    pub async fn at_commit(&self, commit: &str) -> Result<Vec<SessionInfo>> {
        self.readable(self.records().sessions_at_commit(commit).await?).await
    }

    /// The sessions whose pull request is not known to have ended.
    pub async fn with_open_pull_requests(&self) -> Result<Vec<SessionInfo>> {
        self.readable(self.records().sessions_with_open_pull_requests().await?).await
    }

    /// A session's oldest ancestor, or else itself. That decides who may use it, and which host has it.
    pub async fn root_of(&self, id: SessionId) -> Result<SessionId> {
        Ok(self.records().ownership(id).await?.ok_or(Error::Unknown(id))?.root)
    }

    /// All children, at any depth, of the oldest ancestor of `id`.
    pub(crate) async fn family_of(&self, id: SessionId) -> Result<Vec<SessionInfo>> {
        self.readable(self.records().sessions_under(self.root_of(id).await?).await?).await
    }

    /// A summary is derived from the log, which stands in for one that is damaged.
    async fn summarize(&self, SessionRow { id, summary }: SessionRow) -> Result<SessionInfo> {
        match summary {
            Some(info) => Ok(info),
            None => Ok(self.new_log(id).load(None).await?.state().info(id)),
        }
    }

    /// A session that cannot be read is logged, and keeps no other from being listed.
    async fn readable(&self, rows: Vec<SessionRow>) -> Result<Vec<SessionInfo>> {
        let mut sessions = Vec::new();
        for row in rows {
            match self.summarize(row).await {
                Err(error @ (Error::DamagedLog { .. } | Error::Unknown(_))) => tracing::warn!("{error}"),
                info => sessions.push(info?),
            }
        }
        Ok(sessions)
    }
}
