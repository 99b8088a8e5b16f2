//! Where a session stands, as a list shows it and filters by it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, PullRequestEnd, SessionInfo, SessionState};

/// Where a session stands: its state, its latest turn and its pull request in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionStatus {
    /// It has a prompt to work on.
    Working,
    /// Its latest turn ended with a question.
    Question,
    /// Its latest turn failed.
    Failed,
    /// Its latest turn used up its budget.
    BudgetSpent,
    /// It has an open pull request.
    InReview,
    /// Its latest turn pushed to its branch.
    Pushed,
    /// Its latest turn had nothing to push.
    Answered,
    /// Its latest turn was cancelled.
    Cancelled,
    /// It has had no turn of its own, like a new fork.
    #[default]
    Ready,
    /// Its pull request was merged.
    Merged,
    /// It is closed, with nothing merged.
    Closed,
}

impl SessionStatus {
    /// Every status.
    pub const ALL: [Self; 11] = [
        Self::Working,
        Self::Question,
        Self::Failed,
        Self::BudgetSpent,
        Self::InReview,
        Self::Pushed,
        Self::Answered,
        Self::Cancelled,
        Self::Ready,
        Self::Merged,
        Self::Closed,
    ];

    /// The status that the other fields of `session` add up to.
    pub fn of(session: &SessionInfo) -> Self {
        match (session.state, session.outcome) {
            (SessionState::Working, _) => Self::Working,
            _ if session.pull_request_end == Some(PullRequestEnd::Merged) => Self::Merged,
            (SessionState::Closed, _) => Self::Closed,
            (_, Some(Outcome::Question)) => Self::Question,
            (_, Some(Outcome::Failed)) => Self::Failed,
            (_, Some(Outcome::BudgetSpent)) => Self::BudgetSpent,
            _ if session.has_open_pull_request() => Self::InReview,
            (_, Some(Outcome::Delivered)) if session.branch.is_some() => Self::Pushed,
            (_, Some(Outcome::Delivered | Outcome::Answered)) => Self::Answered,
            (_, Some(Outcome::Cancelled)) => Self::Cancelled,
            (_, None) => Self::Ready,
        }
    }

    /// As it is in JSON and in the database.
    pub fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Question => "question",
            Self::Failed => "failed",
            Self::BudgetSpent => "budget_spent",
            Self::InReview => "in_review",
            Self::Pushed => "pushed",
            Self::Answered => "answered",
            Self::Cancelled => "cancelled",
            Self::Ready => "ready",
            Self::Merged => "merged",
            Self::Closed => "closed",
        }
    }
}
