//! Whether a restored guest's clocks are right.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rewarm_machine::Machine;
use rewarm_vmm::Platform;

use super::guest::probe;

/// The guest's wall clock is behind by as long as the time took to reach it, which is long on a busy emulator.
const WALL_TOLERANCE: Duration = Duration::from_secs(2);
const RATE_INTERVAL: Duration = Duration::from_secs(1);
const RATE_TOLERANCE: f64 = 0.01;

/// The guest's clocks at one moment.
pub(super) struct Reading {
    wall: Duration,
    monotonic: Duration,
    source: String,
    /// The moment lies within this, by the host's wall clock.
    host: Range<Duration>,
}

impl Reading {
    pub(super) async fn take(machine: &Machine) -> Result<Self> {
        let now = || SystemTime::UNIX_EPOCH.elapsed();
        let before = now()?;
        let printed = probe(machine, &["clocks"]).await?;
        let host = before..now()?;
        let [wall, monotonic, source] =
            printed.split(' ').collect::<Vec<_>>().try_into().ok().context("the guest printed no clocks")?;
        let time = |microseconds: &str| microseconds.parse().map(Duration::from_micros);
        Ok(Self { wall: time(wall)?, monotonic: time(monotonic)?, source: source.to_owned(), host })
    }
}

/// `saved` is from before the snapshot that `restored` came from.
pub(super) async fn check(restored: &Machine, saved: &Reading, platform: &Platform) -> Result<((), String)> {
    let first = Reading::take(restored).await?;
    tokio::time::sleep(RATE_INTERVAL).await;
    let second = Reading::take(restored).await?;
    judge(saved, &first, &second)?;
    let khz = platform.tsc_khz().unwrap_or_default();
    Ok((
        (),
        format!("right after a restore, and keeps pace; from {}, with a TSC of {khz} kHz", second.source),
    ))
}

fn judge(saved: &Reading, first: &Reading, second: &Reading) -> Result<()> {
    ensure!(first.monotonic > saved.monotonic, "the guest's monotonic clock went back at the restore");
    let allowed = first.host.start.saturating_sub(WALL_TOLERANCE)..first.host.end + WALL_TOLERANCE;
    ensure!(
        allowed.contains(&first.wall),
        "the guest's time is off by {:.1?}",
        first.wall.abs_diff(first.host.end)
    );

    let counted = second.monotonic.saturating_sub(first.monotonic);
    let least = second.host.start.saturating_sub(first.host.end);
    let most = second.host.end.saturating_sub(first.host.start);
    let allowed = least.mul_f64(1.0 - RATE_TOLERANCE)..most.mul_f64(1.0 + RATE_TOLERANCE);
    ensure!(allowed.contains(&counted), "the guest counted {counted:.3?} while the host counted {least:.3?}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(host_ms: u64, wall_ms: u64, monotonic_ms: u64) -> Reading {
        let [host, wall, monotonic] = [host_ms, wall_ms, monotonic_ms].map(Duration::from_millis);
        Reading { wall, monotonic, source: String::new(), host: host..host + Duration::from_millis(2) }
    }

    #[test]
    fn a_clock_that_went_back_was_not_set_or_runs_fast_is_named() {
        let verdict = |first, second| {
            judge(&reading(1000, 1000, 500), &first, &second)
                .err()
                .map(|error| error.to_string())
                .unwrap_or_default()
        };
        assert_eq!(verdict(reading(9000, 8990, 600), reading(10_000, 9990, 1601)), "");
        assert!(verdict(reading(9000, 9000, 100), reading(10_000, 10_000, 1100)).contains("went back"));
        assert!(verdict(reading(9000, 1100, 600), reading(10_000, 2100, 1600)).contains("off by 7.9s"));
        assert!(verdict(reading(9000, 9000, 600), reading(10_000, 10_050, 1650)).contains("counted 1.050s"));
    }
}
