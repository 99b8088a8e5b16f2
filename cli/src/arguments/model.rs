//! `rewarm model ...`.

use clap::{Subcommand, ValueEnum};
use rewarm_api::ModelName;

#[derive(Subcommand)]
pub(crate) enum ModelCommand {
    /// Show which providers have a key in the daemon, and the models that it offers
    List,
    /// Store a provider's key in the daemon, encrypted; it is read from standard input
    Key {
        provider: ProviderArgument,
        /// The base URL of a gateway or a compatible server
        #[arg(long)]
        url: Option<String>,
        /// Remove the stored key
        #[arg(long, conflicts_with = "url")]
        forget: bool,
    },
    /// Choose the models to offer beside those in config.toml; the first is the default
    Offer {
        #[arg(value_name = "MODEL")]
        models: Vec<ModelName>,
    },
    /// Have a model make one tool call, with the daemon's key
    Try { model: ModelName },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ProviderArgument {
    Anthropic,
    Openai,
}
