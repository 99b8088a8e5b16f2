//! Commands that outlive an epoch, terminals, and connections to the guest's ports.

use serde::{Deserialize, Serialize};

use super::Command;

/// How many commands may run at once.
pub const MAX_RUNNING_COMMANDS: usize = 1024;

/// How many ended commands are kept of those whose end a client saw, and how many of the others.
pub const MAX_ENDED_COMMANDS: usize = 64;

/// More than any list of commands holds. Ended ones that a client is still reading come on top of the
/// limits above.
pub const MAX_LISTED_COMMANDS: usize = 8 * MAX_RUNNING_COMMANDS;

/// Names a command in every epoch, and in every clone of its VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CommandId(pub u64);

/// A terminal's size in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// How to run a command.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// With this, the command outlives its epoch and can be attached to.
    pub name: Option<CommandId>,
    /// Gives it a terminal in place of pipes. All its output is then standard output.
    pub terminal: Option<TerminalSize>,
    /// Kills it after this much of the guest's running time. Its status is then 124.
    pub timeout_ms: Option<u64>,
}

/// What a user asks of the guest.
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Request {
    /// Starts a named command with no client, and answers with [`Response::Command`].
    StartDetached { command: Command, options: Options },
    /// Makes the request's id a client of a command, and answers with [`Response::Attached`].
    Attach { name: CommandId, offset: u64 },
    /// Answers with [`Response::Commands`].
    List,
    /// Signals all that is in a command's cgroup, and answers with [`Response::Command`].
    Kill { name: CommandId, signal: i32 },
    /// Makes the request's id a TCP connection to the guest itself, and answers with [`Response::Connected`].
    Connect { port: u16 },
}

/// What a successful request returns.
#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    /// The command that was started or signalled.
    Command(CommandStatus),
    /// Output follows.
    Attached(Attached),
    /// The named commands.
    Commands(Vec<CommandStatus>),
    /// The connection is open.
    Connected,
    /// No command has that name.
    UnknownCommand,
}

/// Where a new client joins a command.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attached {
    /// Where its output starts. Offsets count the bytes of both outputs, in the order they were read.
    pub offset: u64,
    /// Whether the command has a terminal.
    pub terminal: bool,
    /// Whether it was started detached.
    pub detached: bool,
}

/// How a named command is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandStatus {
    /// Its name.
    pub name: CommandId,
    /// The start of its command line.
    pub line: String,
    /// Its user.
    pub user: String,
    /// Its first process.
    pub pid: i32,
    /// When it started.
    pub started_unix_s: u32,
    /// Whether it has a terminal.
    pub terminal: bool,
    /// Whether it was started detached.
    pub detached: bool,
    /// Its exit status, once it has ended.
    pub status: Option<u8>,
    /// The offset of the oldest output that is kept.
    pub kept_from: u64,
    /// The offset after its latest output.
    pub output_bytes: u64,
}
