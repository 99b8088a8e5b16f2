//! Each request's settings, from `config.toml` and what the request brings.

use std::path::Path;
use std::time::Duration;

use rewarm_agent_runtime::Rules as LeaseRules;
use rewarm_debian::Archive;
use rewarm_imagebuilder::{Reporter, Settings};
use rewarm_network::{Injection, Level, Policy};
use rewarm_session::Environment;
use rewarm_vmm::{Baseline, Limits};

use crate::Failure;
use crate::api::{Caller, Context, EngineChoice, Keys, Target};
use crate::config::{ApiRules, Config, Network};
use crate::state::State;

/// In the data directory.
pub(crate) const AUTHORITY_FILE: &str = "authority.pem";

/// What the settings say of every VM, whatever its repository.
#[derive(Debug)]
pub struct MachineSettings {
    /// Where the kernel and the bases come from.
    pub archive: Archive,
    /// What each VM may take of the host.
    pub limits: Limits,
    /// The CPU that guests get, in place of the host's own.
    pub cpu_baseline: Option<Baseline>,
    /// Whether VMs may run on a kernel without Landlock.
    pub allow_no_landlock: bool,
}

impl MachineSettings {
    pub(crate) fn new(config: &Config, context: &Context) -> Self {
        let archive = Archive {
            cache_dir: context.download_dir.clone().unwrap_or_else(rewarm_debian::default_cache_dir),
            mirror: config.debian_mirror.clone(),
            guest_kernel: config.guest_kernel.clone(),
        };
        Self {
            archive,
            limits: config.limits.clone(),
            cpu_baseline: config.cpu_baseline,
            allow_no_landlock: config.allow_no_landlock,
        }
    }

    /// Those of an empty `config.toml`.
    pub fn by_default(context: &Context) -> Self {
        Self::new(&Config::default(), context)
    }
}

impl State {
    /// The settings in the file that a request `named`, or else the daemon's.
    pub(crate) fn config(&self, named: Option<&Path>) -> Result<Config, Failure> {
        let config = Config::load(&self.options.data_dir, named.or(self.options.context.config.as_deref()))?;
        if config.database_url.is_some() && self.member.is_none() {
            return Err(Failure::new(crate::Code::BadConfig, crate::fleet::entering::UNJOINED));
        }
        Ok(config)
    }

    /// `[api]`, or its defaults while the settings have a mistake, so that the API can still say so.
    pub(crate) fn api_rules(&self) -> ApiRules {
        self.config(None).map(|config| config.api).unwrap_or_default()
    }

    /// How long a client may keep the daemon waiting.
    pub(crate) fn patience(&self) -> Duration {
        self.api_rules().client_timeout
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

    pub(crate) async fn environment(&self, Caller { context, keys }: Caller) -> Result<Environment, Failure> {
        let options = self.config(context.config.as_deref())?.for_sessions();
        let kept = serde_json::to_string(&Context { credentials: Default::default(), ..context.clone() });
        Ok(Environment {
            context: kept.map_err(|error| Failure::new(crate::Code::BadRequest, error))?,
            settings: self.settings(context, &Reporter::new(drop)).await?,
            options,
            keys: keys.filter(|keys| keys.secrets().next().is_some()).unwrap_or_else(Keys::from_env),
        })
    }

    /// Applies the daemon's own settings, as they are now. While they have a mistake, no paused VM expires.
    pub(crate) fn refresh_rules(&self) {
        match self.config(None) {
            Ok(config) => self.apply_own(&config),
            Err(_) => {
                self.runtime.set_rules(LeaseRules { keep_paused: Duration::MAX, ..self.runtime.rules() })
            }
        }
    }

    fn apply_own(&self, config: &Config) {
        self.runtime.set_rules(config.leases);
        self.runtime.host().allow_no_landlock(config.allow_no_landlock);
    }

    /// Settles a request's engine and settings, and says so if that means emulation.
    pub(crate) async fn settings(&self, context: Context, report: &Reporter) -> Result<Settings, Failure> {
        let config = self.config(context.config.as_deref())?;
        self.storage.store().use_credentials(&context.credentials);
        if context.config.is_none() {
            self.apply_own(&config);
        }
        let selection = self.runtime.host().select(context.engine).await?;
        if let Some(reason) = selection.fallback {
            report.note(format!("emulating with QEMU, which is slower: {reason}"));
        }
        let MachineSettings { archive, limits, cpu_baseline, .. } = MachineSettings::new(&config, &context);
        let platform = selection
            .platform
            .for_guests(cpu_baseline, limits.nested)
            .map_err(rewarm_machine::Error::from)?;
        let kept = Context { credentials: Default::default(), allow: None, ..context.clone() };
        let forge_tokens = config.forge_tokens();
        let Network { allow, allow_private, listed_private_only, proxy, credentials } = config.network;
        let authority_file = self.options.data_dir.join(AUTHORITY_FILE);
        let injection = Injection { credentials, authority_file, ca_bundle: context.ca_bundle.clone() };
        let policy = Policy { listed_private_only, allow_private, proxy, injection, ..Policy::default() };
        Ok(Settings {
            platform,
            policy: policy.narrowed(Level::Daemon, allow).narrowed(Level::Lease, context.allow),
            repositories: config.repositories,
            limits,
            archive,
            ca_bundle: context.ca_bundle,
            environment: context.environment,
            rules: config.images,
            forge_tokens,
            registry_logins: context.registry_logins,
            context: serde_json::to_value(kept)
                .map_err(|error| Failure::new(crate::Code::BadRequest, error))?,
        })
    }
}
