//! The daemon's life: taking the data directory, serving it, and letting go.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rewarm_agent_runtime::Runtime;
use rewarm_catalog::Catalog;
use rewarm_machine::Host;
use rewarm_storage::Storage;
use tokio::net::UnixListener;
use tokio_util::task::TaskTracker;

use crate::state::{Options, State};
use crate::{Code, Failure, chores, routes, socket};

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);

/// A daemon that holds its data directory and listens.
pub struct Daemon {
    state: Arc<State>,
    listener: UnixListener,
    lock: File,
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
        // The data directory itself may be one that others can read.
        for name in ["vms", "names", "snapshots", "upkeep", "state", "memories", "logs"] {
            socket::private_directory(&data_dir.join(name)).map_err(unusable(&data_dir))?;
        }
        let (host, catalog) = (Host::open(&data_dir, options.programs.clone())?, Catalog::open(&data_dir)?);
        let storage = Storage::new(Arc::clone(&host), Arc::clone(&catalog));
        let runtime = Runtime::open(host, catalog).await?;
        let listener = socket::listen(&data_dir).map_err(unusable(&data_dir))?;
        tracing::info!("listening on {}", socket::path(&data_dir).display());
        Ok(Some(Self { state: Arc::new(State::new(options, runtime, storage)), listener, lock }))
    }

    /// Serves until `interrupt`, a shutdown request or idleness. Leased VMs go on running.
    ///
    /// Returns the data directory's lock. Clients take its release to mean that the store is closed, so
    /// keep it until the process ends.
    pub async fn serve(self, interrupt: impl Future<Output = ()>) -> File {
        let Self { state, listener, lock } = self;
        state.refresh_rules();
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
                state.refresh_rules();
                state.runtime.enforce_leases();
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
            () = chores::run(&state) => {}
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
