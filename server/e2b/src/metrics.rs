//! A sandbox's use of its CPUs, memory and disk. The guest is sampled when a client asks, so an idle one costs nothing.

use std::time::{Duration, SystemTime};

use axum::Json;
use rewarm_api::{Code, VmInfo, VmState};
use rewarm_daemon::access::Call;
use rewarm_daemon::http::Query;
use rewarm_daemon::{Error, Result};
use rewarm_guest::protocol::Command;
use rewarm_machine::lock;
use serde::{Deserialize, Serialize};

use crate::control;
use crate::record::Sandboxes;

/// An hour's worth, for a client that asks every five seconds.
const MAX_SAMPLES: usize = 720;
const MAX_REPORT_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(50);

/// Prints the CPUs' counters twice, the root file system's, and the memory's. It reads the first two with the shell
/// alone, so that starting programs is not what is measured.
const REPORT: &str =
    "sleep 0.5 & read -r line </proc/stat; echo $line; wait; read -r line </proc/stat; echo $line
    stat -f -c 'disk %S %b %f' /; cat /proc/meminfo";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Sample {
    timestamp: String,
    timestamp_unix: u64,
    cpu_count: u8,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    cpu_used_pct: f64,
    mem_used: u64,
    mem_total: u64,
    mem_cache: u64,
    disk_used: u64,
    disk_total: u64,
}

/// In seconds since 1970.
#[derive(Deserialize)]
pub(crate) struct Period {
    start: Option<u64>,
    end: Option<u64>,
}

/// Answers with a new sample, and with those that earlier calls took.
pub(crate) async fn list(call: Call, Query(period): Query<Period>) -> Result<Json<Vec<Sample>>> {
    let now = SystemTime::now();
    // The lock keeps a pause from coming between the look and the use, which would undo it.
    let (guard, vm, record) = control::locked(&call).await?;
    let is_running = record.end.is_some() && vm.state == VmState::Running;
    let workspace = if is_running { Some(call.use_vm().await?) } else { None };
    drop(guard);
    let latest = match workspace {
        Some(workspace) => Some(call.attend(sample(workspace.machine(), &vm, now)).await?),
        None => None,
    };

    let sandboxes = call.part::<Sandboxes>();
    let mut notes = lock(&sandboxes.notes);
    let samples = &mut notes.entry(vm.id).or_default().samples;
    samples.extend(latest);
    samples.drain(..samples.len().saturating_sub(MAX_SAMPLES));
    let wanted = period.start.unwrap_or(0)..=period.end.unwrap_or(u64::MAX);
    Ok(Json(samples.iter().filter(|sample| wanted.contains(&sample.timestamp_unix)).cloned().collect()))
}

async fn sample(machine: &rewarm_machine::Machine, vm: &VmInfo, time: SystemTime) -> Result<Sample> {
    let mut report = Vec::new();
    let run = machine.run(Command::new(["sh", "-c", REPORT]), None, |_, bytes| {
        report.extend(bytes.iter().take(MAX_REPORT_BYTES - report.len()));
    });
    let failure = |what: &str| Error::new(Code::VmFailed, format!("{} {what}", vm.id));
    tokio::time::timeout(PATIENCE, run)
        .await
        .map_err(|_| failure("did not report its metrics in time"))??;
    Ok(Sample {
        timestamp: humantime::format_rfc3339_seconds(time).to_string(),
        timestamp_unix: time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
        cpu_count: vm.cpus,
        usage: parse(&String::from_utf8_lossy(&report)).ok_or_else(|| {
            failure("cannot report its metrics, which takes `sh`, `sleep`, `stat` and `cat`")
        })?,
    })
}

/// The guest chooses these numbers, so no sum of them may overflow.
fn parse(report: &str) -> Option<Usage> {
    let rows = |name: &'static str| {
        report.lines().filter_map(move |line| {
            let mut words = line.split_whitespace();
            (words.next() == Some(name))
                .then(|| words.map_while(|word| word.parse().ok()).collect::<Vec<u64>>())
        })
    };
    let memory = |name| Some(rows(name).next()?.first()?.saturating_mul(1024));
    // The fourth and the fifth are idle time. Those after the eighth are part of the first two.
    let mut ticks = rows("cpu").map(|row| {
        let total: f64 = row.iter().take(8).map(|&ticks| ticks as f64).sum();
        let idle: f64 = row.iter().skip(3).take(2).map(|&ticks| ticks as f64).sum();
        (total - idle, total)
    });
    let (busy_before, total_before) = ticks.next()?;
    let (busy, total) = ticks.next()?;
    let share = (busy - busy_before) / (total - total_before).max(1.0);
    let &[block_bytes, blocks, free_blocks] = &rows("disk").next()?[..] else { return None };
    Some(Usage {
        cpu_used_pct: (share.clamp(0.0, 1.0) * 1e4).round() / 100.0,
        mem_used: memory("MemTotal:")?.saturating_sub(memory("MemAvailable:")?),
        mem_total: memory("MemTotal:")?,
        mem_cache: memory("Cached:")?,
        disk_used: blocks.saturating_sub(free_blocks).saturating_mul(block_bytes),
        disk_total: blocks.saturating_mul(block_bytes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_gives_its_usage_and_a_cut_one_gives_none() {
        let report = "cpu 10 0 10 100 0 0 0 0 5 0\ncpu 30 0 15 170 5 0 0 0 9 0\ndisk 4096 100 75\n\
                      MemTotal: 1000 kB\nMemAvailable: 600 kB\nSwapCached: 1 kB\nCached: 50 kB\n";
        let expected = Usage {
            cpu_used_pct: 25.0,
            mem_used: 409_600,
            mem_total: 1_024_000,
            mem_cache: 51_200,
            disk_used: 102_400,
            disk_total: 409_600,
        };
        assert_eq!(parse(report), Some(expected));
        assert_eq!(parse(&report[..70]), None);
        let huge = parse(&report.replace("4096", &u64::MAX.to_string())).unwrap();
        assert_eq!(huge.disk_total, u64::MAX);
    }
}
