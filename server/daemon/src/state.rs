//! What the routes share: the runtime, and whether the daemon should go on.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use axum::http::Extensions;
use rewarm_api::{Code, Context, Keys, SessionId, Shutdown};
use rewarm_images::Reporter;
use rewarm_leases::Runtime;
use rewarm_machine::{Clock, Programs, lock};
use rewarm_records::Records;
use rewarm_sessions::Sessions;
use rewarm_storage::Storage;
use rewarm_types::vm::VmState;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Access;
use crate::fleet::Peering;
use crate::metrics::Metrics;
use crate::settings::own::OwnSettings;
use crate::trusted_time::TrustedTime;
use crate::{Error, Listen, Result, Service};

/// How long a daemon that a command started stays with nothing to do.
const IDLE_LIMIT: Duration = Duration::from_secs(10 * 60);

/// How long a shutdown waits for requests whose clients have just finished or gone.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);

/// How to run a daemon.
pub struct Options {
    /// The data directory, as an absolute path.
    pub data_dir: PathBuf,
    /// The settings of whoever started it: its settings file, and those of the VMs that it starts unasked.
    pub context: Context,
    /// The models' keys, for turns whose caller brings none.
    pub keys: Keys,
    /// The programs that VMs need.
    pub programs: Programs,
    /// Whether a command started it. Such a daemon exits when idle, and gives way to a newer client.
    pub on_demand: bool,
    /// How new this program is. Later builds sort after earlier ones.
    pub build: String,
    /// Where to serve over TCP too.
    pub listen: Option<Listen>,
    /// Whether a signal has leased VMs paused. Otherwise they run on, for the next daemon.
    pub pause_on_exit: bool,
    /// What it serves beside its own API.
    pub services: &'static [&'static dyn Service],
    /// What its leases and its retention go by.
    pub clock: Arc<dyn Clock>,
}

/// What all requests and chores of one daemon share.
pub struct State {
    /// How it was started.
    pub options: Options,
    /// The database.
    pub records: Arc<Records>,
    /// The images and the VMs.
    pub runtime: Arc<Runtime>,
    /// The coding sessions.
    pub sessions: Arc<Sessions>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) own_settings: Arc<OwnSettings>,
    /// Present for a host among others.
    pub(crate) peering: Option<Peering>,
    /// Where it listens over TCP.
    pub(crate) url: Option<url::Url>,
    /// Builds, leases being made, commands, and sessions' turns. A shutdown waits for them.
    pub streams: TaskTracker,
    /// Cancelled when the daemon is to exit.
    pub stopping: CancellationToken,
    /// The time, as far as it can be trusted for deleting things.
    pub time: TrustedTime,
    pub(crate) life: Life,
    pub(crate) access: Access,
    pub(crate) metrics: Metrics,
    parts: Mutex<Extensions>,
}

/// What decides whether the daemon goes on.
pub(crate) struct Life {
    pub(crate) started: SystemTime,
    pub(crate) has_schedules: AtomicBool,
    /// Whether a path's image is about to be rebuilt, or is being.
    pub(crate) follows_path: AtomicBool,
    /// Set once a signal has come, while work in progress may still finish.
    pub(crate) is_draining: AtomicBool,
    /// Notified again and again while another daemon waits to take this one's place.
    successor_waits: Notify,
    last_use: Mutex<Instant>,
}

