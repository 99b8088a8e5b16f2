//! A summary of measured times.

use serde::Serialize;

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Percentiles {
    pub(crate) min_ms: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p90_ms: f64,
    pub(crate) p99_ms: f64,
    pub(crate) max_ms: f64,
}

impl Percentiles {
    /// The percentiles by nearest rank, so that each is a time that was measured.
    pub(crate) fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let at = |percent: usize| {
            samples.get((samples.len() * percent).div_ceil(100).max(1) - 1).copied().unwrap_or(f64::NAN)
        };
        Self { min_ms: at(0), p50_ms: at(50), p90_ms: at(90), p99_ms: at(99), max_ms: at(100) }
    }
}
