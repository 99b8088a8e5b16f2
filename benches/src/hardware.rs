//! The `kvm` engine's figures.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::firecracker::Snapshot;
use crate::samples::{Samples, print_ratio, print_table};
use crate::subject::{FIRST_COMMAND, FIRST_OUTPUT, Phases, SMALL, Subject};

/// Ours and Firecracker's restores, alternating.
pub(crate) async fn peer(subject: &Subject, firecracker: Option<&Path>, count: usize) -> Result<()> {
    subject.prepare(SMALL)?;
    let snapshot = match firecracker {
        Some(program) => Some(Snapshot::of(subject, SMALL, program).await?),
        None => None,
    };
    subject.prepare(SMALL)?;

    let (mut ours, mut our_phases) = (Samples::new("rewarm"), Phases::new());
    let (mut theirs, mut their_phases) = (Samples::new("Firecracker"), Phases::new());
    for _ in 0..count {
        our_phases.push(ours.time(subject.request(SMALL, &FIRST_COMMAND, FIRST_OUTPUT)).await);
        if let Some(snapshot) = &snapshot {
            // The VM is ended after the clock has stopped, as ours is.
            their_phases.push(theirs.time(snapshot.restore()).await.map(|(_vm, phases)| phases));
        }
    }
    let our_rows = [&ours].into_iter().chain(&our_phases.0);
    if snapshot.is_some() {
        print_table(our_rows.chain([&theirs]).chain(&their_phases.0));
        print_ratio(&ours, &theirs);
    } else {
        print_table(our_rows);
        println!("\nNo Firecracker binary was given, so nothing was compared. Pass --firecracker PATH.");
    }
    Ok(())
}

/// The private memory of a VM process, guest pages included, after a command and a minute of idling.
pub(crate) fn idle(subject: &Subject) -> Result<()> {
    subject.prepare(SMALL)?;
    let vm = subject.json(&["vm", "start", SMALL.name])?;
    let id = vm["id"].as_str().context("the VM has no id")?;
    subject.rewarm(&["vm", "exec", id, "--", "true"])?;
    std::thread::sleep(Duration::from_secs(60));
    let status = std::fs::read_to_string(format!("/proc/{}/status", vm["pid"]))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")).context("there is no RssAnon")?;
    let kibibytes: f64 = line.trim_end_matches("kB").trim().parse()?;
    subject.rewarm(&["vm", "exec", id, "--", "redis-cli", "ping"])?;
    subject.rewarm(&["vm", "rm", id])?;
    println!("\nRssAnon after 60 idle seconds: {:.1} MiB", kibibytes / 1024.0);
    Ok(())
}
