//! `disk serve` beside QEMU's servers: 4 KiB random reads and writes at depth 16.

mod data;
mod load;
mod servers;

use std::fs::{self, File};
use std::path::{Path, PathBuf, absolute};
use std::time::Duration;

use anyhow::Result;

use self::load::{Direction, Load};
use self::servers::{Protocol, Running, Setup};
use crate::samples::Samples;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A raw disk to serve, all of which is read and written [default: 1 GiB of made-up text and tables]
    #[arg(long, value_name = "FILE")]
    disk: Option<PathBuf>,
    /// How long each warm figure is measured for
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    time: Duration,
    /// How often each server takes its turn
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

/// The passes that each freshly started server gets, in order, and whether they are warm.
const PASSES: [(&str, Direction, bool); 4] = [
    ("first pass of reads", Direction::Read, false),
    ("warm reads", Direction::Read, true),
    ("first pass of writes", Direction::Write, false),
    ("warm writes", Direction::Write, true),
];

/// One server's results for one pass.
struct Figures {
    requests_per_s: Samples,
    cpu_us_per_request: Samples,
}

type Results = [Figures; PASSES.len()];

/// Measures the figures `nbd` and `vhost-user`.
pub(crate) fn run(
    rewarm: &Path,
    work: &Path,
    options: &Options,
    wanted: impl Fn(&str) -> bool,
) -> Result<()> {
    let work = absolute(work)?.join("serving");
    fs::create_dir_all(&work)?;
    let disk = match &options.disk {
        Some(disk) => absolute(disk)?,
        None => data::make(&work.join("disk.raw"))?,
    };
    let setup = Setup::new(rewarm, &work, &disk)?;
    for protocol in [Protocol::Nbd, Protocol::VhostUser] {
        if wanted(protocol.name()) {
            compare(&setup, protocol, &disk, options)?;
        }
    }
    Ok(())
}

fn compare(setup: &Setup, protocol: Protocol, disk: &Path, options: &Options) -> Result<()> {
    let empty = || {
        PASSES.map(|(name, ..)| Figures {
            requests_per_s: Samples::new(name),
            cpu_us_per_request: Samples::new(name),
        })
    };
    let (mut ours, mut theirs) = (empty(), empty());
    let missing = protocol.missing_peer_program();
    let disk_len = disk.metadata()?.len();
    for _ in 0..options.rounds {
        take_turn(setup.start_ours(protocol)?, protocol, disk_len, options, &mut ours)?;
        if missing.is_none() {
            // Both sides start with what they read in the page cache.
            std::io::copy(&mut File::open(disk)?, &mut std::io::sink())?;
            take_turn(setup.start_peer(protocol)?, protocol, disk_len, options, &mut theirs)?;
        }
    }

    let peer = protocol.peer();
    println!(
        "\n| {}, requests a second | rewarm | {peer} | ratio | rewarm, CPU µs each | {peer}, CPU µs each |",
        protocol.name()
    );
    println!("|---|---|---|---|---|---|");
    for (((name, ..), ours), theirs) in PASSES.iter().zip(&ours).zip(&theirs) {
        let [our_rate, their_rate] = [ours, theirs].map(|figures| figures.requests_per_s.percentile(50));
        let [our_cpu, their_cpu] = [ours, theirs].map(|figures| figures.cpu_us_per_request.percentile(50));
        let cells =
            [(our_rate, 0), (their_rate, 0), (our_rate / their_rate, 2), (our_cpu, 1), (their_cpu, 1)].map(
                |(value, digits)| if value.is_nan() { String::new() } else { format!("{value:.digits$}") },
            );
        println!("| {name} | {} |", cells.join(" | "));
    }
    println!("\nMedians of {} rounds, on a disk of {} MiB.", options.rounds, disk_len >> 20);
    if let Some(program) = missing {
        println!("{program} is not installed, so nothing was compared.");
    }
    Ok(())
}

fn take_turn(
    server: Running,
    protocol: Protocol,
    disk_len: u64,
    options: &Options,
    results: &mut Results,
) -> Result<()> {
    for ((_, direction, is_warm), figures) in PASSES.into_iter().zip(results) {
        // Writing out what an earlier pass left would otherwise go on during this one.
        nix::unistd::sync();
        let load = Load { direction, disk_len, time: is_warm.then_some(options.time) };
        let cpu_before = server.cpu_time()?;
        let (requests, elapsed) = match protocol {
            Protocol::Nbd => load.over_nbd(&server.socket)?,
            Protocol::VhostUser => load.over_vhost_user(&server.socket)?,
        };
        let cpu = server.cpu_time()? - cpu_before;
        figures.requests_per_s.push(requests as f64 / elapsed.as_secs_f64());
        figures.cpu_us_per_request.push(cpu.as_secs_f64() * 1e6 / requests as f64);
    }
    server.stop()
}
