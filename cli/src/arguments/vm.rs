//! `rewarm vm ...` and `rewarm snapshot ...`.

use std::time::Duration;

use clap::Subcommand;

use super::access::AccessCommand;
use super::duration;
use super::network::NetworkOptions;

#[derive(Subcommand)]
pub(crate) enum VmCommand {
    /// Lease a VM and print its id
    Start {
        /// An image, a snapshot, or a repository: a path that starts with . or /, or a git URL
        #[arg(value_name = "IMAGE|SNAPSHOT|REPO")]
        target: String,
        /// Pause the VM after this long; the next command resumes it
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1h")]
        ttl: Duration,
        /// Pause it sooner, once no command has used it for this long
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        idle: Option<Duration>,
        /// Boot a snapshot's disk afresh, which works on any engine and CPU
        #[arg(long)]
        reboot: bool,
        #[command(flatten)]
        network: NetworkOptions,
    },
    #[command(flatten)]
    Access(AccessCommand),
    /// Store a VM's disk and memory while it runs on, and print the snapshot's id
    Snapshot { id: String },
    /// Lease copies of a VM as it is now, and print their ids
    Fork {
        id: String,
        /// How many, up to 100
        #[arg(long, short = 'n', default_value_t = 1)]
        count: u32,
        /// Pause each after this long [default: as long as the VM's own lease]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        ttl: Option<Duration>,
    },
    /// Store a VM and end its process; the next command resumes it
    Pause { id: String },
    /// Let a paused VM go on, or boot a stopped one from its disk
    Resume {
        id: String,
        /// Boot it from its disk even if it is running or paused
        #[arg(long)]
        reboot: bool,
    },
    /// Put a VM back to a snapshot, and print the id of a snapshot of what it was
    Rollback { id: String, snapshot: String },
    /// Move a lease's deadline
    Renew {
        id: String,
        /// To this long from now [default: as long as it was leased for]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        ttl: Option<Duration>,
    },
    /// Print a link to a VM's port, served by `rewarm serve --listen`
    Preview {
        id: String,
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
        /// How long the link works [default: 1d]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        ttl: Option<Duration>,
    },
    /// Print a VM's console and the end of each service's log
    Logs { id: String },
    /// End VMs and delete their files; their snapshots and forks stay
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// List VMs
    List,
}

#[derive(Subcommand)]
pub(crate) enum SnapshotCommand {
    /// List snapshots, oldest first
    List {
        /// Only those of this VM
        #[arg(long, value_name = "ID")]
        vm: Option<String>,
    },
    /// Show a snapshot
    Show { id: String },
    /// Remove snapshots; VMs and snapshots that came from them stay whole
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}
