//! What users see of a session.

use std::collections::BTreeMap;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Asked, Outcome, PullRequestEnd, SessionStatus};
use crate::model::{ModelName, Usage};
use crate::{Reference, SessionId, SnapshotId, User, VmId, schema};

/// What a session is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SessionState {
    /// It has a prompt to work on.
    Working,
    /// It waits for a prompt.
    Idle,
    /// It has given up its VM, and takes no more prompts unless it `reopens`.
    Closed,
}

impl SessionState {
    /// As it is in JSON and in the database.
    pub fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Idle => "idle",
            Self::Closed => "closed",
        }
    }
}

/// A session as users see it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SessionInfo {
    /// Its id.
    pub id: SessionId,
    /// What it is doing.
    pub state: SessionState,
    /// Where it stands, in one word for people.
    #[serde(default)]
    pub status: SessionStatus,
    /// Whether it was closed for being idle, so that a prompt reopens it.
    #[serde(default)]
    pub reopens: bool,
    /// The start of its first prompt. For a fork, that is the first one after the fork.
    pub title: String,
    /// Its repository.
    pub repository: String,
    /// The generation that it started from, once it has.
    pub image: Option<Reference>,
    /// Who has prompted it, the first first.
    pub users: Vec<User>,
    /// The model of the latest prompt.
    pub model: Option<ModelName>,
    /// The agent that works in its VM, if it has one in place of a model.
    #[serde(default)]
    pub agent: Option<String>,
    /// For a child session, its parent.
    pub parent: Option<SessionId>,
    /// For a fork, its original.
    #[serde(default)]
    pub forked_from: Option<SessionId>,
    /// When it was created.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub created: SystemTime,
    /// When it last changed.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub updated: SystemTime,
    /// When a person or its agent last did something in it. Upkeep, such as closing it for being idle, does not count.
    /// If this is null, use `updated`.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub active: Option<SystemTime>,
    /// When a turn of its own last ended.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<schema::Time>")]
    pub turn_ended: Option<SystemTime>,
    /// How many turns have begun.
    pub turns: u32,
    /// The turns that a rewind has taken out of the conversation.
    #[serde(default)]
    pub undone_turns: Vec<u32>,
    /// How many prompts wait for theirs.
    pub queued: usize,
    /// How the conversation's latest turn ended. Undone turns do not count, nor those that a fork has copied.
    pub outcome: Option<Outcome>,
    /// Its answer, its question, or why it failed.
    pub message: Option<String>,
    /// Its VM.
    pub vm: Option<VmId>,
    /// The snapshot of each turn that still has one.
    pub snapshots: BTreeMap<String, SnapshotId>,
    /// Snapshots from between turns that it can be rewound to, oldest first.
    #[serde(default)]
    pub saved: Vec<SnapshotId>,
    /// The one of those from just before the latest rewind.
    #[serde(default)]
    pub before_rewind: Option<SnapshotId>,
    /// Its branch, once that is pushed.
    pub branch: Option<String>,
    /// What it last pushed.
    pub commit: Option<String>,
    /// Its pull request.
    pub pull_request: Option<PullRequest>,
    /// How that ended, once it has.
    #[serde(default)]
    pub pull_request_end: Option<PullRequestEnd>,
    /// The pictures and videos that it keeps.
    pub artifacts: Vec<String>,
    /// The tokens of all its turns.
    pub usage: Usage,
    /// What those cost, where the model has prices.
    pub cost: Option<f64>,
    /// The unit of `cost`. A session that does not say has the host's.
    #[serde(default)]
    pub currency: Option<crate::Currency>,
    /// What it cost in other units, before the host's was changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_costs: Vec<crate::Money>,
    /// How many of its tokens are in no cost, because their model had no prices.
    #[serde(default)]
    pub unpriced_tokens: u64,
}

impl SessionInfo {
    /// Whether a prompt would get a turn.
    pub fn takes_prompts(&self) -> bool {
        self.state != SessionState::Closed || self.reopens
    }

    /// The time that lists by activity are ordered by.
    pub fn last_active(&self) -> SystemTime {
        self.active.unwrap_or(self.updated)
    }
}

/// What an [`Activity`] is a piece of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActivityKind {
    /// The model's reply.
    Replying,
    /// The thinking before that reply.
    Thinking,
    /// The output of the command that is running.
    Printing,
}

impl ActivityKind {
    /// The type of the message that carries it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Replying => "replying",
            Self::Thinking => "thinking",
            Self::Printing => "printing",
        }
    }
}

/// A piece of a text that is on its way. It is not logged. A follower who comes late or falls behind gets the text so
/// far as one piece.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// The log's length when the reply was asked for, or the command was started.
    pub after: u64,
    /// Where in the whole text it starts, in bytes. A new attempt starts at 0 again.
    pub offset: usize,
    /// The text.
    pub text: String,
}

/// An open pull request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    /// Its number.
    pub number: u64,
    /// Its page.
    pub url: String,
    /// The account that opened it.
    pub author: String,
}

impl SessionInfo {
    /// Whether it has a pull request that is not known to have ended.
    pub fn has_open_pull_request(&self) -> bool {
        self.pull_request.is_some() && self.pull_request_end.is_none()
    }
}

/// What the name of each session's branch starts with.
pub const BRANCH_PREFIX: &str = "rewarm/";

const MAX_TITLE_CHARS: usize = 72;

impl SessionId {
    /// The only branch that the session pushes to.
    pub fn branch(self) -> String {
        format!("{BRANCH_PREFIX}{self}")
    }
}

impl Asked {
    /// The first line of its text, cut short for a list.
    pub fn title(&self) -> String {
        let line = self.text.trim().lines().next().unwrap_or_default().replace(char::is_control, " ");
        let is_long = line.chars().count() > MAX_TITLE_CHARS;
        if is_long { format!("{line:.0$}...", MAX_TITLE_CHARS - 3) } else { line }
    }
}
