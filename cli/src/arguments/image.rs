//! `rewarm image ...` and `rewarm init`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use rewarm_api::{ModelName, Name, Reference};

use super::duration;

#[derive(Subcommand)]
pub(crate) enum ImageCommand {
    /// Bring a repository's image up to date, with a new generation if anything has changed
    Build {
        /// A path that starts with . or /, or a git URL
        repo: String,
        #[command(flatten)]
        what: What,
        /// Start from the base and run `setup`, even if nothing has changed
        #[arg(long)]
        clean: bool,
        /// If a step fails, lease its VM as it was then
        #[arg(long)]
        keep_failed: bool,
        /// Leave the build to the daemon, and print the image's name
        #[arg(long, short, conflicts_with = "keep_failed")]
        detach: bool,
    },
    /// List the builds that are under way
    Builds,
    /// End the build of an image that is under way, whoever started it
    Cancel { name: Name },
    /// Build a repository's image now and then by the clock; with no REPO, list the schedules
    Schedule {
        /// A path that starts with . or /, or a git URL
        repo: Option<String>,
        #[command(flatten)]
        what: What,
        /// How often to look for changes
        #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30m", requires = "repo")]
        every: Duration,
    },
    /// Stop rebuilding images by the clock
    Unschedule {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
    },
    /// Bring images up to date once, as cron would; exit with status 1 if one fails
    Refresh {
        /// [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<Name>,
        /// Print failures only
        #[arg(long, short)]
        quiet: bool,
    },
    /// Make an earlier generation current, and hold it there
    Rollback {
        /// NAME for the generation before the current one, or NAME@N
        image: Reference,
    },
    /// End a rollback's hold, which makes the latest generation current
    Release { name: Name },
    /// List images
    List {
        /// Exit with status 1 if an image has not been found up to date for this long
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        max_age: Option<Duration>,
    },
    /// Show an image, its generations and its recipe
    Show {
        /// NAME, or NAME@N for one generation
        image: Reference,
    },
    /// Print the log of an image's latest build, even if it failed
    Logs {
        /// NAME, or NAME@N for one generation
        image: Reference,
        /// Go on until the build ends, and exit with status 1 unless it ends well; Ctrl-C leaves it running
        #[arg(long, short)]
        follow: bool,
    },
    /// Have a VM of an image ready for a lease or a session in the next five minutes
    Warm {
        #[arg(value_name = "IMAGE|REPO")]
        target: String,
    },
    /// Remove images; their VMs go on running
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
    },
}

#[derive(Args)]
pub(crate) struct What {
    /// The image's name [default: the repository's]
    #[arg(long, requires = "repo")]
    pub(crate) name: Option<Name>,
    /// A branch, tag or commit [default: the repository's head]
    #[arg(long = "ref", value_name = "REF", requires = "repo")]
    pub(crate) reference: Option<String>,
    /// A recipe to use in place of the repository's rewarm.toml
    #[arg(long, value_name = "FILE", requires = "repo")]
    pub(crate) recipe: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Init {
    /// Replace the rewarm.toml that is there
    #[arg(long)]
    pub(crate) force: bool,
    /// Build it, and have a coding session repair it until it builds
    #[arg(long)]
    pub(crate) agent: bool,
    /// The model for --agent: anthropic/NAME or openai/NAME
    #[arg(long, env = "REWARM_MODEL")]
    pub(crate) model: Option<ModelName>,
    /// How many repairs --agent may try
    #[arg(long, default_value_t = 5, value_name = "N", requires = "agent")]
    pub(crate) rounds: u32,
}
