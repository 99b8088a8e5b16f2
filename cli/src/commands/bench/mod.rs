//! `rewarm bench ...`.

#[cfg(feature = "host")]
mod agent;
mod restore;

use anyhow::Result;

use crate::arguments::BenchCommand;
use crate::daemon::Connection;
use crate::output::Printer;

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: BenchCommand) -> Result<u8> {
    match command {
        BenchCommand::Restore { target, count, argv } => {
            restore::restore(connection, printer, &target, count, argv).await
        }
        #[cfg(feature = "host")]
        BenchCommand::Agent(options) => agent::measure(connection, printer, &options).await,
        #[cfg(not(feature = "host"))]
        BenchCommand::Agent(_) => super::needs_host(),
    }
}
