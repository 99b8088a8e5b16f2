//! `rewarm serve`, `token ...`, `host ...`, `automation ...` and `acp`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use rewarm_api::{ModelName, Name, User};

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
pub(crate) enum HostCommand {
    /// List the fleet's hosts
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
    /// List automations
    List,
    /// Queue a run now, past its filter and its grouping
    Run {
        name: Name,
        /// A JSON file that stands for what its trigger would bring
        #[arg(long, value_name = "FILE")]
        event: Option<PathBuf>,
    },
    /// List the latest runs
    Runs,
    /// List the latest webhooks, and what came of each
    Deliveries,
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
