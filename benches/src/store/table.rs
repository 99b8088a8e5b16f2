//! The series in each tool: what it takes to store, to import and to export.

use std::path::PathBuf;

use anyhow::Result;

use super::diffs::Diffs;
use super::host::{is_installed, time};
use super::keepers::{Borg, Keeper, Qcow2, Restic};
use super::rewarm::Rewarm;
use super::series::{LAST, Series};
use super::{Bench, mebibytes, median, sparse, verdict};

struct Tool {
    name: &'static str,
    /// What a peer needs installed.
    program: Option<&'static str>,
    start: fn(&Bench) -> Result<Box<dyn Keeper>>,
}

/// Ours, then the peers.
const TOOLS: [Tool; 4] = [
    Tool { name: "rewarm", program: None, start: |bench| Ok(Box::new(Rewarm::new(bench)?)) },
    Tool {
        name: "qcow2, zstd, backing chain",
        program: Some("qemu-img"),
        start: |bench| Ok(Box::new(Qcow2(bench.folder()?))),
    },
    Tool {
        name: "borg, fixed 64 KiB, zstd",
        program: Some("borg"),
        start: |bench| Ok(Box::new(Borg::new(bench.folder()?)?)),
    },
    Tool {
        name: "restic",
        program: Some("restic"),
        start: |bench| Ok(Box::new(Restic::new(bench.folder()?)?)),
    },
];

struct Column {
    title: &'static str,
    unit: &'static str,
    /// The most that our figure may be, as a multiple of the peer's.
    target: f64,
    /// The start of that peer's name, or nothing for whichever is best.
    peer: Option<&'static str>,
}

const COLUMNS: [Column; 5] = [
    Column { title: "first disk", unit: "MiB", target: 1.1, peer: Some("qcow2") },
    Column { title: "three later disks", unit: "MiB", target: 0.8, peer: None },
    Column { title: "import first", unit: "s", target: 0.5, peer: None },
    Column { title: "import later", unit: "s", target: 0.5, peer: Some("borg") },
    Column { title: "export last", unit: "s", target: 0.6, peer: None },
];

type Row = [f64; COLUMNS.len()];

pub(super) fn compare(bench: &Bench, series: &Series, blockdiff: Option<&Diffs>) -> Result<()> {
    let mut turns = TOOLS.map(|_| Vec::new());
    for round in 1..=bench.rounds {
        for (tool, turns) in TOOLS.iter().zip(&mut turns) {
            if tool.program.is_none_or(is_installed) {
                eprintln!("Round {round} of {}: {}", bench.rounds, tool.name);
                turns.push(take_turn(bench, tool, series)?);
            }
        }
    }
    let rows: [Row; _] =
        turns.map(|turns| std::array::from_fn(|column| median(turns.iter().map(|turn| turn[column]))));

    println!("\n| | {} |\n|---|---|---|---|---|---|", COLUMNS.map(|column| column.title).join(" | "));
    for (tool, row) in TOOLS.iter().zip(&rows) {
        if let Some(program) = tool.program.filter(|program| !is_installed(program)) {
            println!("| {} | missing: {program} is not installed | | | | |", tool.name);
            continue;
        }
        let cells = COLUMNS.iter().zip(row).map(|(Column { unit, .. }, value)| {
            format!("{value:.digits$} {unit}", digits = if *unit == "s" { 2 } else { 1 })
        });
        println!("| {} | {} |", tool.name, cells.collect::<Vec<_>>().join(" | "));
    }
    match blockdiff.map(Diffs::total) {
        Some([size, make_ms, _]) => {
            println!("| blockdiff on XFS | | {size:.1} MiB | | {make_ms:.0} ms, by reflink | |");
        }
        None => println!("| blockdiff on XFS | missing: no --blockdiff | | | | |"),
    }
    println!("\nMedians of {} rounds. The later disks' sizes and times are sums of all three.", bench.rounds);
    print_targets(&rows);
    Ok(())
}

fn take_turn(bench: &Bench, tool: &Tool, series: &Series) -> Result<Row> {
    let keeper = (tool.start)(bench)?;
    let import = |state: usize| {
        let source = &series.disks[state];
        time(&[source, keeper.dir()], || keeper.import(state, source))
    };
    let import_first = import(0)?;
    let first = mebibytes(keeper.stored_bytes()?);
    let import_later = (1..=LAST).map(import).sum::<Result<f64>>()?;
    let later = mebibytes(keeper.stored_bytes()?) - first;

    let output = bench.folder()?;
    let mut exported = PathBuf::new();
    let export = time(&[keeper.dir()], || keeper.export(LAST, output.path()).map(|file| exported = file))?;
    sparse::check_export(tool.name, &series.disks[LAST], &exported)?;
    Ok([first, later, import_first, import_later, export])
}

fn print_targets([ours, peers @ ..]: &[Row; TOOLS.len()]) {
    println!("\n| rewarm | compared with | ratio | target | |\n|---|---|---|---|---|");
    for (index, Column { title, target, peer, .. }) in COLUMNS.into_iter().enumerate() {
        let rival = (TOOLS[1..].iter().zip(peers))
            .map(|(tool, row)| (tool.name, row[index]))
            .filter(|(name, value)| !value.is_nan() && peer.is_none_or(|peer| name.starts_with(peer)))
            .min_by(|(_, left), (_, right)| left.total_cmp(right));
        let target_text = format!("≤ {target}× {}", peer.unwrap_or("the best"));
        match rival.map(|(name, value)| (name, ours[index] / value)) {
            Some((name, ratio)) => {
                println!("| {title} | {name} | {ratio:.2}× | {target_text} | {} |", verdict(ratio <= target));
            }
            None => println!("| {title} | | | {target_text} | not compared |"),
        }
    }
}