impl State {
    pub(crate) fn new(
        options: Options,
        own_settings: OwnSettings,
        runtime: Arc<Runtime>,
        url: Option<url::Url>,
        peering: Option<Peering>,
    ) -> Self {
        let metrics = Metrics::new();
        let observer = metrics.clone();
        runtime.observe(move |measure| observer.take(measure));
        let streams = TaskTracker::new();
        let stopping = CancellationToken::new();
        Self {
            records: Arc::clone(runtime.records()),
            sessions: Sessions::new(Arc::clone(&runtime), streams.clone(), stopping.clone()),
            storage: Storage::new(Arc::clone(runtime.host()), Arc::clone(runtime.catalog())),
            time: TrustedTime::new(Arc::clone(runtime.clock())),
            options,
            runtime,
            own_settings: Arc::new(own_settings),
            peering,
            url,
            streams,
            stopping,
            life: Life {
                started: SystemTime::now(),
                has_schedules: AtomicBool::new(false),
                follows_path: AtomicBool::new(false),
                is_draining: AtomicBool::new(false),
                successor_waits: Notify::new(),
                last_use: Mutex::new(Instant::now()),
            },
            access: Access::default(),
            metrics,
            parts: Mutex::default(),
        }
    }

    /// This daemon's one `T`, for what a single module or service keeps in memory.
    pub fn part<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        Arc::clone(lock(&self.parts).get_or_insert_default::<Arc<T>>())
    }

    /// Where people reach the web app.
    pub fn public_url(&self) -> Option<url::Url> {
        self.api_rules().url.or_else(|| self.url.clone())
    }

    /// A session's page in the web app.
    pub fn page_of(&self, session: SessionId) -> Option<String> {
        self.public_url().map(|url| format!("{url}#/sessions/{session}"))
    }

    /// Lets a request in, unless the daemon is stopping or should now give way to its client's build.
    pub fn admit(&self, client_build: Option<&str>) -> Result<()> {
        let outdated = client_build.is_some_and(|build| build > self.options.build.as_str());
        if outdated && self.options.on_demand && self.streams.is_empty() {
            self.stopping.cancel();
        }
        self.note_use();
        if self.stopping.is_cancelled() {
            Err(Error::new(Code::NoDaemon, "the daemon is exiting"))
        } else {
            Ok(())
        }
    }

    pub(crate) async fn shut_down(&self, request: Shutdown) -> Result<()> {
        if !request.force {
            let end_builds = async {
                loop {
                    self.life.successor_waits.notify_waiters();
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            };
            tokio::select! {
                drained = self.drain(DRAIN_LIMIT) => drained?,
                never = end_builds, if request.keep_vms => never,
            }
        }
        if request.force && !request.keep_vms {
            // A session would take the end of its VM for a crash, and boot another.
            self.stopping.cancel();
            self.runtime.stop_all().await;
        } else if !request.keep_vms {
            let unpaused = |error| Error::new(Code::Busy, format!("a leased VM cannot be paused: {error}"));
            self.runtime.pause_all().await.map_err(unpaused)?;
        }
        self.stopping.cancel();
        Ok(())
    }

    /// Returns once a request is in a build while another daemon waits. Its client can ask that one, which goes on
    /// from what the build has cached.
    pub(crate) async fn giving_way(&self, report: &Reporter) -> Error {
        loop {
            self.life.successor_waits.notified().await;
            if report.is_building() {
                return Error::new(Code::NoDaemon, "another daemon is taking over, so the build was ended");
            }
        }
    }

    /// Waits for work in progress.
    pub(crate) async fn drain(&self, limit: Duration) -> Result<()> {
        let started = Instant::now();
        while !self.streams.is_empty() {
            if started.elapsed() > limit {
                return Err(Error::new(
                    Code::Busy,
                    "a build, a command, a session's turn or work on the store is in progress",
                ));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    fn note_use(&self) {
        *lock(&self.life.last_use) = Instant::now();
    }

    pub(crate) fn is_idle(&self) -> bool {
        if !self.streams.is_empty()
            || self.peering.is_some()
            || self.life.has_schedules.load(Ordering::SeqCst)
            || self.life.follows_path.load(Ordering::SeqCst)
            || self.runtime.warm_vms() > 0
            || self.runtime.list_here().iter().any(|vm| vm.state == VmState::Running)
        {
            self.note_use();
        }
        self.options.on_demand && lock(&self.life.last_use).elapsed() > IDLE_LIMIT
    }
}
