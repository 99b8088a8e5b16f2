//! Development chores, run as `cargo xtask`.

mod lab;

use std::process::ExitCode;

use clap::Parser;

/// Tells a failure of the lab from one of the command that it ran.
const OWN_FAILURE: u8 = 125;

/// Development chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a command on an emulated host with working KVM, and pass on its output and status
    Lab(lab::Options),
    /// PID 1 inside the lab
    #[command(hide = true)]
    LabSupervisor { cpu: lab::Cpu },
    /// What stands in for virtio devices inside the Intel lab
    #[command(hide = true)]
    LabBridge(lab::BridgeOptions),
}

fn main() -> ExitCode {
    let status = match Task::parse() {
        Task::Lab(options) => lab::run(options),
        Task::LabSupervisor { cpu } => lab::supervise(cpu).map(|never| match never {}),
        Task::LabBridge(options) => lab::bridge(&options).map(|never| match never {}),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        OWN_FAILURE
    }))
}
