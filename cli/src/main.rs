//! The `rewarm` command: arguments in, a request to the daemon, results and hints out.

// A client reads the arguments of a host's commands, only to say that it cannot run them.
#[cfg_attr(not(feature = "host"), allow(dead_code, unused_imports))]
mod arguments;
mod commands;
mod context;
mod copy_in;
mod copy_out;
mod daemon;
mod identity;
#[cfg(feature = "host")]
mod logging;
mod output;
mod percentiles;
#[cfg(feature = "host")]
mod programs;
mod progress;
mod server;
mod service;
#[cfg(feature = "host")]
mod starting;
mod terminal;
mod working_tree;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::{Arguments, Command, VmCommand};

/// The status of `run`, `vm exec` and the like when they fail themselves, apart from any that a command gives.
const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    let Arguments { global, command } = Arguments::parse();
    let passes_status_on = match &command {
        Command::Vm(VmCommand::Access(access)) => access.passes_status_on(),
        other => matches!(other, Command::Run(_) | Command::Test(_)),
    };
    let json = global.json;
    ExitCode::from(commands::dispatch(global, command).unwrap_or_else(|error| {
        output::report_failure(&error, json);
        if passes_status_on { OWN_FAILURE } else { 1 }
    }))
}
