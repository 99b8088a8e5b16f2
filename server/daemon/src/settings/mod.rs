//! Each request's settings, from `config.toml` and what the request brings.

pub mod automation;
pub mod config;
pub(crate) mod own;
#[cfg(test)]
mod reference;
pub mod slack;
pub(crate) mod stored;
pub(crate) mod vault;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rewarm_api::{Asker, Caller, Code, Context, EngineChoice, Target, User};
use rewarm_conda::Channel;
use rewarm_debian::Archive;
use rewarm_images::{Builder, Reporter, Settings};
use rewarm_machine::blocking;
use rewarm_network::{Injection, Level, Policy};
use rewarm_records::Change;
use rewarm_sessions::{Environment, Requester};
use rewarm_storage::wire;
use rewarm_vmm::{Baseline, Limits};

use crate::access::rules::{self, Role};
use crate::settings::config::{ApiRules, Config, Network};
use crate::settings::own::Problem;
use crate::state::State;
use crate::{Error, Result};

/// The certificate authority that guests trust, in the data directory.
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

    /// The settings that an empty `config.toml` gives.
    pub fn by_default(context: &Context) -> Self {
        Self::new(&Config::default(), context)
    }
}

impl State {
    /// The daemon's last good settings.
    pub fn config(&self) -> Result<Arc<Config>> {
        // Anyone may see this, so it does not quote the file.
        let none = || {
            Error::new(
                Code::BadConfig,
                "the daemon's settings have a mistake; `rewarm doctor` on its host shows it",
            )
        };
        self.own_settings.current().config.ok_or_else(none)
    }

    /// The settings in the file that a request `named`, or else the daemon's.
    pub(crate) async fn config_for(&self, named: Option<&Path>) -> Result<Arc<Config>> {
        let Some(named) = named.filter(|named| *named != self.own_settings.path()) else {
            return self.config();
        };
        let own_settings = Arc::clone(&self.own_settings);
        let named = named.to_owned();
        let config = blocking(move || own_settings.read_named(&named)).await?;
        check_membership(&config, self.peering.is_some()).map(|()| Arc::new(config))
    }

    /// Why the daemon's own file does not apply, if it is the one that a request `named` or that named none.
    pub(crate) fn settings_problem(&self, named: Option<&Path>) -> Option<Problem> {
        let is_own = named.is_none_or(|named| named == self.own_settings.path());
        self.own_settings.current().problem.filter(|_| is_own)
    }

    /// Takes up any edit of the daemon's own file. It is parsed only if its text has changed.
    pub(crate) async fn refresh_settings(&self) {
        let own_settings = Arc::clone(&self.own_settings);
        let runtime = Arc::clone(&self.runtime);
        let is_member = self.peering.is_some();
        blocking(move || {
            let has_changed = own_settings.refresh(|config| check_membership(config, is_member));
            if let Some(config) = own_settings.current().config {
                runtime.set_rules(config.leases);
                runtime.host().keep_blanks(config.leases.blank_processes.into());
                runtime.host().allow_no_landlock(config.allow_no_landlock);
            }
            if has_changed {
                runtime.records().announce(Change::Settings);
            }
        })
        .await;
    }

    /// `[api]`, or its defaults while there are no good settings, so that the API can still say so.
    pub(crate) fn api_rules(&self) -> ApiRules {
        self.config().map(|config| config.api.clone()).unwrap_or_default()
    }

    /// How long a client may keep the daemon waiting.
    pub fn patience(&self) -> Duration {
        self.api_rules().client_timeout
    }

    /// Settles `auto` on the engine that a memory was saved on, if that can run here.
    pub async fn keeping_engine(&self, context: Context, engine: rewarm_types::vm::Engine) -> Context {
        let keeps =
            context.engine == EngineChoice::Auto && self.runtime.host().select(engine.into()).await.is_ok();
        if keeps { Context { engine: engine.into(), ..context } } else { context }
    }

    /// [`Self::settings`], for a VM of `target`.
    pub async fn settings_for(
        &self,
        target: &Target,
        mut context: Context,
        report: &Reporter,
    ) -> Result<Settings> {
        if let Target::Snapshot(id) = *target {
            let engine = self.records.snapshot(id).await?.snapshot.engine();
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

    pub(crate) async fn environment(&self, Caller { context, keys }: Caller) -> Result<Environment> {
        let config = self.config_for(context.config.as_deref()).await?;
        let requester = Requester {
            user: if let Asker::Member(user) = &context.asker { user.clone() } else { User::admin() },
            is_admin: matches!(context.asker, Asker::Admin),
        };
        let kept = serde_json::to_string(&Context { credentials: Default::default(), ..context.clone() });
        Ok(Environment {
            context: kept.map_err(|error| Error::new(Code::BadRequest, error))?,
            settings: self.settings(context, &Reporter::new(drop)).await?,
            options: self.session_options(&config),
            requester,
            confine: Arc::new(move |environment, task| rules::confine(&config, environment, task)),
            keys: self.keys_for(keys),
        })
    }

    /// Settles a request's engine and settings, and says so if that means emulation.
    pub async fn settings(&self, context: Context, report: &Reporter) -> Result<Settings> {
        let config = self.config_for(context.config.as_deref()).await?;
        self.storage.store().use_credentials(&wire::credentials(&context.credentials));
        if matches!(context.asker, Asker::Admin)
            && let Some(Problem::Absent(failure)) = self.settings_problem(context.config.as_deref())
        {
            report.note(failure.message);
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
        let fetcher = self.sessions.fetcher(self.session_options(&config));
        let builder = rules::builder(&config, Role::of(&context.asker));
        let addresses = context.environment.values().chain(&config.debian_mirror);
        let mirrors = addresses.flat_map(|setting| rewarm_network::mirrors_in(setting)).collect();
        let Network { allow, allow_private, listed_private_only, proxy, credentials } =
            config.network.clone();
        let authority_file = self.options.data_dir.join(AUTHORITY_FILE);
        let injection = Injection { credentials, authority_file, ca_bundle: context.ca_bundle.clone() };
        let policy =
            Policy { listed_private_only, mirrors, allow_private, proxy, injection, ..Policy::default() };
        Ok(Settings {
            platform,
            policy: policy.narrowed(Level::Daemon, allow).narrowed(Level::Lease, context.allow),
            repositories: self.repository_settings(&config),
            builder,
            limits,
            channel: Channel { cache_dir: archive.cache_dir.clone(), mirror: config.conda_mirror.clone() },
            archive,
            ca_bundle: context.ca_bundle,
            environment: context.environment,
            rules: config.images.clone(),
            fetcher,
            registry_logins: context.registry_logins,
            context: serde_json::to_value(kept).map_err(|error| Error::new(Code::BadRequest, error))?,
        })
    }
}

fn check_membership(config: &Config, is_member: bool) -> Result<()> {
    if config.database_url.is_some() && !is_member {
        return Err(Error::new(Code::BadConfig, crate::fleet::entering::UNJOINED));
    }
    Ok(())
}
