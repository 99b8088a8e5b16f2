//! `rewarm serve`: the daemon's process.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rewarm_api::{Keys, Nothing, Shutdown, Status, routes};
use rewarm_daemon::{Daemon, Listen, Options, Service, failure};
use rewarm_machine::SystemClock;
use tokio::runtime::Builder;

use crate::arguments::DaemonOptions;
use crate::daemon::{self, Connection};
use crate::logging::start_logging;
use crate::programs::Embedded;
use crate::service::{catch_signals, raise_descriptor_limit};

/// What the daemon serves beside its own API.
pub(super) const SERVICES: &[&dyn Service] =
    &[&rewarm_e2b::E2b, &rewarm_integrations::Integrations, &rewarm_web::Web];

const MAX_LOG_BYTES: u64 = 8 * 1024 * 1024;
/// A debug build copies a request's future on the stack many times, and an overflow would end the daemon.
const STACK_BYTES: usize = 8 * 1024 * 1024;

pub(super) fn serve(connection: &Connection, options: DaemonOptions) -> Result<u8> {
    let DaemonOptions { listen, tls_cert, tls_key, log_format, pause_on_exit, on_demand } = options;
    let tls = tls_cert.map(|chain| (chain.clone(), tls_key.unwrap_or(chain)));
    // A daemon that a command starts inherits that command's variables, and must open no port unasked.
    let listen = listen.filter(|_| !on_demand).map(|address| Listen { address, tls });
    if on_demand {
        // SAFETY: this process has opened nothing yet. What it inherited would stay open for as long as
        // it runs, and might be a pipe or a lock that the command's caller waits for.
        unsafe { close_fds::close_open_fds(3, &[]) };
        nix::unistd::setsid().context("leaving the terminal")?;
    } else {
        start_logging(log_format);
    }
    raise_descriptor_limit()?;

    let embedded = Embedded::load(&connection.data_dir)?;
    let options = || Options {
        data_dir: connection.data_dir.clone(),
        context: connection.context.clone(),
        keys: Keys::from_env(),
        programs: embedded.programs(),
        on_demand,
        build: daemon::build(),
        listen: listen.clone(),
        pause_on_exit,
        services: SERVICES,
        clock: Arc::new(SystemClock),
    };
    let runtime = Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let lock = runtime.block_on(async {
        let daemon = match Daemon::start(options()).await.map_err(failure)? {
            Some(daemon) => daemon,
            None if on_demand => return Ok(None),
            None => {
                take_over(connection).await?;
                Daemon::start(options())
                    .await
                    .map_err(failure)?
                    .context("another daemon took the data directory")?
            }
        };
        let mut signalled = catch_signals()?;
        if on_demand {
            redirect_errors(&connection.data_dir.join("logs")).context("opening the daemon's log")?;
            start_logging(log_format);
        }
        anyhow::Ok(Some(daemon.serve(async || _ = signalled().await).await))
    })?;
    runtime.shutdown_background();
    // The lock is released by the exit, which is what `shutdown` waits for.
    std::mem::forget(lock);
    Ok(0)
}

/// Replaces a daemon that a command started. Its leased VMs carry over.
async fn take_over(connection: &Connection) -> Result<()> {
    if let Ok(Status { pid, on_demand, .. }) = connection.client.get(&routes::GET_STATUS, &Nothing {}).await {
        if !on_demand {
            bail!("a daemon already serves {}, as process {pid}", connection.data_dir.display());
        }
        connection.client.post(&routes::SHUT_DOWN, &Shutdown { force: false, keep_vms: true }).await?;
    }
    Ok(connection.client.wait_for_exit().await?)
}

/// This also closes the pipe on which the command that started the daemon waits.
fn redirect_errors(logs: &Path) -> Result<()> {
    let path = logs.join("daemon.log");
    fs::create_dir_all(logs)?;
    if fs::metadata(&path).is_ok_and(|metadata| metadata.len() > MAX_LOG_BYTES) {
        fs::rename(&path, logs.join("daemon.log.1"))?;
    }
    Ok(nix::unistd::dup2_stderr(File::options().create(true).append(true).open(path)?)?)
}
