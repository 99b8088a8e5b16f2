//! `rewarm session ...`, `login`, `secret ...` and `memory ...`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Args, Subcommand, ValueEnum};
use rewarm_api::{Effort, ModelName, SessionState, SessionStatus, User};

use super::duration;

#[derive(Subcommand)]
pub(crate) enum SessionCommand {
    /// Start a coding session and print its id
    New {
        /// An image, or a repository: a path that starts with . or /, or a git URL
        #[arg(value_name = "IMAGE|REPO")]
        target: String,
        #[command(flatten)]
        prompt: PromptOptions,
        /// The branch, tag or commit to start from [default: the repository's head]
        #[arg(long = "ref", value_name = "REF")]
        reference: Option<String>,
        /// A recipe to use in place of the repository's rewarm.toml
        #[arg(long, value_name = "FILE")]
        recipe: Option<PathBuf>,
        /// Run this agent from [agents] in config.toml inside the VM, in place of a model
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// The repository's issue that the work is for, which the pull request then links
        #[arg(long, value_name = "NUMBER")]
        issue: Option<u64>,
        /// Let every member who may push to the repository join it
        #[arg(long)]
        shared: bool,
    },
    /// Add a prompt to a session's queue
    Prompt {
        id: String,
        #[command(flatten)]
        prompt: PromptOptions,
        /// Give it to your turn that is under way, between two steps
        #[arg(long)]
        steer: bool,
    },
    /// Take a prompt out of a session's queue
    Withdraw {
        id: String,
        /// Its `seq` among the session's events [default: your latest in the queue]
        #[arg(value_name = "SEQ")]
        prompt: Option<u64>,
        #[command(flatten)]
        who: Who,
    },
    /// Change a prompt of yours that is in a session's queue; it keeps its place
    Edit {
        id: String,
        /// Its new text, or - to read that from standard input
        #[arg(value_name = "PROMPT", required_unless_present = "steer")]
        text: Option<String>,
        /// Its `seq` among the session's events [default: your latest in the queue]
        #[arg(long, value_name = "SEQ")]
        seq: Option<u64>,
        /// Give it to your turn that is under way, between two steps
        #[arg(long)]
        steer: bool,
        #[command(flatten)]
        who: Who,
    },
    /// Ask again what the latest turn was asked, if that failed, ran out of budget or was cancelled
    Retry {
        id: String,
        /// Show the turn, and return when it ends, with status 1 if it did not succeed
        #[arg(long)]
        wait: bool,
        /// anthropic/NAME or openai/NAME [default: that turn's]
        #[arg(long)]
        model: Option<ModelName>,
        #[command(flatten)]
        who: Who,
    },
    /// Show a session
    Show { id: String },
    /// Print a session's transcript, live until it has no prompt left
    Watch(Following),
    /// Print a session's events, one JSON object a line
    Events(Following),
    /// Print all that a session has changed, committed or not
    Diff { id: String },
    /// Write one of a session's pictures or videos to a file
    Artifact {
        id: String,
        /// As `session show` lists it
        name: String,
        /// Where to write it [default: its name]
        file: Option<PathBuf>,
    },
    /// Let every member who may push to its repository join a session
    Share {
        id: String,
        /// Make it private again
        #[arg(long)]
        undo: bool,
    },
    /// End the turn that is under way
    Cancel { id: String },
    /// Copy a session's conversation, files and memory into a new one, and print its id
    Fork {
        id: String,
        /// The turn whose end to copy [default: the latest]
        turn: Option<u32>,
    },
    /// Take a session's conversation, files and memory back to the end of a turn
    Rewind {
        id: String,
        /// Any turn with a snapshot, a later one too [default: the one before the latest]
        turn: Option<u32>,
        /// Go to one of the saved snapshots that `session show` lists
        #[arg(long, value_name = "SNAPSHOT", conflicts_with = "turn")]
        saved: Option<rewarm_api::SnapshotId>,
        /// Go back to how things were before the latest rewind
        #[arg(long, conflicts_with_all = ["turn", "saved"])]
        undo: bool,
    },
    /// End a session and give up its VM; it can still be read and forked
    Close { id: String },
    /// Delete sessions with their VMs and snapshots; their branches stay
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// List sessions, the one that was active last at the end
    #[command(alias = "ls")]
    List(SessionFilters),
}

