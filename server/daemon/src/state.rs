//! What the routes share: the runtime, and whether the daemon should go on.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rewarm_fleet::Turns;
use rewarm_leases::{Runtime, VmState};
use rewarm_machine::Programs;
use rewarm_sessions::Sessions;
use rewarm_storage::Storage;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::access::Access;
use crate::api::{Context, ImageInfo, Name, Shutdown};
use crate::clock::Clock;
use crate::e2b::Sandboxes;
use crate::fleet::Member;
use crate::http::idempotency::InProgress;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::own_settings::OwnSettings;
use crate::presence::Presence;
use crate::{Code, Failure, Listen};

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
}

pub(crate) struct State {
    pub(crate) options: Options,
    pub(crate) own_settings: OwnSettings,
    pub(crate) clock: Clock,
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) member: Option<Member>,
    pub(crate) started: SystemTime,
    /// Builds, leases being made, commands, and sessions' turns.
    pub(crate) streams: TaskTracker,
    pub(crate) stopping: CancellationToken,
    pub(crate) has_schedules: AtomicBool,
    /// Held during a collection that the daemon began itself.
    pub(crate) collecting: tokio::sync::Mutex<()>,
    /// Set once a signal has come, while work in progress may still finish.
    pub(crate) is_draining: AtomicBool,
    /// Where it listens over TCP.
    pub(crate) url: Option<url::Url>,
    pub(crate) access: Access,
    pub(crate) in_progress: InProgress,
    pub(crate) inbox: Inbox,
    /// By automation, while an event becomes its run.
    pub(crate) firing: Turns<Name>,
    pub(crate) presence: Presence,
    /// What the store's owners would take apart, and when that was measured.
    pub(crate) unshared_bytes: tokio::sync::Mutex<Option<(Instant, u64)>>,
    pub(crate) metrics: Metrics,
    pub(crate) sandboxes: Sandboxes,
    pub(crate) base_repository: tokio::sync::OnceCell<rewarm_project::Source>,
    last_use: Mutex<Instant>,
}

impl State {
    pub(crate) fn new(
        options: Options,
        own_settings: OwnSettings,
        runtime: Arc<Runtime>,
        storage: Arc<Storage>,
        url: Option<url::Url>,
        member: Option<Member>,
    ) -> Self {
        let metrics = Metrics::new();
        let observer = metrics.clone();
        runtime.observe(move |measure| observer.take(measure));
        let (streams, stopping) = (TaskTracker::new(), CancellationToken::new());
        Self {
            sessions: Sessions::new(Arc::clone(&runtime), streams.clone(), stopping.clone()),
            options,
            own_settings,
            clock: Clock::new(),
            runtime,
            storage,
            member,
            started: SystemTime::now(),
            streams,
            stopping,
            has_schedules: AtomicBool::new(false),
            collecting: tokio::sync::Mutex::default(),
            is_draining: AtomicBool::new(false),
            url,
            access: Access::default(),
            in_progress: InProgress::default(),
            inbox: Inbox::default(),
            firing: Turns::default(),
            presence: Presence::default(),
            unshared_bytes: tokio::sync::Mutex::default(),
            metrics,
            sandboxes: Sandboxes::default(),
            base_repository: tokio::sync::OnceCell::new(),
            last_use: Mutex::new(Instant::now()),
        }
    }

    pub(crate) async fn pool(&self) -> Result<&sqlx::AnyPool, Failure> {
        Ok(self.runtime.database().pool().await?)
    }

    /// A record of upkeep that cannot be read is for the next build to report.
    pub(crate) fn describe_image(
        &self,
        image: &rewarm_records::Image,
        number: Option<u32>,
    ) -> Result<ImageInfo, Failure> {
        ImageInfo::new(
            image,
            number,
            self.runtime.images().upkeep(&image.name).ok().and_then(|record| record.last),
        )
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
        if !request.force {
            self.drain(DRAIN_LIMIT).await?;
        }
        if request.force && !request.keep_vms {
            // A session would take the end of its VM for a crash, and boot another.
            self.stopping.cancel();
            self.runtime.stop_all().await;
        } else if !request.keep_vms {
            let unpaused = |error| Failure::new(Code::Busy, format!("a leased VM cannot be paused: {error}"));
            self.runtime.pause_all().await.map_err(unpaused)?;
        }
        self.stopping.cancel();
        Ok(())
    }

    /// Waits for work in progress.
    pub(crate) async fn drain(&self, limit: Duration) -> Result<(), Failure> {
        let started = Instant::now();
        while !self.streams.is_empty() {
            if started.elapsed() > limit {
                return Err(Failure::new(
                    Code::Busy,
                    "a build, a command, a session's turn or work on the store is in progress",
                ));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    fn note_use(&self) {
        *self.last_use.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    pub(crate) fn is_idle(&self) -> bool {
        if !self.streams.is_empty()
            || self.member.is_some()
            || self.has_schedules.load(Ordering::SeqCst)
            || self.runtime.warm_vms() > 0
            || self.runtime.list().iter().any(|vm| vm.state == VmState::Running)
        {
            self.note_use();
        }
        self.options.on_demand
            && self.last_use.lock().unwrap_or_else(PoisonError::into_inner).elapsed() > IDLE_LIMIT
    }
}
