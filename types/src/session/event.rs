//! The events. They are stored and served as JSON, so their shape is a format: add to it, and rename nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Budget, PullRequest};
use crate::model::{Effort, ModelName, Reply, Tool, Usage};
use crate::{CommandId, Reference, SessionId, SnapshotId, Source, User, VmId, schema};

/// One entry of a session's log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SessionEvent")]
pub struct Event {
    /// Its position, from 1.
    pub seq: u64,
    /// When it happened.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub time: SystemTime,
    /// What happened.
    #[serde(flatten)]
    pub entry: Entry,
}

/// What can happen in a session. `docs/sessions.md` describes the fields.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Entry {
    /// The first event.
    Created(Origin),
    /// A prompt joined the queue.
    Prompt(Asked),
    /// Work began on the prompt at position `prompt`.
    TurnStarted { turn: u32, prompt: u64 },
    /// The prompt at position `prompt` joined the turn of the one at `into`, and gets none of its own.
    Steered { prompt: u64, into: u64 },
    /// The prompt at position `prompt` left the queue, and gets no turn.
    Withdrawn { prompt: u64, user: User },
    /// The queued prompt at position `prompt` now has this `text`, and may `steer` or not. It keeps its place.
    Edited { prompt: u64, text: String, steer: bool },
    /// Requests to `model` start with this system prompt and these tools, until the next such event.
    Briefed { model: ModelName, system: String, tools: Vec<Tool> },
    /// The provider refused something that came before this, so requests now leave that out.
    Withheld { what: Withheld },
    /// The runtime told the model something. With a `topic`, it is knowledge, which is told only once.
    Told { topic: Option<String>, text: String },
    /// The model replied. The arguments of its `redacted_calls` held a secret, and are no longer what it wrote.
    Reply {
        #[serde(flatten)]
        reply: Reply,
        cost: Option<f64>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        redacted_calls: Vec<String>,
    },
    /// What the model had written of a reply when its turn ended. It is for people: no request includes it.
    Interrupted { text: String, thinking: String },
    /// A call is about to be run, as that guest command or those sessions. It is never run again.
    ToolStarted { call: String, command: Option<CommandId>, children: Vec<SessionId> },
    /// A call's result. `images` are artifacts.
    ToolResult { call: String, text: String, is_error: bool, images: Vec<String>, effect: Option<Effect> },
    /// The conversation so far was replaced with this, followed by the events at the positions `kept`.
    Compacted {
        summary: String,
        usage: Usage,
        cost: Option<f64>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        kept: Vec<u64>,
    },
    /// The model was shown its whole change, which touched these files.
    Reviewed { files: Vec<String> },
    /// News for people, which the model does not see. One announces each push, which `Pushed` then confirms.
    Note {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pushing: Option<Pushing>,
    },
    /// The session has a VM whose processes were not its own until now, or no VM.
    Machine { vm: Option<VmId> },
    /// The checkout is at the branch's head for the first time.
    Ready(Start),
    /// The services were restarted with this version of the secrets.
    SecretsGiven { version: String },
    /// One of the recipe's checks was run.
    Check(Check),
    /// The branch moved to `commit`, which brought the session's own `commits`.
    Pushed { branch: String, commit: String, commits: Vec<String> },
    /// The pull request now describes `commit`.
    PullRequest {
        #[serde(flatten)]
        pull_request: PullRequest,
        commit: String,
        #[serde(flatten)]
        written: Written,
    },
    /// The pull request was merged or closed.
    PullRequestEnded { end: PullRequestEnd },
    /// An artifact was kept to go with the pull request.
    Evidence { name: String },
    /// A turn ended, with the VM in `snapshot`.
    TurnEnded { turn: u32, prompt: u64, outcome: Outcome, message: String, snapshot: Option<SnapshotId> },
    /// A snapshot was taken outside a turn, before the VM was given up.
    Saved { snapshot: SnapshotId },
    /// These snapshots are deleted.
    Thinned { snapshots: Vec<SnapshotId> },
    /// The conversation went back to the end of `turn`, at `position`, and the VM to its snapshot.
    Rewound { turn: u32, position: u64, snapshot: SnapshotId },
    /// The events before this were copied from another session, up to the end of `turn`.
    Forked { from: SessionId, turn: u32, snapshot: SnapshotId },
    /// The agent in the VM knows the conversation by this id.
    AgentSession { id: String },
    /// It takes no more prompts, and those at the positions `not_run` get no turn. If it was only closed because it
    /// `is_idle`, a prompt reopens it.
    Closed {
        #[serde(default)]
        not_run: Vec<u64>,
        #[serde(default)]
        is_idle: bool,
    },
}

/// What a provider can refuse in a conversation that it could otherwise go on with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Withheld {
    /// The model's earlier thinking.
    Thinking,
    /// The pictures so far.
    Pictures,
}

