//! The daemon's life: taking the data directory, serving it, and letting go.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rewarm_agent_runtime::{Runtime, VmState};
use rewarm_debian::Archive;
use rewarm_imagebuilder::{Reporter, Settings};
use rewarm_machine::{Host, Programs};
use rewarm_network::Policy;
use tokio::net::UnixListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{Context, Shutdown};
use crate::config::Config;
use crate::{Code, Failure, routes, socket};

/// How long a daemon that a command started stays with nothing to do.
const IDLE_LIMIT: Duration = Duration::from_secs(10 * 60);

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);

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

/// A daemon that holds its data directory and listens.
pub struct Daemon {
    state: Arc<State>,
    listener: UnixListener,
    lock: File,
}

/// What the routes share.
pub(crate) struct State {
    pub(crate) options: Options,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) started: SystemTime,
    /// Builds, leases being made, and commands.
    pub(crate) streams: TaskTracker,
    pub(crate) stopping: CancellationToken,
    last_use: Mutex<Instant>,
}

impl Daemon {
    /// Takes the data directory. `None` if another daemon has it.
    pub async fn start(options: Options) -> Result<Option<Self>, Failure> {
        let data_dir = options.data_dir.clone();
        let lock = socket::open_lock(&data_dir).map_err(unusable(&data_dir))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(unusable(&data_dir)(error)),
        }
        let runtime = Runtime::open(Host::open(&data_dir, options.programs.clone())?).await?;
        let listener = socket::listen(&data_dir).map_err(unusable(&data_dir))?;
        tracing::info!("listening on {}", socket::path(&data_dir).display());
        let state = State {
            options,
            runtime,
            started: SystemTime::now(),
            streams: TaskTracker::new(),
            stopping: CancellationToken::new(),
            last_use: Mutex::new(Instant::now()),
        };
        Ok(Some(Self { state: Arc::new(state), listener, lock }))
    }

    /// Serves until `interrupt`, a shutdown request or idleness. Leased VMs go on running.
    ///
    /// Returns the data directory's lock. Clients take its release to mean that the store is closed, so
    /// keep it until the process ends.
    pub async fn serve(self, interrupt: impl Future<Output = ()>) -> File {
        let Self { state, listener, lock } = self;
        let requests = TaskTracker::new();
        let accept = |listener| {
            let stopped = state.stopping.clone().cancelled_owned();
            requests.spawn(
                axum::serve(listener, routes::router(&state)).with_graceful_shutdown(stopped).into_future(),
            );
        };
        accept(listener);

        let housekeeping = async {
            while !socket::is_unlinked(&lock) && !state.is_idle() {
                tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
                state.runtime.pause_expired().await;
                let data_dir = &state.options.data_dir;
                if !socket::path(data_dir).exists() && !socket::is_unlinked(&lock) {
                    socket::listen(data_dir)
                        .map_or_else(|error| tracing::warn!("cannot listen again: {error}"), accept);
                }
            }
        };
        tokio::select! {
            () = interrupt => {}
            () = state.stopping.cancelled() => {}
            () = housekeeping => {}
        }

        tracing::info!("stopping");
        state.stopping.cancel();
        _ = std::fs::remove_file(socket::path(&state.options.data_dir));
        let drained = async {
            for tracker in [&requests, &state.streams] {
                tracker.close();
                tracker.wait().await;
            }
            state.runtime.close().await;
        };
        // Neither a client that stopped reading nor a stuck download may keep the daemon.
        _ = tokio::time::timeout(Duration::from_secs(20), drained).await;
        lock
    }
}

fn unusable(data_dir: &Path) -> impl FnOnce(std::io::Error) -> Failure {
    move |error| {
        Failure::new(Code::Internal, format!("cannot use the data directory {}: {error}", data_dir.display()))
    }
}

impl State {
    /// Settles a request's engine and settings, and says so if that means emulation.
    pub(crate) async fn settings(&self, context: Context, report: &Reporter) -> Result<Settings, Failure> {
        let config = Config::load(
            &self.options.data_dir,
            context.config.as_ref().or(self.options.config.as_ref()).map(|path| &**path),
        )?;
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
                    return Err(Failure::new(Code::Busy, "a build or a command is in progress"));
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

    fn is_idle(&self) -> bool {
        if !self.streams.is_empty() || !self.live_leases().is_empty() {
            self.note_use();
        }
        self.options.on_demand
            && self.last_use.lock().unwrap_or_else(PoisonError::into_inner).elapsed() > IDLE_LIMIT
    }
}
