//! The options that narrow what one VM may reach.

use clap::Args;
use rewarm_api::{Context, HostPattern};

#[derive(Args)]
pub(crate) struct NetworkOptions {
    /// Reach only this host, such as pypi.org, *.example.com or db:5432; it can be repeated, and opens nothing that the settings close
    #[arg(long, value_name = "HOST")]
    allow: Vec<HostPattern>,
    /// Reach nothing
    #[arg(long, conflicts_with = "allow")]
    no_network: bool,
}

impl NetworkOptions {
    /// `context`, with these options in it.
    pub(crate) fn within(self, context: &Context) -> Context {
        let is_narrowed = self.no_network || !self.allow.is_empty();
        Context { allow: is_narrowed.then_some(self.allow), ..context.clone() }
    }
}
