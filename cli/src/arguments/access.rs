//! `run`, and the `vm` commands that reach into a VM.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use nix::sys::signal::Signal;

use super::duration;
use super::network::NetworkOptions;

#[derive(Args)]
pub(crate) struct Run {
    /// An image, a snapshot, or a repository: a path that starts with . or /, or a git URL
    #[arg(value_name = "IMAGE|SNAPSHOT|REPO")]
    pub(crate) target: String,
    #[command(flatten)]
    pub(crate) options: RunOptions,
    #[command(flatten)]
    pub(crate) command: GuestCommand,
}

#[derive(Args)]
pub(crate) struct Test {
    /// A repository, as a path that starts with . or / or as a git URL, or an image
    #[arg(value_name = "REPO|IMAGE", default_value = ".")]
    pub(crate) target: String,
    #[command(flatten)]
    pub(crate) options: RunOptions,
    #[command(flatten)]
    pub(crate) command: CommandOptions,
    /// Start the tests as a new process, and not in the image's warm runner
    #[arg(long)]
    pub(crate) cold: bool,
    /// Arguments for the test command
    #[arg(last = true, value_name = "ARGS")]
    pub(crate) arguments: Vec<String>,
}

#[derive(Args)]
pub(crate) struct RunOptions {
    /// A branch, tag or commit, in place of the repository's head and its uncommitted files
    #[arg(long = "ref", value_name = "REF")]
    pub(crate) reference: Option<String>,
    /// A recipe to use in place of the repository's rewarm.toml
    #[arg(long, value_name = "FILE")]
    pub(crate) recipe: Option<PathBuf>,
    /// First put this file or folder in the VM, at DEST or at the same path within /workspace
    #[arg(long, value_name = "PATH[:DEST]")]
    pub(crate) copy_in: Vec<String>,
    /// Afterwards, fetch this file or folder into the current directory
    #[arg(long, value_name = "PATH")]
    pub(crate) copy_out: Vec<String>,
    #[command(flatten)]
    pub(crate) network: NetworkOptions,
}

#[derive(Args)]
pub(crate) struct GuestCommand {
    #[command(flatten)]
    pub(crate) options: CommandOptions,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    pub(crate) argv: Vec<String>,
}

#[derive(Args)]
pub(crate) struct CommandOptions {
    /// Set a variable; NAME alone takes its value from here
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = variable)]
    pub(crate) env: Vec<(String, String)>,
    /// Set the variables in this file of NAME=VALUE lines; --env wins
    #[arg(long, value_name = "FILE")]
    pub(crate) env_file: Vec<PathBuf>,
    /// Run as this user
    #[arg(long, short)]
    pub(crate) user: Option<String>,
    /// Run in this directory, absolute or within /workspace
    #[arg(long, short, value_name = "DIR")]
    pub(crate) workdir: Option<String>,
    /// Kill the command after this long, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) timeout: Option<Duration>,
}

#[derive(Subcommand)]
pub(crate) enum AccessCommand {
    /// Run a command in a leased VM
    Exec {
        id: String,
        /// Print the command's id and leave it running, with no input
        #[arg(long, short)]
        detach: bool,
        #[command(flatten)]
        command: GuestCommand,
    },
    /// Open a shell, or run a command, on a terminal in a leased VM
    Shell {
        id: String,
        #[command(flatten)]
        options: CommandOptions,
        /// The program and its arguments [default: the user's shell]
        #[arg(last = true, value_name = "CMD")]
        argv: Vec<String>,
    },
    /// Follow a command's output until it ends, and exit with its status
    Attach {
        id: String,
        /// A command's id, from `vm exec --detach` or `vm ps`
        command: String,
        /// Pass over this many bytes, counting standard output and error together
        #[arg(long, value_name = "N", default_value_t = 0)]
        offset: u64,
    },
    /// List a VM's commands, running or lately ended
    Ps { id: String },
    /// Signal every process of a command
    Kill {
        id: String,
        /// A command's id, from `vm exec --detach` or `vm ps`
        command: String,
        /// A name such as TERM, or a number
        #[arg(long, short, default_value = "KILL", value_parser = signal)]
        signal: i32,
    },
    /// Copy a file or a folder into a VM or out of it
    Cp {
        /// A path here, or ID:PATH, absolute or within /workspace; FOLDER/. copies what a folder holds
        #[arg(value_name = "SRC")]
        source: String,
        /// The other of the two; if it is a folder, the copy goes into it
        #[arg(value_name = "DST")]
        destination: String,
        /// Read or write the VM's files as this user
        #[arg(long, short)]
        user: Option<String>,
    },
    /// Listen on 127.0.0.1, and pass each connection to a VM's port until interrupted
    Forward {
        id: String,
        /// LOCAL is the same as PORT unless given, and 0 picks a free one
        #[arg(value_name = "[LOCAL:]PORT", value_parser = ports)]
        ports: Ports,
    },
    /// Enter a VM with OpenSSH's ssh, through the API
    Ssh {
        id: String,
        /// Options for ssh, such as -L 8000:localhost:8000, and then a command
        #[arg(last = true, value_name = "ARGS")]
        arguments: Vec<String>,
    },
    /// Print the lines for ~/.ssh/config with which ssh, scp, rsync and editors reach ID.rewarm
    SshConfig,
    /// Join standard input and output to a VM's SSH server, as a ProxyCommand
    SshProxy {
        #[arg(value_name = "ID[.rewarm]")]
        host: String,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Ports {
    pub(crate) local: u16,
    pub(crate) guest: u16,
}

impl AccessCommand {
    /// Whether it exits with the status of a command in the guest.
    pub(crate) fn passes_status_on(&self) -> bool {
        matches!(self, Self::Exec { .. } | Self::Shell { .. } | Self::Attach { .. } | Self::Ssh { .. })
    }
}

fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("the name is empty".to_owned()),
        Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
        None => std::env::var(text).map(|value| (text.to_owned(), value)).map_err(|error| error.to_string()),
    }
}

fn signal(text: &str) -> Result<i32, &'static str> {
    let name = text.to_ascii_uppercase();
    let named = format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse::<Signal>();
    let number = named.map(|signal| signal as i32).ok().or_else(|| text.parse().ok());
    number.filter(|number| (1..=64).contains(number)).ok_or("it is neither a signal's name nor from 1 to 64")
}

fn ports(text: &str) -> Result<Ports, &'static str> {
    let (local, guest) = text.split_once(':').unwrap_or((text, text));
    match (local.parse(), guest.parse()) {
        (Ok(local), Ok(guest @ 1..)) => Ok(Ports { local, guest }),
        _ => Err("PORT is from 1 to 65535, and LOCAL from 0"),
    }
}
