//! Each request's settings, from `config.toml` and what the request brings.

use std::path::Path;

use rewarm_debian::Archive;
use rewarm_imagebuilder::{Reporter, Settings};
use rewarm_network::{Injection, Level, Policy};

use crate::Failure;
use crate::api::{Context, EngineChoice, Target};
use crate::config::{Config, Network};
use crate::state::State;

/// In the data directory.
const AUTHORITY_FILE: &str = "authority.pem";

impl State {
    /// The settings in the file that a request `named`, or else the daemon's.
    pub(crate) fn config(&self, named: Option<&Path>) -> Result<Config, Failure> {
        Config::load(&self.options.data_dir, named.or(self.options.config.as_deref()))
    }

    /// For `auto`, the engine that a memory was saved on comes first, if it can run here.
    pub(crate) async fn keeping_engine(&self, context: Context, engine: rewarm_vmm::Engine) -> Context {
        let keeps =
            context.engine == EngineChoice::Auto && self.runtime.host().select(engine.into()).await.is_ok();
        if keeps { Context { engine: engine.into(), ..context } } else { context }
    }

    pub(crate) async fn settings_for(
        &self,
        target: &Target,
        mut context: Context,
        report: &Reporter,
    ) -> Result<Settings, Failure> {
        if let Target::Snapshot(id) = *target {
            let engine = self.runtime.find_snapshot(id)?.snapshot.platform.engine();
            context = self.keeping_engine(context, engine).await;
        }
        self.settings(context, report).await
    }

    /// Settles a request's engine and settings, and says so if that means emulation.
    pub(crate) async fn settings(&self, context: Context, report: &Reporter) -> Result<Settings, Failure> {
        let config = self.config(context.config.as_deref())?;
        self.storage.store().use_credentials(&context.credentials);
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
