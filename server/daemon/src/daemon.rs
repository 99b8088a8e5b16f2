//! The daemon's life: taking the data directory, serving it, and letting go.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::middleware::{self, Next};
use rewarm_api::Code;
use rewarm_fleet::Catalog;
use rewarm_leases::Runtime;
use rewarm_machine::{Host, to_the_end};
use rewarm_records::Change;
use tokio::net::UnixListener;
use tokio_util::task::TaskTracker;

use crate::http::gate::Arrival;
use crate::http::{Listener, finishing_body};
use crate::settings::own::OwnSettings;
use crate::state::{Options, State};
use crate::{Error, Result, backup, chores, fleet, routes, socket};

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
const EXIT_LIMIT: Duration = Duration::from_secs(10);

/// A daemon that holds its data directory and listens.
pub struct Daemon {
    state: Arc<State>,
    listener: UnixListener,
    tcp: Option<Listener>,
    lock: File,
}

impl Daemon {
    /// Takes the data directory. `None` if another daemon has it.
    pub async fn start(options: Options) -> Result<Option<Self>> {
        let data_dir = options.data_dir.clone();
        let Some(lock) = take(&data_dir)? else { return Ok(None) };
        let tcp = match &options.listen {
            Some(listen) => Some(Listener::bind(listen).await?),
            None => None,
        };
        let own_settings = OwnSettings::open(&data_dir, options.context.config.as_deref());
        let (fleet, peering) = fleet::entering::enter_or_stay_alone(&options, &own_settings).await?;
        let host = Host::new(
            &data_dir,
            options.programs.clone(),
            Arc::clone(fleet.store()),
            Arc::clone(&options.clock),
        );
        let runtime = Runtime::open(host, Catalog::open(fleet).await?).await?;
        let url = tcp.as_ref().map(|tcp| tcp.url.clone());
        let state = Arc::new(State::new(options, own_settings, runtime, url, peering));
        state.refresh_settings().await;
        state.load_stored().await?;
        state.records.reserve_room().await;
        fleet::chores::begin(&state).await?;
        let listener = socket::listen(&data_dir).map_err(unusable(&data_dir))?;

        tracing::info!("listening on {}", rewarm_api::socket::path(&data_dir).display());
        state.url.iter().for_each(|url| tracing::info!("listening on {url}"));
        tracing::info!("the settings are those of {}", state.own_settings.path().display());
        Ok(Some(Self { state, listener, tcp, lock }))
    }

    /// Serves until a signal, a shutdown request or idleness. `signalled` waits for the next signal.
    ///
    /// Returns the data directory's lock. Clients take its release to mean that the store is closed, so
    /// keep it until the process ends.
    pub async fn serve(self, mut signalled: impl AsyncFnMut()) -> File {
        let Self { state, listener, tcp, lock } = self;
        let requests = TaskTracker::new();
        let router = routes::router(&state);
        let _membership = fleet::chores::start(&state, &router, &requests);
        if let Some(tcp) = tcp {
            requests.spawn(tcp.serve(Arc::clone(&state), router.clone(), requests.clone()));
        }
        let finish_body = |request, next: Next| finishing_body(request, |request| next.run(request));
        let router = router.layer(Extension(Arrival::Socket)).layer(middleware::from_fn(finish_body));
        let accept = |listener| {
            let stopped = state.stopping.clone().cancelled_owned();
            requests
                .spawn(axum::serve(listener, router.clone()).with_graceful_shutdown(stopped).into_future());
        };
        accept(listener);

        let housekeeping = async {
            while !socket::is_unlinked(&lock) {
                // It may never have run for long enough to collect by the clock.
                if state.is_idle() {
                    state.collect_or_warn().await;
                    if state.is_idle() {
                        break;
                    }
                }
                tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
                state.refresh_settings().await;
                let data_dir = &state.options.data_dir;
                let has_socket =
                    tokio::fs::try_exists(rewarm_api::socket::path(data_dir)).await.unwrap_or(false);
                if !has_socket && !socket::is_unlinked(&lock) {
                    socket::listen(data_dir)
                        .map_or_else(|error| tracing::warn!("cannot listen again: {error}"), accept);
                }
            }
        };
        let interrupt = async {
            signalled().await;
            tokio::select! {
                () = wind_down(&state) => {}
                () = signalled() => {}
            }
        };
        tokio::select! {
            () = interrupt => {}
            () = state.stopping.cancelled() => {}
            () = housekeeping => {}
            () = chores::run(&state) => {}
        }

        tracing::info!("stopping");
        state.stopping.cancel();
        _ = std::fs::remove_file(rewarm_api::socket::path(&state.options.data_dir));
        let drained = async {
            for tracker in [&requests, &state.streams] {
                tracker.close();
                tracker.wait().await;
            }
        };
        // Neither a client that stopped reading nor a stuck download may keep the daemon.
        _ = tokio::time::timeout(EXIT_LIMIT, drained).await;
        if state.options.pause_on_exit
            && state.life.is_draining.load(Ordering::SeqCst)
            && let Err(error) = state.runtime.pause_all().await
        {
            tracing::error!("a leased VM cannot be paused: {error}");
        }
        if let Ok(Err(error)) = tokio::time::timeout(EXIT_LIMIT, fleet::chores::leave(&state)).await {
            tracing::warn!("the fleet is not told of the exit: {error}");
        }
        _ = tokio::time::timeout(EXIT_LIMIT, state.runtime.close()).await;
        _ = tokio::time::timeout(EXIT_LIMIT, backup::copy_if_changed(&state)).await;
        lock
    }
}

/// Remote clients cannot start another daemon, so they get time to finish while readiness sends new ones elsewhere.
async fn wind_down(state: &Arc<State>) {
    state.life.is_draining.store(true, Ordering::SeqCst);
    state.records.announce(Change::Hosts);
    if state.peering.is_some() {
        let (state, deadline) = (Arc::clone(state), Instant::now() + state.api_rules().drain_timeout);
        let hand_over = async move {
            state.report_now().await?;
            if state.options.pause_on_exit { state.move_all(deadline).await.map(drop) } else { Ok(()) }
        };
        _ = to_the_end(hand_over).await.inspect_err(|failure| tracing::error!("{failure}"));
    }
    if state.url.is_some() {
        tracing::info!("waiting for work in progress; another signal ends it");
        _ = state.drain(state.api_rules().drain_timeout).await;
    }
}

/// Locks the data directory, and makes its folders. `None` if a daemon has it.
pub(crate) fn take(data_dir: &Path) -> Result<Option<File>> {
    let lock = rewarm_api::socket::open_lock(data_dir).map_err(unusable(data_dir))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(None),
        Err(TryLockError::Error(error)) => return Err(unusable(data_dir)(error)),
    }
    // Where mirrors were stored in a release, VM processes can read them.
    let exposed = data_dir.join("cache/mirrors");
    let mirrors = data_dir.join("mirrors");
    _ = std::fs::rename(&exposed, mirrors).or_else(|_| std::fs::remove_dir_all(exposed));
    // The data directory itself may be one that others can read.
    for name in ["vms", "state", "backup", "logs", "mirrors"] {
        socket::private_directory(&data_dir.join(name)).map_err(unusable(data_dir))?;
    }
    Ok(Some(lock))
}

fn unusable(data_dir: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| {
        Error::new(Code::Internal, format!("cannot use the data directory {}: {error}", data_dir.display()))
    }
}