/// How the session has left its pull request.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "PullRequestText")]
pub struct Written {
    /// Whether the session has made it a draft.
    pub is_draft: bool,
    /// Stands for the text that the session gave it, so that a person's edit is noticed and kept.
    pub digest: Option<String>,
    /// The Markdown at the end of that text that shows its pictures and videos.
    pub evidence: String,
}

/// What a session works on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The repository, without credentials.
    pub source: Source,
    /// The image, if it was named. Otherwise it is the repository's, and a path brings its working tree.
    pub image: Option<Reference>,
    /// The branch, tag or commit to start from.
    pub reference: Option<String>,
    /// A recipe to use in place of the repository's.
    pub recipe: Option<PathBuf>,
    /// For a child session, its parent and those above that.
    pub ancestors: Vec<SessionId>,
    /// The agent that works in the VM, in place of the loop on the host.
    #[serde(default)]
    pub agent: Option<String>,
    /// Whether an outsider's text steers it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub untrusted: bool,
    /// A client's working tree to start from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<crate::tree::WorkingTree>,
}

/// A prompt.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Asked {
    /// Who asked.
    pub user: User,
    /// Whether they asked as an admin.
    #[serde(default)]
    pub is_admin: bool,
    /// Who its commits are credited to.
    pub author: Author,
    /// What they asked.
    pub text: String,
    /// The model, unless an agent brings its own.
    pub model: Option<ModelName>,
    /// The scheme, host and port of the model's server. A later daemon sends the conversation nowhere else.
    pub server: Option<String>,
    /// How hard the model thinks, if not as the operator has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Whether it may join the turn that is under way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub steer: bool,
    /// The issue that the work is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<u64>,
    /// What the turn may spend.
    pub budget: Budget,
    /// The unit of that budget's cost, and of the turn's. It is absent if the model has no prices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub currency: Option<crate::Currency>,
    /// The artifacts that came with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<String>,
    /// For one that did not come by the API: `slack`, `forge`, `ci` or `run`, and then what tells it from others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// How a pull request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PullRequestEnd {
    /// It was merged.
    Merged,
    /// It was closed without that.
    Closed,
}

impl std::fmt::Display for PullRequestEnd {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(if *self == Self::Merged { "merged" } else { "closed" })
    }
}

/// A commit's author.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Author {
    /// Their name.
    pub name: String,
    /// Their address.
    pub email: String,
}

/// Where a session's work starts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Start {
    /// The generation.
    pub image: Reference,
    /// The commit.
    pub commit: String,
    /// The branch that the work is for, if it started from one.
    pub branch: Option<String>,
    /// The git tree of the files, with any that came from a working tree.
    pub tree: String,
    /// The last of a working tree's commits that are on top of `commit`, and that the repository lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unpushed: Option<String>,
}

impl Start {
    /// The commit that was checked out.
    pub fn head(&self) -> &str {
        self.unpushed.as_ref().unwrap_or(&self.commit)
    }
}

/// A push that is about to be made. If its end is never logged, the branch says whether it landed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pushing {
    /// Where the branch is to be.
    pub commit: String,
    /// The session's own commits that this brings.
    pub commits: Vec<String>,
}

/// The result of one of the recipe's checks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    /// Its name.
    pub name: String,
    /// Its command.
    pub command: String,
    /// Its exit status.
    pub status: u8,
    /// What was checked.
    pub commit: String,
}

/// What a tool call changed in the session.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Effect {
    /// The model has seen the file with this content.
    Read { path: String, digest: String },
    /// The model gave the file this content.
    Wrote { path: String, digest: String },
    /// The model gave each of these files the content of that digest, or removed it.
    Patched { files: BTreeMap<String, Option<String>> },
    /// The model ran a command to verify its work.
    Verified { command: String, status: u8 },
    /// The model has a new plan.
    Planned { steps: Vec<Step> },
    /// The model described its change.
    Titled(Description),
    /// The model has a question, which ends the turn.
    Asked { question: String },
    /// Child sessions spent this.
    Delegated { steps: u32, usage: Usage, cost: Option<f64> },
}

impl Effect {
    /// Each file that it changed, with the digest of its content unless it is gone.
    pub fn written(&self) -> Vec<(&String, Option<&String>)> {
        match self {
            Self::Wrote { path, digest } => vec![(path, Some(digest))],
            Self::Patched { files } => files.iter().map(|(path, digest)| (path, digest.as_ref())).collect(),
            _ => Vec::new(),
        }
    }
}

/// What the model says of its whole change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Description {
    /// For the commit and the pull request.
    pub title: String,
    /// The pull request's text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Whether work is left to do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
}

/// One step of a plan.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    /// What to do.
    pub text: String,
    /// Whether it is done.
    #[serde(default)]
    pub done: bool,
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "TurnOutcome")]
pub enum Outcome {
    /// The work passed its checks, and is on the session's branch.
    Delivered,
    /// The model answered, and there was nothing to deliver.
    Answered,
    /// The model has a question.
    Question,
    /// The budget ran out.
    BudgetSpent,
    /// Someone cancelled it.
    Cancelled,
    /// Anything else.
    Failed,
}
