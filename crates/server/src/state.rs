//! What the routes share: the runtime, each request's settings, and whether the daemon should go on.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rewarm_agent_runtime::{Runtime, VmState};
use rewarm_debian::Archive;
use rewarm_imagebuilder::{Reporter, Settings};
use rewarm_machine::Programs;
use rewarm_network::Policy;
use rewarm_storage::Storage;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{Context, Shutdown};
use crate::config::Config;
use crate::{Code, Failure};

/// How long a daemon that a command started stays with nothing to do.
const IDLE_LIMIT: Duration = Duration::from_secs(10 * 60);

/// How long a shutdown waits for requests whose clients have just finished or gone.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

/// How to run a daemon.
pub struct Options {
    /// The data directory, as an absolute path.
    pub data_dir: PathBuf,
    /// A settings file to use in place of the data directory's.
    pub config: Option<PathBuf>,
    /// The programs that VMs need.
    pub programs: Programs,
    /// Whether a command started it. Such a daemon exits when idle, and gives way to a newer client.
    pub on_demand: bool,
    /// How new this program is. Later builds sort after earlier ones.
    pub build: String,
}

pub(crate) struct State {
    pub(crate) options: Options,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) started: SystemTime,
    /// Builds, leases being made, and commands.
    pub(crate) streams: TaskTracker,
    pub(crate) stopping: CancellationToken,
    last_use: Mutex<Instant>,
}

impl State {
    pub(crate) fn new(options: Options, runtime: Arc<Runtime>, storage: Arc<Storage>) -> Self {
        Self {
            options,
            runtime,
            storage,
            started: SystemTime::now(),
            streams: TaskTracker::new(),
            stopping: CancellationToken::new(),
            last_use: Mutex::new(Instant::now()),
        }
    }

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
        Ok(Settings {
            platform: selection.platform,
            policy: Policy { allow_private: config.network.allow_private, ..Policy::default() },
            archive: Archive {
                cache_dir: context.download_dir.unwrap_or_else(rewarm_debian::default_cache_dir),
                mirror: config.debian_mirror,
            },
            ca_bundle: context.ca_bundle,
            environment: context.environment,
        })
    }

    /// Lets a request in, unless the daemon is stopping or should now give way to its client's build.
    pub(crate) fn admit(&self, client_build: Option<&str>) -> Result<(), Failure> {
        let outdated = client_build.is_some_and(|build| build > self.options.build.as_str());
        if outdated && self.options.on_demand && self.streams.is_empty() {
            self.stopping.cancel();
        }
        self.note_use();
        if self.stopping.is_cancelled() {
            Err(Failure::new(Code::NoDaemon, "the daemon is exiting"))
        } else {
            Ok(())
        }
    }

    pub(crate) async fn shut_down(&self, request: Shutdown) -> Result<(), Failure> {
        let leases = if request.keep_vms { Vec::new() } else { self.live_leases() };
        if !request.force {
            if !leases.is_empty() {
                return Err(Failure::new(
                    Code::Busy,
                    format!("a shutdown would end leased VMs: {}", leases.join(", ")),
                ));
            }
            let deadline = Instant::now() + DRAIN_LIMIT;
            while !self.streams.is_empty() {
                if Instant::now() > deadline {
                    return Err(Failure::new(
                        Code::Busy,
                        "a build, a command or work on the store is in progress",
                    ));
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        for id in leases {
            self.runtime.remove(&id).await?;
        }
        self.stopping.cancel();
        Ok(())
    }

    fn live_leases(&self) -> Vec<String> {
        let vms = self.runtime.list().into_iter();
        vms.filter(|vm| vm.deadline.is_some() && vm.state != VmState::Stopped)
            .map(|vm| vm.id.to_string())
            .collect()
    }

    fn note_use(&self) {
        *self.last_use.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub(crate) fn is_idle(&self) -> bool {
        if !self.streams.is_empty() || !self.live_leases().is_empty() {
            self.note_use();
        }
        self.options.on_demand
            && self.last_use.lock().unwrap_or_else(PoisonError::into_inner).elapsed() > IDLE_LIMIT
    }
}
