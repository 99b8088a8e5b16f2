//! `rewarm bench ...`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use rewarm_api::{HostPattern, ModelName};

use super::duration;

#[derive(Subcommand)]
pub(crate) enum BenchCommand {
    /// Time restores, each from the request until its command's output is back
    Restore {
        /// An image, or a repository: a path that starts with . or /, or a git URL
        #[arg(value_name = "IMAGE|REPO")]
        target: String,
        /// How many restores to time
        #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        count: u32,
        /// The first command
        #[arg(last = true, value_name = "CMD", default_value = "true")]
        argv: Vec<String>,
    },
    /// Have models or agents redo a repository's recent commits, and judge them by those commits' tests
    Agent(AgentBench),
}

#[derive(Args)]
pub(crate) struct AgentBench {
    /// A path that starts with . or /, or a git URL; it is only read
    #[arg(value_name = "REPO")]
    pub(crate) repo: String,
    /// A model to measure; it can be repeated [default: REWARM_MODEL, or the model in config.toml]
    #[arg(long = "model", value_name = "MODEL")]
    pub(crate) models: Vec<ModelName>,
    /// An agent from [agents] in config.toml to measure; it can be repeated
    #[arg(long = "agent", value_name = "NAME")]
    pub(crate) agents: Vec<String>,
    /// How many commits to use
    #[arg(long, short = 'n', default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub(crate) count: u16,
    /// What all the models' sessions may cost together, by the prices in config.toml
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    pub(crate) budget: Option<f64>,
    /// Time for each session [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) max_time: Option<Duration>,
    /// Requests to the model in each session [default: 200]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) max_steps: Option<u32>,
    /// The branch, tag or commit whose history is used
    #[arg(long = "ref", value_name = "REF", default_value = "HEAD")]
    pub(crate) reference: String,
    /// A recipe to use in place of each commit's own
    #[arg(long, value_name = "FILE")]
    pub(crate) recipe: Option<PathBuf>,
    /// Let sessions reach this host, which must not have the repository's later code; it can be repeated
    #[arg(long, value_name = "HOST")]
    pub(crate) allow: Vec<HostPattern>,
    /// Time for each run of the tests
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "30m")]
    pub(crate) test_timeout: Duration,
}

pub(crate) fn amount(text: &str) -> Result<f64, &'static str> {
    let is_usable = |amount: &f64| amount.is_finite() && *amount > 0.0;
    text.parse().ok().filter(is_usable).ok_or("an amount is a number above zero, such as 20")
}