#[derive(Args)]
pub(crate) struct SessionFilters {
    /// Only sessions whose prompts have all of these words
    #[arg(value_name = "WORD")]
    pub(crate) words: Vec<String>,
    /// Only those of this repository
    #[arg(long, value_name = "IMAGE|REPO")]
    pub(crate) repository: Option<String>,
    /// Only those that this user owns or has prompted
    #[arg(long, value_name = "USER")]
    pub(crate) person: Option<User>,
    /// Only those in this state, or with this status
    #[arg(long, value_parser = states())]
    pub(crate) state: Option<String>,
    /// Include child sessions
    #[arg(long)]
    pub(crate) all: bool,
}

/// The two states other than `idle` are statuses too.
fn states() -> PossibleValuesParser {
    PossibleValuesParser::new(
        SessionStatus::ALL.map(SessionStatus::name).into_iter().chain([SessionState::Idle.name()]),
    )
}

#[derive(Args)]
pub(crate) struct PromptOptions {
    /// What to do, or - to read that from standard input
    #[arg(value_name = "PROMPT")]
    pub(crate) text: String,
    /// Show the turn, and return when it ends, with status 1 if it did not succeed
    #[arg(long)]
    pub(crate) wait: bool,
    /// anthropic/NAME or openai/NAME
    #[arg(long, env = "REWARM_MODEL")]
    pub(crate) model: Option<ModelName>,
    /// A PNG or a JPEG to show the model; up to four
    #[arg(long = "picture", value_name = "FILE")]
    pub(crate) pictures: Vec<PathBuf>,
    /// How hard the model thinks: none, minimal, low, medium, high, xhigh or max [default: high]
    #[arg(long, value_name = "LEVEL")]
    pub(crate) effort: Option<Effort>,
    #[command(flatten)]
    pub(crate) who: Who,
    /// Requests to the model in this turn [default: 200]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) max_steps: Option<u32>,
    /// Time for this turn [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) max_time: Option<Duration>,
    /// The cost of this turn, by the model's prices and the currency in config.toml
    #[arg(long, value_name = "AMOUNT")]
    pub(crate) max_cost: Option<f64>,
}

#[derive(Args, Clone)]
pub(crate) struct Who {
    /// Who you are, where several people share a daemon [default: your account's name]
    #[arg(long, env = "REWARM_USER", value_name = "NAME")]
    pub(crate) user: Option<User>,
}

#[derive(Args)]
pub(crate) struct Following {
    pub(crate) id: String,
    /// Start after the event at this position
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    pub(crate) after: u64,
    /// Go on until the session is closed
    #[arg(long, short)]
    pub(crate) follow: bool,
}

#[derive(Args)]
pub(crate) struct LoginOptions {
    /// github, a name under [forges] in config.toml, or the URL of a GitHub or Gitea server [default: the rewarm server of --server]
    pub(crate) forge: Option<String>,
    #[command(flatten)]
    pub(crate) who: Who,
    /// Delete the token instead
    #[arg(long)]
    pub(crate) forget: bool,
}

#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Give a repository a secret; its value is read from standard input
    Set(WhichSecret),
    /// List secrets, without their values
    List,
    /// Remove a secret; snapshots that hold it still do
    Rm(WhichSecret),
}

#[derive(Args)]
pub(crate) struct WhichSecret {
    #[arg(value_name = "IMAGE|REPO")]
    pub(crate) target: String,
    /// Its variable; a token for git has none
    pub(crate) name: Option<String>,
    /// What gets it
    #[arg(long, value_enum, default_value = "sessions")]
    pub(crate) scope: SecretScopeArgument,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum SecretScopeArgument {
    /// The commands and services of its sessions
    Sessions,
    /// `setup` and `update` in its builds
    Builds,
    /// The host's git, which fetches and pushes with this TOKEN or USER:TOKEN
    Git,
}

#[derive(Subcommand)]
pub(crate) enum MemoryCommand {
    /// List memories, and show each proposal that waits
    List,
    /// Print a memory
    Show(MemoryFile),
    /// Open a memory, new or old, in $VISUAL or $EDITOR
    Edit(MemoryFile),
    /// Write a memory, from the Markdown on standard input
    Write(MemoryFile),
    /// Remove a memory
    Rm(MemoryFile),
    /// Carry out proposals
    Approve {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Take back the approval or the rejection of proposals, which then wait again
    Undo {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Drop proposals
    Reject {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

#[derive(Args)]
pub(crate) struct MemoryFile {
    /// A path as `memory list` shows it, such as everyone/NAME.md or user/USER/NAME.md
    pub(crate) file: PathBuf,
    /// Take FILE as a name among this repository's memories: a path that starts with . or /, or a git URL
    #[arg(long, value_name = "REPO")]
    pub(crate) repository: Option<String>,
}
