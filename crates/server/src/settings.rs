//! Each request's settings, from `config.toml` and what the request brings.

use std::path::Path;

use rewarm_debian::Archive;
use rewarm_imagebuilder::{Reporter, Settings};
use rewarm_network::{Injection, Level, Policy};

use crate::Failure;
use crate::api::Context;
use crate::config::{Config, Network};
use crate::state::State;

/// In the data directory.
const AUTHORITY_FILE: &str = "authority.pem";

impl State {
    /// The settings in the file that a request `named`, or else the daemon's.
    pub(crate) fn config(&self, named: Option<&Path>) -> Result<Config, Failure> {
        Config::load(&self.options.data_dir, named.or(self.options.config.as_deref()))
    }

    /// Settles a request's engine and settings, and says so if that means emulation.
    pub(crate) async fn settings(&self, context: Context, report: &Reporter) -> Result<Settings, Failure> {
        let config = self.config(context.config.as_deref())?;
        let selection = self.runtime.host().select(context.engine).await?;
        if let Some(reason) = selection.fallback {
            report.note(format!("emulating with QEMU, which is slower: {reason}"));
        }
        let Network { allow, allow_private, listed_private_only, proxy, credentials } = config.network;
        let authority_file = self.options.data_dir.join(AUTHORITY_FILE);
        let injection = Injection { credentials, authority_file, ca_bundle: context.ca_bundle.clone() };
        let policy = Policy { listed_private_only, allow_private, proxy, injection, ..Policy::default() };
        Ok(Settings {
            platform: selection.platform,
            policy: policy.narrowed(Level::Daemon, allow).narrowed(Level::Lease, context.allow),
            repositories: config.repositories.into_iter().map(|(key, entry)| (key, entry.network)).collect(),
            limits: config.limits,
            archive: Archive {
                cache_dir: context.download_dir.unwrap_or_else(rewarm_debian::default_cache_dir),
                mirror: config.debian_mirror,
            },
            ca_bundle: context.ca_bundle,
            environment: context.environment,
        })
    }
}
