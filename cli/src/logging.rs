//! The log of a command that keeps running.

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
