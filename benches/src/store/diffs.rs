//! Making and applying the diff from each state of the series to the next.

use std::path::Path;

use anyhow::Result;

use super::host::{finish, time};
use super::keepers::Keeper;
use super::rewarm::{Rewarm, disk_name};
use super::series::{CHANGES, LAST, Series};
use super::{Bench, mebibytes, median};

const FORMATS: [&str; 2] = ["rewarm", "bdiff"];

/// A diff's size in MiB, and the milliseconds to make it and to apply it.
type Figures = [f64; 3];

/// One tool's figures for each change, from every round.
#[derive(Default)]
pub(super) struct Diffs([Vec<Figures>; LAST]);

impl Diffs {
    /// Records the diff that leads to `state`.
    pub(super) fn push(&mut self, state: usize, diff: &Path, make_s: f64, apply_s: f64) -> Result<()> {
        self.0[state - 1].push([mebibytes(diff.metadata()?.len()), make_s * 1000.0, apply_s * 1000.0]);
        Ok(())
    }

    fn medians(&self) -> [Figures; LAST] {
        let of = |rounds: &Vec<Figures>| [0, 1, 2].map(|at| median(rounds.iter().map(|round| round[at])));
        self.0.each_ref().map(of)
    }

    pub(super) fn total(&self) -> Figures {
        [0, 1, 2].map(|at| self.medians().iter().map(|change| change[at]).sum())
    }

    fn print(&self, tool: &str) {
        let rows = CHANGES.into_iter().zip(self.medians()).chain([("all three", self.total())]);
        for (change, [size, make_ms, apply_ms]) in rows {
            println!("| {tool} | {change} | {size:.2} MiB | {make_ms:.0} ms | {apply_ms:.0} ms |");
        }
    }
}

pub(super) fn compare(bench: &Bench, series: &Series, blockdiff: Option<&Diffs>) -> Result<()> {
    let mut results = FORMATS.map(|_| Diffs::default());
    for round in 1..=bench.rounds {
        eprintln!("Round {round} of {}: diffs", bench.rounds);
        let sender = Rewarm::new(bench)?;
        series.disks.iter().enumerate().try_for_each(|(state, disk)| sender.import(state, disk))?;
        for (format, results) in FORMATS.into_iter().zip(&mut results) {
            take_turn(bench, series, &sender, format, results)?;
        }
    }

    println!("\n| Diffs | of | size | make | apply |\n|---|---|---|---|---|");
    for (format, results) in FORMATS.into_iter().zip(&results) {
        results.print(&format!("rewarm, `--format {format}`"));
    }
    match blockdiff {
        Some(results) => results.print("blockdiff on XFS"),
        None => println!("| blockdiff on XFS | missing: no --blockdiff | | | |"),
    }
    println!("\nMedians of {} rounds. rewarm applies to a store that lacks the new blocks.", bench.rounds);
    Ok(())
}

fn take_turn(
    bench: &Bench,
    series: &Series,
    sender: &Rewarm,
    format: &str,
    results: &mut Diffs,
) -> Result<()> {
    // In the sender's store, applying would find every block already there.
    let receiver = Rewarm::new(bench)?;
    receiver.import(0, &series.disks[0])?;
    let dir = bench.folder()?;
    for state in 1..=LAST {
        let (base, target) = (disk_name(state - 1), disk_name(state));
        let diff = dir.path().join(&target);
        let mut make = sender.command(&["disk", "diff", "--format", format, &base, &target]);
        let make_s = time(&[sender.dir()], || finish(make.arg(&diff)))?;
        let mut apply = receiver.command(&["disk", "apply", "--base", &base]);
        let apply_s = time(&[receiver.dir(), &diff], || finish(apply.arg(&diff).arg(&target)))?;
        results.push(state, &diff, make_s, apply_s)?;
    }
    receiver.check(bench, LAST, &series.disks[LAST])
}
