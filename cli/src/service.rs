//! What the commands that keep running have in common.

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::arguments::LogFormat;

/// A log on a full disk is no reason to fail.
pub(crate) fn start_logging(format: LogFormat) {
    let logger =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    // The driver tells of each connection that an outage ends, and the daemon of the outage.
    let levels = Targets::new().with_default(LevelFilter::INFO).with_target("sqlx", LevelFilter::ERROR);
    // It is alone in telling of a misspelt parameter in `database_url`.
    let levels = levels.with_target("sqlx_postgres::options", LevelFilter::WARN);
    match format {
        LogFormat::Text => logger.finish().with(levels).init(),
        LogFormat::Json => logger.json().flatten_event(true).finish().with(levels).init(),
    }
}

/// Each connection, and each open pack, takes a descriptor.
pub(crate) fn raise_descriptor_limit() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}

/// From now on SIGINT and SIGTERM do not end the process. The result waits for the next of them.
pub(crate) fn catch_signals() -> Result<impl AsyncFnMut() -> Signal> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => Signal::SIGINT,
            _ = terminate.recv() => Signal::SIGTERM,
        }
    })
}
