//! Timings, failures included.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Lets the previous VM end, so that each restore has the host to itself.
const PAUSE: Duration = Duration::from_millis(150);

pub(crate) struct Samples {
    name: String,
    milliseconds: Vec<f64>,
    failures: usize,
}

impl Samples {
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), milliseconds: Vec::new(), failures: 0 }
    }

    pub(crate) fn push(&mut self, milliseconds: f64) {
        self.milliseconds.push(milliseconds);
    }

    /// Times one attempt. A failed one counts with the time that it took.
    pub(crate) async fn time<T>(&mut self, attempt: impl Future<Output = Result<T>>) -> Option<T> {
        tokio::time::sleep(PAUSE).await;
        let start = Instant::now();
        let result = attempt.await;
        self.record(start, result)
    }

    pub(crate) fn record<T>(&mut self, start: Instant, result: Result<T>) -> Option<T> {
        self.push(milliseconds_since(start));
        self.failures += usize::from(result.is_err());
        result.inspect_err(|error| eprintln!("{}: {error:#}", self.name)).ok()
    }

    /// By nearest rank.
    pub(crate) fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.milliseconds.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
    }
}

pub(crate) fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

pub(crate) fn print_table<'a>(rows: impl IntoIterator<Item = &'a Samples>) {
    print_rows(rows, 0);
}

pub(crate) fn print_fine_table<'a>(rows: impl IntoIterator<Item = &'a Samples>) {
    print_rows(rows, 1);
}

fn print_rows<'a>(rows: impl IntoIterator<Item = &'a Samples>, decimals: usize) {
    println!("\n| Milliseconds | p50 | p99 | worst | runs | failed |\n|---|---|---|---|---|---|");
    for row in rows {
        let [p50, p99, worst] = [50, 99, 100].map(|percent| row.percentile(percent));
        println!(
            "| {} | {p50:.decimals$} | {p99:.decimals$} | {worst:.decimals$} | {} | {} |",
            row.name,
            row.milliseconds.len(),
            row.failures
        );
    }
}

pub(crate) fn print_ratio(of: &Samples, to: &Samples) {
    println!("\nRatio of p50s, {} to {}: {:.2}", of.name, to.name, of.percentile(50) / to.percentile(50));
}

/// Compares each pair. The spread is that of the ratios of single rounds. A side that did not run is left out.
pub(crate) fn print_comparisons<'a>(pairs: impl IntoIterator<Item = (&'a Samples, &'a Samples)>) {
    println!(
        "\n| Milliseconds | p50 | against | p50 | ratio | spread | runs | failed |\n|---|---|---|---|---|---|---|---|"
    );
    for (of, to) in pairs.into_iter().filter(|(of, _)| !of.milliseconds.is_empty()) {
        let mut ratios = Samples::new("");
        of.milliseconds.iter().zip(&to.milliseconds).for_each(|(of, to)| ratios.push(of / to));
        let comparison = if to.milliseconds.is_empty() {
            " | | |".to_owned()
        } else {
            let ratio = of.percentile(50) / to.percentile(50);
            let [least, most] = [0, 100].map(|percent| ratios.percentile(percent));
            format!("{} | {:.0} | {ratio:.2} | {least:.2} to {most:.2}", to.name, to.percentile(50))
        };
        let failures = of.failures + to.failures;
        println!(
            "| {} | {:.0} | {comparison} | {} | {failures} |",
            of.name,
            of.percentile(50),
            of.milliseconds.len()
        );
    }
}
