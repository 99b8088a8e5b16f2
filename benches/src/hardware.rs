//! The `kvm` engine's figures.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use crate::firecracker::{Equipment, Snapshot};
use crate::samples::{Samples, print_comparisons, print_table};
use crate::subject::{FIRST_COMMAND, FIRST_OUTPUT, Phases, SMALL, Subject};

const CROWD: usize = 50;
/// These let the daemon start its next blank process, and a crowd's VMs end, before the other side's turn.
const BLANK_START: Duration = Duration::from_millis(300);
const CROWD_END: Duration = Duration::from_secs(3);

/// Ours and Firecracker's restores, alternating: with no process started ahead, and then with a blank one.
pub(crate) async fn peer(subject: &Subject, firecracker: Option<&Path>, count: usize) -> Result<()> {
    let snapshot = prepare(subject, firecracker).await?;
    for (name, settings) in [("rewarm", "leases.blank_processes = 0"), ("rewarm, with a blank process", "")] {
        subject.configure(settings)?;
        subject.prepare(SMALL)?;
        let mut ours = Samples::new(name);
        let mut our_phases = Phases::new();
        let mut theirs = Samples::new("Firecracker");
        let mut their_phases = Phases::new();
        for _ in 0..count {
            our_phases.push(ours.time(subject.request(SMALL, &FIRST_COMMAND, FIRST_OUTPUT)).await);
            tokio::time::sleep(BLANK_START).await;
            if let Some(snapshot) = &snapshot {
                // The VM is ended after the clock has stopped, as ours is.
                their_phases.push(theirs.time(snapshot.restore()).await.map(|(_vm, phases)| phases));
            }
        }
        print_table(our_phases.0.iter().chain(their_phases.0.iter().filter(|_| snapshot.is_some())));
        print_comparisons([(&ours, &theirs)]);
    }
    Ok(())
}

/// Many restores at once, until the last has answered.
pub(crate) async fn crowd(subject: &Subject, firecracker: Option<&Path>, rounds: usize) -> Result<()> {
    let snapshot = prepare(subject, firecracker).await?;
    let copies = snapshot.iter().flat_map(|snapshot| (0..CROWD).map(|number| snapshot.in_a_crowd(number)));
    let copies = copies.collect::<Result<Vec<_>>>()?;
    subject.configure(&format!("leases.max_vms = {CROWD}"))?;
    let mut ours = Samples::new(format!("{CROWD} restores at once"));
    let mut theirs = Samples::new("Firecracker");
    for _ in 0..rounds {
        ours.time(try_join_all((0..CROWD).map(|_| subject.request(SMALL, &FIRST_COMMAND, FIRST_OUTPUT))))
            .await;
        tokio::time::sleep(CROWD_END).await;
        if snapshot.is_some() {
            // Each VM is ended once it has answered, as ours are.
            theirs.time(try_join_all(copies.iter().map(async |copy| copy.restore().await.map(drop)))).await;
            tokio::time::sleep(CROWD_END).await;
        }
    }
    print_comparisons([(&ours, &theirs)]);
    subject.configure("")
}

async fn prepare(subject: &Subject, firecracker: Option<&Path>) -> Result<Option<Snapshot>> {
    subject.prepare(SMALL)?;
    let Some(program) = firecracker else { return Ok(None) };
    let snapshot = Snapshot::of(subject, SMALL, program, Equipment::Bare).await?;
    subject.prepare(SMALL).map(|()| Some(snapshot))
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
