//! `rewarm serve`, `token ...`, `user ...`, `audit`, `host ...`, `automation ...` and `acp`.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::{Args, Subcommand, ValueEnum};
use rewarm_api::{DeliveryState, ModelName, Name, RunState, SessionId, User};

use super::Who;

#[derive(Args)]
pub(crate) struct DaemonOptions {
    /// Serve the API over TCP too, to whoever has a token
    #[arg(long, env = "REWARM_LISTEN", value_name = "HOST:PORT")]
    pub(crate) listen: Option<String>,
    /// A certificate and its chain, in PEM
    #[arg(long, env = "REWARM_TLS_CERT", value_name = "FILE", requires = "listen")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// Its private key, in PEM [default: in the certificate's file]
    #[arg(long, env = "REWARM_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
    /// How to write the log on standard error
    #[arg(long, value_enum, default_value_t)]
    pub(crate) log_format: LogFormat,
    /// At SIGINT or SIGTERM, pause the leased VMs instead of leaving them running; in a fleet, drain
    #[arg(long)]
    pub(crate) pause_on_exit: bool,
    #[arg(long, hide = true)]
    pub(crate) on_demand: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum LogFormat {
    /// For people
    #[default]
    Text,
    /// One object a line
    Json,
}

#[derive(Args)]
pub(crate) struct GitHubAppOptions {
    /// The organization that will own the app [default: your own account]
    #[arg(long, value_name = "NAME")]
    pub(crate) org: Option<String>,
    /// Where GitHub and people reach the daemon; without it the app sends no events and signs nobody in to the web app
    #[arg(long, value_name = "URL")]
    pub(crate) url: Option<url::Url>,
    /// The address of a GitHub Enterprise Server
    #[arg(long, value_name = "URL", default_value = "https://github.com")]
    pub(crate) github: String,
    /// The name of its entry in config.toml
    #[arg(long, default_value = "github")]
    pub(crate) name: Name,
    /// The folder for its secrets [default: secrets in the data directory]
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
    /// The port on 127.0.0.1 that the browser opens, for an SSH tunnel [default: any free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub(crate) port: u16,
}

#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    #[command(group = clap::ArgGroup::new("role").required(true).multiple(true))]
    Create {
        /// Whose it is; a member has only their own VMs, snapshots and sessions
        #[arg(group = "role")]
        user: Option<User>,
        /// Let it do everything, which includes reading this host's files
        #[arg(long, group = "role")]
        admin: bool,
    },
    /// List tokens, without their secrets
    List,
    /// Revoke tokens, which ends their streams and links too
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

#[derive(Subcommand)]
pub(crate) enum UserCommand {
    /// List users, with their tokens, browsers, VMs, open sessions and forges
    List,
    /// Revoke all of a user's tokens, which signs their browsers out too
    SignOut { user: User },
}

#[derive(Args)]
pub(crate) struct AuditOptions {
    /// How many, up to 1000
    #[arg(long, short = 'n', default_value_t = 100)]
    pub(crate) count: u16,
    /// Only this user's requests
    #[arg(long)]
    pub(crate) user: Option<User>,
    /// Only those with this text in their method and path, their objects, token or address
    #[arg(long, value_name = "TEXT")]
    pub(crate) search: Option<String>,
    /// Only those that were refused or failed
    #[arg(long)]
    pub(crate) failed: bool,
    /// Only those from before this time in UTC, such as 2026-03-01T12:00:00
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_rfc3339_weak)]
    pub(crate) before: Option<SystemTime>,
}

#[derive(Subcommand)]
pub(crate) enum HostCommand {
    /// List the fleet's hosts, or the single host
    List,
    /// Move all sessions and VMs off a host, which takes no more until its daemon restarts
    Drain {
        /// Its id or its name [default: this host]
        host: Option<String>,
        /// Let it take work again
        #[arg(long)]
        undo: bool,
    },
    /// Forget a host that is lost or has stopped, with any VM that only it had
    Rm {
        /// Its id or its name
        host: String,
    },
    /// Move this host's images, VMs, sessions and tokens into the fleet that config.toml names
    Join,
}

#[derive(Subcommand)]
pub(crate) enum AutomationCommand {
    /// List automations, and what keeps any from working
    List,
    /// Queue a run now, past its filter and its grouping
    Run {
        name: Name,
        /// A JSON file that stands for what its trigger would bring
        #[arg(long, value_name = "FILE")]
        event: Option<PathBuf>,
    },
    /// List the latest runs
    Runs {
        /// Only this automation's
        name: Option<Name>,
        /// Only those that are queued, working, waiting, done, failed or skipped
        #[arg(long, value_parser = by_name::<RunState>)]
        state: Option<RunState>,
        /// How many
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Queue the event of a failed or skipped run again
    Retry {
        #[arg(value_name = "ID")]
        id: SessionId,
    },
    /// List the latest webhooks, refused and repeated ones too, and what came of each
    Deliveries {
        /// Only those sent to slack, forges/NAME or automations/NAME
        source: Option<String>,
        /// Only those that are waiting, handled, ignored, failed, repeated or refused
        #[arg(long, value_parser = by_name::<DeliveryState>)]
        state: Option<DeliveryState>,
        /// How many
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
}

/// Reads one of the API's states. The error lists them all.
fn by_name<T: serde::de::DeserializeOwned>(name: &str) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}

#[derive(Args)]
pub(crate) struct Acp {
    /// What sessions work on [default: the editor's folder]
    #[arg(value_name = "IMAGE|REPO")]
    pub(crate) target: Option<String>,
    /// anthropic/NAME or openai/NAME
    #[arg(long, env = "REWARM_MODEL")]
    pub(crate) model: Option<ModelName>,
    /// Run this agent from [agents] in config.toml inside the VM, in place of a model
    #[arg(long, value_name = "NAME")]
    pub(crate) agent: Option<String>,
    #[command(flatten)]
    pub(crate) who: Who,
}
