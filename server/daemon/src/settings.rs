//! Each request's settings, from `config.toml` and what the request brings.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rewarm_debian::Archive;
use rewarm_images::{Builder, Reporter, Settings};
use rewarm_network::{Injection, Level, Policy};
use rewarm_sessions::{Environment, Requester};
use rewarm_vmm::{Baseline, Limits};

use crate::access::rules::{self, Role};
use crate::api::{Asker, Caller, Context, EngineChoice, Keys, Target, User};
use crate::config::{ApiRules, Config, Network};
use crate::own_settings::Problem;
use crate::state::State;
use crate::{Code, Failure};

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
    /// The settings in the file that a request `named`, or else the daemon's last good ones.
    pub(crate) fn config(&self, named: Option<&Path>) -> Result<Config, Failure> {
        if let Some(named) = named.filter(|named| *named != self.own_settings.path()) {
            let config = self.own_settings.read_named(named)?;
            return self.check_membership(&config).map(|()| config);
        }
        // Anyone may see this, so it does not quote the file.
        let none = || {
            Failure::new(
                Code::BadConfig,
                "the daemon's settings have a mistake; `rewarm doctor` on its host shows it",
            )
        };
        self.own_settings.read(|config| self.check_membership(config)).config.ok_or_else(none)
    }

    /// Why the daemon's own file does not apply, if it is the one that a request `named` or that named none.
    pub(crate) fn settings_problem(&self, named: Option<&Path>) -> Option<Problem> {
        let is_own = named.is_none_or(|named| named == self.own_settings.path());
        is_own.then(|| self.own_settings.read(|config| self.check_membership(config)).problem).flatten()
    }

    fn check_membership(&self, config: &Config) -> Result<(), Failure> {
        if config.database_url.is_some() && self.member.is_none() {
            return Err(Failure::new(Code::BadConfig, crate::fleet::entering::UNJOINED));
        }
        Ok(())
    }

    /// `[api]`, or its defaults while there are no good settings, so that the API can still say so.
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
        let asker = context.asker.clone();
        let mut settings = self.settings(context, report).await?;
        if let (Target::Repository(request), Asker::Member(user), Builder::Confined(rights)) =
            (target, asker, &mut settings.builder)
        {
            rights.token = self.sessions.token(&user, &request.source).await?;
        }
        Ok(settings)
    }

    pub(crate) async fn environment(&self, Caller { context, keys }: Caller) -> Result<Environment, Failure> {
        let config = self.config(context.config.as_deref())?;
        let requester = Requester {
            user: if let Asker::Member(user) = &context.asker { user.clone() } else { User::admin() },
            is_admin: matches!(context.asker, Asker::Admin),
        };
        let kept = serde_json::to_string(&Context { credentials: Default::default(), ..context.clone() });
        Ok(Environment {
            context: kept.map_err(|error| Failure::new(Code::BadRequest, error))?,
            settings: self.settings(context, &Reporter::new(drop)).await?,
            options: config.for_sessions(),
            requester,
            confine: Arc::new(move |environment, task| rules::confine(&config, environment, task)),
            keys: keys.filter(|keys| keys.secrets().next().is_some()).unwrap_or_else(Keys::from_env),
        })
    }

    /// Applies the daemon's own settings, as they are now.
    pub(crate) fn refresh_rules(&self) {
        if let Ok(config) = self.config(None) {
            self.apply_own(&config);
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
        if matches!(context.asker, Asker::Admin)
            && let Some(Problem::Absent(failure)) = self.settings_problem(context.config.as_deref())
        {
            report.note(failure.message);
        }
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
        let builder = rules::builder(&config, Role::of(&context.asker));
        let addresses = context.environment.values().chain(&config.debian_mirror);
        let mirrors = addresses.flat_map(|setting| rewarm_network::mirrors_in(setting)).collect();
        let Network { allow, allow_private, listed_private_only, proxy, credentials } = config.network;
        let authority_file = self.options.data_dir.join(AUTHORITY_FILE);
        let injection = Injection { credentials, authority_file, ca_bundle: context.ca_bundle.clone() };
        let policy =
            Policy { listed_private_only, mirrors, allow_private, proxy, injection, ..Policy::default() };
        Ok(Settings {
            platform,
            policy: policy.narrowed(Level::Daemon, allow).narrowed(Level::Lease, context.allow),
            repositories: config.repositories,
            builder,
            limits,
            archive,
            ca_bundle: context.ca_bundle,
            environment: context.environment,
            rules: config.images,
            forge_tokens,
            registry_logins: context.registry_logins,
            context: serde_json::to_value(kept).map_err(|error| Failure::new(Code::BadRequest, error))?,
        })
    }
}
