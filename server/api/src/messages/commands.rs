//! Commands, copies and connections in a VM, and what travels while they run.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rewarm_types::schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CommandId, Context, Target, TerminalSize, VmId, VmInfo, WorkingTree};

/// Opens `/v1/runs`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
    /// What to restore.
    pub target: Target,
    /// A working tree to put on top of the target, which must be an image. It needs the WebSocket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<WorkingTree>,
    /// What to run in it.
    pub command: Command,
    /// Runs the project's tests, with the command's `argv` as their arguments.
    #[serde(default)]
    pub test: bool,
    /// Starts the tests as a new process, even if the image has a warm runner.
    #[serde(default)]
    pub cold: bool,
    /// Files and folders to put in the VM first.
    #[serde(default)]
    pub copy_in: Vec<CopyIn>,
}

/// A tar stream of one file or folder. The client sends each in turn, one binary message for each `files_wanted`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CopyIn {
    /// The guest's path, absolute or within the checkout. The folders above it are made.
    pub path: String,
    /// The name that it takes if `path` is a folder. Without one, it is merged into that folder.
    pub name: Option<String>,
    /// The length of the stream.
    pub bytes: u64,
}

/// A command to run. On its own it opens `/v1/vms/{vm}/exec`, and posted to `/v1/vms/{vm}/commands` it
/// starts detached.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Command {
    /// The program and its arguments. On a terminal, none means the user's shell.
    pub argv: Vec<String>,
    /// Variables to add to the image's.
    pub env: BTreeMap<String, String>,
    /// A user other than the image's.
    pub user: Option<String>,
    /// A working directory, absolute or within the checkout.
    pub workdir: Option<String>,
    /// When to kill it.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<schema::Span>")]
    pub timeout: Option<Duration>,
    /// Files and folders to send back once it has ended.
    pub copy_out: Vec<String>,
    /// Gives it a terminal of this size in place of pipes.
    pub terminal: Option<TerminalSize>,
}

/// A [`Run`] or a [`Command`] that is posted, and so has all its input at once.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Whole{T}")]
pub struct Whole<T> {
    /// What to run.
    #[serde(flatten)]
    pub request: T,
    /// Its standard input.
    #[serde(default)]
    pub stdin: String,
}

/// A command that has ended, with its output as text.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    /// How it ended.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    /// Whether either was too long to keep whole.
    pub truncated: bool,
}

/// Opens `/v1/vms/{vm}/commands/{command}/attach`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attach {
    /// How many bytes of output to pass over, counting both outputs together.
    pub offset: u64,
}

/// Posted to `/v1/vms/{vm}/commands/{command}/kill`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Kill {
    /// The number of the signal, which every process of the command gets.
    pub signal: i32,
}

/// Opens `/v1/vms/{vm}/upload`, whose input is a tar stream of one file or folder, or `/v1/vms/{vm}/download`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Files {
    /// The guest's path, absolute or within the checkout.
    pub path: String,
    /// The name that an upload takes if `path` is a folder. Without one, it is merged into that folder.
    pub name: Option<String>,
    /// A user other than the image's.
    pub user: Option<String>,
}

/// Opens `/v1/vms/{vm}/connect`. Input and standard output are the connection's two directions, and an empty
/// message of output ends that one.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Connect {
    /// The guest's TCP port.
    pub port: u16,
}

/// Opens `/v1/vms/{vm}/ssh`. Input and standard output are the two directions of an SSH connection.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ssh {
    /// The caller's settings.
    #[serde(default)]
    pub context: Context,
}

/// How a connection ended.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Closed {
    /// Whether the guest's end reset it.
    pub reset: bool,
}

/// A command that runs in a leased VM, or has ended lately.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CommandInfo {
    /// Its id.
    pub id: CommandId,
    /// The start of its command line. It is empty for a user's shell.
    pub line: String,
    /// Its user.
    pub user: String,
    /// Its first process's id in the guest.
    pub pid: i32,
    /// When it started.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "schema::Time")]
    pub started: SystemTime,
    /// Whether it has a terminal.
    pub terminal: bool,
    /// Whether it was started detached.
    pub detached: bool,
    /// Its exit status, once it has ended.
    pub status: Option<u8>,
    /// The offset of the oldest output that is kept.
    pub kept_from: u64,
    /// How much output it has written.
    pub output_bytes: u64,
}

/// A text message that only a leased VM's commands send, shaped like an [`Event`](crate::Event).
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
pub enum Notice {
    /// It comes before any output.
    Attached(Attachment),
}

/// A place in a command's output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    /// The VM.
    pub vm: VmId,
    /// The command.
    pub command: CommandId,
    /// The offset of the next byte of output.
    pub offset: u64,
    /// Whether the command has a terminal.
    pub terminal: bool,
    /// Whether it was started detached.
    pub detached: bool,
}

impl Attachment {
    /// Moves past output that has been passed on.
    pub fn advance(&mut self, output: &[u8]) {
        self.offset = self.offset.saturating_add(output.len() as u64);
    }

    /// Tells a user how to go on from here.
    pub fn advice(&self) -> String {
        format!("go on with `rewarm vm attach {} {} --offset {}`", self.vm, self.command, self.offset)
    }
}

/// A client's text messages after the first. Its binary messages are standard input.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Control {
    /// Ends standard input.
    CloseInput,
    /// Signals the command's process group.
    Signal {
        /// The signal's number.
        signal: i32,
    },
    /// Gives the command's terminal a new size.
    Resize(TerminalSize),
    /// Makes the command wait once it has written this much, until a later message asks for more. It is for a client that
    /// cannot stop reading its connection, such as a page.
    OutputWanted {
        /// The number of bytes since the stream began, counting both outputs together.
        until: u64,
    },
}

/// The first byte of each binary message from the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Channel {
    /// The command's standard output.
    Stdout = 1,
    /// The command's standard error.
    Stderr = 2,
    /// A tar stream of a download, or of the next path in `copy_out`.
    Archive = 3,
}

/// How a command ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    /// Its exit status, or 128 plus the signal that ended it.
    pub status: u8,
    /// The VM that it ran in.
    pub vm: VmInfo,
    /// Where the time went.
    pub phases: Phases,
}

/// The parts of a command's time, as the daemon saw them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Phases {
    /// From the request until the vCPUs ran. It includes any build, hooks and changed files.
    pub restore_ms: f64,
    /// From then until the agent had set the clock and identity and started the command.
    pub wake_ms: f64,
    /// From then until the command had ended.
    pub command_ms: f64,
}
