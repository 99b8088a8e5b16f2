//! `rewarm bench restore`: the latency of restores of the user's own image on the user's own host.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use rewarm_api::{Command, Outcome, Run, routes};
use serde::Serialize;

use crate::context;
use crate::daemon::Connection;
use crate::output::{Printer, listing};
use crate::percentiles::Percentiles;

/// Lets the previous VM end, so that each restore has the host to itself.
const PAUSE: Duration = Duration::from_millis(100);
const BUCKETS: u32 = 10;
const BAR_WIDTH: usize = 40;

#[derive(Serialize)]
struct Report {
    image: String,
    engine: String,
    count: u32,
    /// Failed restores are in `total`, with the time that they took to fail.
    failures: Vec<String>,
    total: Percentiles,
    phases: PhaseReport,
    histogram: Vec<Bucket>,
}

#[derive(Serialize)]
struct PhaseReport {
    restore: Percentiles,
    wake: Percentiles,
    command: Percentiles,
}

#[derive(Serialize)]
struct Bucket {
    from_ms: f64,
    count: usize,
}

pub(super) async fn restore(
    connection: &Connection,
    printer: Printer,
    target: &str,
    count: u32,
    argv: Vec<String>,
) -> Result<u8> {
    let command = Command { argv, ..Command::default() };
    let run = Run {
        test: false,
        cold: false,
        copy_in: Vec::new(),
        tree: None,
        context: connection.context.clone(),
        target: context::target(connection.is_remote, target, None)?,
        command,
    };
    // The first is not timed: it may start the daemon, build the image or fill the cache.
    let first = once(connection, &run).await?;
    connection.progress.silence();

    let mut totals = Vec::new();
    let mut phases = vec![];
    let mut failures = Vec::new();
    let bar = ProgressBar::new(count.into());
    for _ in 0..count {
        tokio::time::sleep(PAUSE).await;
        let start = Instant::now();
        let result = once(connection, &run).await;
        totals.push(start.elapsed().as_secs_f64() * 1000.0);
        match result {
            Ok(outcome) => phases.push(outcome.phases),
            Err(error) => failures.push(format!("{error:#}")),
        }
        bar.inc(1);
    }
    bar.finish_and_clear();

    let report = Report {
        image: first.vm.image.to_string(),
        engine: first.vm.engine.to_string(),
        count,
        histogram: histogram(&totals),
        total: Percentiles::of(totals),
        phases: PhaseReport {
            restore: Percentiles::of(phases.iter().map(|phases| phases.restore_ms).collect()),
            wake: Percentiles::of(phases.iter().map(|phases| phases.wake_ms).collect()),
            command: Percentiles::of(phases.iter().map(|phases| phases.command_ms).collect()),
        },
        failures,
    };
    printer.print(&report, describe)?;
    Ok(u8::from(!report.failures.is_empty()))
}

async fn once(connection: &Connection, run: &Run) -> Result<Outcome> {
    let outcome: Outcome = connection.follow(&routes::RUN, run).await?;
    if outcome.status != 0 {
        bail!("the command exited with status {}; `rewarm run` shows its output", outcome.status);
    }
    Ok(outcome)
}

fn histogram(samples: &[f64]) -> Vec<Bucket> {
    let Percentiles { min_ms, max_ms, .. } = Percentiles::of(samples.to_vec());
    let first = min_ms.floor();
    let width = ((max_ms - min_ms.floor()) / f64::from(BUCKETS)).floor() + 1.0;
    let bucket = |index| {
        let from_ms = first + width * f64::from(index);
        Bucket {
            from_ms,
            count: samples.iter().filter(|&&time| time >= from_ms && time < from_ms + width).count(),
        }
    };
    (0..BUCKETS).map(bucket).take_while(|bucket| bucket.from_ms <= max_ms).collect()
}

fn describe(report: &Report) -> String {
    let Report { image, engine, count, failures, total, phases, histogram } = report;
    let row = |(name, times): (&str, &Percentiles)| {
        let [min, p50, p90, p99, max] =
            [times.min_ms, times.p50_ms, times.p90_ms, times.p99_ms, times.max_ms]
                .map(|time| format!("{time:.1}"));
        [name.to_owned(), min, p50, p90, p99, max]
    };
    let rows = [
        ("total", total),
        ("  until the vCPUs run", &phases.restore),
        ("  until the guest answers", &phases.wake),
        ("  until the command ends", &phases.command),
    ];
    let tallest = histogram.iter().map(|bucket| bucket.count).max().unwrap_or(1);
    let bar = |Bucket { from_ms, count }: &Bucket| {
        format!("{from_ms:6} ms {count:5} {}\n", "#".repeat((count * BAR_WIDTH).div_ceil(tallest)))
    };
    format!(
        "{count} restores of {image} on {engine}, {} failed\n\n{}\n{}{}",
        failures.len(),
        listing(["ms", "min", "p50", "p90", "p99", "max"], rows.map(row)),
        histogram.iter().map(bar).collect::<String>(),
        failures.first().map_or_else(String::new, |failure| format!("\nThe first failure: {failure}")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_by_nearest_rank() {
        let expected =
            Percentiles { min_ms: 1.0, p50_ms: 150.0, p90_ms: 270.0, p99_ms: 297.0, max_ms: 300.0 };
        assert_eq!(Percentiles::of((1..=300).rev().map(f64::from).collect()), expected);
    }

    #[test]
    fn every_sample_is_in_exactly_one_bucket() {
        for samples in [vec![5.0], vec![10.0, 20.0], vec![0.2, 99.9, 100.0, 1234.5]] {
            assert_eq!(histogram(&samples).iter().map(|bucket| bucket.count).sum::<usize>(), samples.len());
        }
    }
}
