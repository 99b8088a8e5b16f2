//! The command line. The doc comments are the help text.

pub(crate) mod access;
mod bench;
mod image;
mod model;
mod network;
mod platform;
mod session;
mod store;
mod vm;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use self::access::{Run, Test};
pub(crate) use self::bench::{AgentBench, BenchCommand, amount};
pub(crate) use self::image::{ImageCommand, Init, What};
pub(crate) use self::model::{ModelCommand, ProviderArgument};
pub(crate) use self::platform::{
    Acp, AuditOptions, AutomationCommand, DaemonOptions, GitHubAppOptions, HostCommand, LogFormat,
    TokenCommand, UserCommand,
};
pub(crate) use self::session::{
    Following, LoginOptions, MemoryCommand, MemoryFile, PromptOptions, SecretCommand, SecretScopeArgument,
    SessionCommand, SessionFilters, Who,
};
pub(crate) use self::store::{DiffFormatArgument, DiskCommand, ImageFormat, Serve, StoreCommand};
pub(crate) use self::vm::{SnapshotCommand, VmCommand};

/// Restores a repository's pre-warmed VM, services running, in a fraction of a second
#[derive(Parser)]
#[command(version, after_help = "Start with:\n  rewarm doctor\n  rewarm test ./some-repo")]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub(crate) struct Global {
    /// Where disks, images and VMs are kept [default: ~/.local/share/rewarm]
    #[arg(long, global = true, env = "REWARM_DATA_DIR", value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// Use the daemon at this address, with the token in REWARM_TOKEN [default: the one of `rewarm login`]
    #[arg(long, global = true, env = "REWARM_SERVER", value_name = "URL")]
    pub(crate) server: Option<String>,
    /// What runs VMs
    #[arg(long, global = true, env = "REWARM_ENGINE", value_enum, default_value_t)]
    pub(crate) engine: EngineArgument,
    /// A settings file [default: config.toml in the data directory]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Print the result as one JSON value
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Show the output of each build step
    #[arg(long, short, global = true)]
    pub(crate) verbose: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum EngineArgument {
    /// kvm where it can run a stock kernel, and otherwise qemu
    #[default]
    Auto,
    /// Hardware virtualization
    Kvm,
    /// Emulation
    Qemu,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Check this host, or the server that is in use, and say how to mend what is missing
    Doctor {
        /// Also prove it with a tiny guest, and print a report to paste into a bug
        #[arg(long)]
        vm: bool,
        /// Also have a model make one tool call, which costs a few tokens [default: the one that a session would use]
        #[arg(long, value_name = "MODEL")]
        model: Option<Option<rewarm_api::ModelName>>,
    },
    /// Restore a private VM, run a command in /workspace, and discard the VM
    Run(Run),
    /// Run a project's tests in a private VM
    Test(Test),
    /// Have an agent work on a repository, from a prompt to a pull request
    #[command(subcommand)]
    Session(SessionCommand),
    /// Sign in to a server, or to a forge so that sessions open pull requests as you; the token is read from standard input
    Login(LoginOptions),
    /// Register a GitHub App for rewarm through a browser, and print its settings
    GithubApp(GitHubAppOptions),
    /// Manage a repository's secrets, for its sessions, its builds and git
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Store providers' keys in the daemon, and choose the models that it offers
    #[command(subcommand)]
    Model(ModelCommand),
    /// Edit what sessions remember, and review what they propose to
    #[command(subcommand)]
    Memory(MemoryCommand),
    /// See and start the automations in config.toml
    #[command(subcommand)]
    Automation(AutomationCommand),
    /// Write a rewarm.toml for the project in this folder
    Init(Init),
    /// Build images, and keep them fresh
    #[command(subcommand)]
    Image(ImageCommand),
    /// Lease VMs, work in them, and snapshot, fork and pause them
    #[command(subcommand)]
    Vm(VmCommand),
    /// List and remove snapshots of VMs
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Import, export, compare and serve disks
    #[command(subcommand)]
    Disk(DiskCommand),
    /// Measure, verify and collect the block store, and copy to and from remotes
    #[command(subcommand)]
    Store(StoreCommand),
    /// Copy all that this host has into a folder, while it runs
    Backup {
        /// A new or empty folder, or an earlier backup to bring up to date
        folder: PathBuf,
    },
    /// Fill a data directory from a backup, or mend its database from the daemon's own copy
    Restore {
        /// The backup; without one, the daemon's copy of the database is used
        folder: Option<PathBuf>,
    },
    /// Measure this host's restores, or an agent on your own code
    #[command(subcommand)]
    Bench(BenchCommand),
    /// Run the daemon in the foreground; other commands start one when they need it
    Serve(DaemonOptions),
    /// See and drain the hosts of a fleet, and join one
    #[command(subcommand)]
    Host(HostCommand),
    /// Make and revoke tokens for the API
    #[command(subcommand)]
    Token(TokenCommand),
    /// See who has what, and sign someone out everywhere
    #[command(subcommand)]
    User(UserCommand),
    /// Print the latest requests in the audit log
    Audit(AuditOptions),
    /// Print the API's OpenAPI document
    Openapi,
    /// Print a script that lets a shell complete commands and options
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Manuals {
        /// Where they go; it is made if need be
        folder: PathBuf,
    },
    /// Offer VMs to an MCP client, over standard input and output
    Mcp,
    /// Let an editor drive sessions by the Agent Client Protocol, over standard input and output
    Acp(Acp),
    /// Show two weeks of cost, sessions and merged pull requests, and what the store saves
    Overview,
    /// Show the daemon
    Status,
    /// Pause the leased VMs and stop the daemon
    Shutdown {
        /// End builds and commands, and stop leased VMs with only their disks kept
        #[arg(long)]
        force: bool,
    },
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}
