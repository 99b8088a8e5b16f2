//! Snapshots, forks and clones. Each figure times whole `rewarm` processes.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::firecracker::{self, Equipment};
use crate::samples::{Samples, print_ratio, print_table};
use crate::subject::{Image, Subject};

const MIB: f64 = (1 << 20) as f64;

/// Two ways of changing about 50 MiB: as programs do, and so that nothing can be shared or compressed.
const CHANGES: [(&str, &str); 2] = [
    (
        "a Python heap",
        r#"python3 -c 'import os, time
held = [{"id": n, "name": os.urandom(4).hex()} for n in range(140_000)]
os.fork() or time.sleep(1e6)' >/dev/null 2>&1"#,
    ),
    ("random bytes", "head -c 50M /dev/urandom >/dev/shm/changed"),
];

/// A leased VM, which is removed when this is dropped.
struct Leased<'a> {
    subject: &'a Subject,
    id: String,
}

impl Subject {
    fn line(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8(self.rewarm(arguments)?)?.trim_end().to_owned())
    }

    fn lease(&self, arguments: &[&str]) -> Result<Leased<'_>> {
        Ok(Leased { subject: self, id: self.line(arguments)? })
    }

    /// Otherwise the next round would find its changes in the store.
    fn forget_snapshots(&self) -> Result<()> {
        for snapshot in self.json(&["snapshot", "list"])?.as_array().into_iter().flatten() {
            self.rewarm(&["snapshot", "rm", snapshot["id"].as_str().context("a snapshot has no id")?])?;
        }
        self.rewarm(&["store", "gc"]).map(drop)
    }
}

impl Leased<'_> {
    fn shell(&self, script: &str) -> Result<String> {
        self.subject.line(&["vm", "exec", &self.id, "--", "sh", "-c", script])
    }

    /// The pause and the whole command in milliseconds, then what changed and what was stored in MiB.
    fn snapshot(&self) -> Result<[f64; 4]> {
        let start = Instant::now();
        let taken = self.subject.json(&["vm", "snapshot", &self.id])?;
        let whole = crate::samples::milliseconds_since(start);
        let number = |name| taken[name].as_f64().unwrap_or(f64::NAN);
        Ok([number("pause_ms"), whole, number("changed_bytes") / MIB, number("added_bytes") / MIB])
    }
}

impl Drop for Leased<'_> {
    fn drop(&mut self) {
        _ = self.subject.rewarm(&["vm", "rm", &self.id]);
    }
}

/// A fresh VM's first snapshot after each kind of change and its second straight after, alternating with
/// Firecracker's diff snapshot after the same change.
pub(crate) async fn take(
    subject: &Subject,
    image: Image,
    firecracker: Option<&Path>,
    count: usize,
) -> Result<()> {
    subject.prepare(image)?;
    let peer = match firecracker {
        Some(program) => Some(firecracker::Snapshot::of(subject, image, program, Equipment::Bare).await?),
        None => None,
    };
    println!(
        "\n| Medians of {count} | pause, ms | durable, ms | changed, MiB | stored, MiB |\n|---|---|---|---|---|"
    );
    for (name, script) in CHANGES {
        let (mut first, mut second, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..count {
            subject.forget_snapshots()?;
            let vm = subject.lease(&["vm", "start", image.name])?;
            vm.shell(script)?;
            nix::unistd::sync();
            first.push(vm.snapshot()?);
            second.push(vm.snapshot()?);
            drop(vm);
            if let Some(peer) = &peer {
                let (pause, bytes) = peer.diff_after(script).await?;
                theirs.push([pause, pause, bytes as f64 / MIB, bytes as f64 / MIB]);
            }
        }
        for (label, rounds) in [("", first), (", straight after", second), (", Firecracker", theirs)] {
            let median = |column: usize| {
                let mut samples = Samples::new(name);
                rounds.iter().for_each(|round| samples.push(round[column]));
                samples.percentile(50)
            };
            if !rounds.is_empty() {
                let [pause, durable, changed, stored] = [0, 1, 2, 3].map(median);
                println!("| {name}{label} | {pause:.0} | {durable:.0} | {changed:.1} | {stored:.2} |");
            }
        }
    }
    subject.forget_snapshots()
}

/// `vm fork` and the child's first `vm exec`, of a VM that is as restored and of one with 50 MiB changed.
pub(crate) async fn fork(subject: &Subject, image: Image, count: usize) -> Result<()> {
    subject.prepare(image)?;
    for (name, script) in [("nothing", "true"), CHANGES[0]] {
        let parent = subject.lease(&["vm", "start", image.name])?;
        parent.shell(script)?;
        let (mut forks, mut restores) = (Samples::new(format!("fork after {name}")), Samples::new("restore"));
        for _ in 0..count {
            let fork = async {
                let child = subject.lease(&["vm", "fork", &parent.id])?;
                subject.rewarm(&["vm", "exec", &child.id, "--", "true"]).map(|_| child)
            };
            drop(forks.time(fork).await);
            restores.time(async { subject.rewarm(&["run", image.name, "--", "true"]) }).await;
        }
        print_table([&forks, &restores]);
        let pause = parent.snapshot()?[0];
        let ratio = forks.percentile(50) / (restores.percentile(50) + pause);
        println!("\nRatio of the fork to a restore plus a pause of {pause:.0} ms: {ratio:.2}");
    }
    subject.forget_snapshots()
}

/// The last of 50 snapshots that each add 1 MiB, and a first snapshot that adds all 50.
pub(crate) async fn chain(subject: &Subject, image: Image, count: usize) -> Result<()> {
    subject.prepare(image)?;
    let mut rows = Vec::new();
    for (name, snapshots, mebibytes) in [("the 50th snapshot", 50, 1), ("a first snapshot", 1, 50)] {
        let (vm, mut last) = (subject.lease(&["vm", "start", image.name])?, String::new());
        for _ in 0..snapshots {
            vm.shell(&format!("head -c {mebibytes}M /dev/urandom >>/dev/shm/changed"))?;
            last = subject.line(&["vm", "snapshot", &vm.id])?;
        }
        rows.push((last, Samples::new(name)));
    }
    for _ in 0..count {
        for (snapshot, samples) in &mut rows {
            samples.time(async { subject.rewarm(&["run", snapshot, "--", "true"]) }).await;
        }
    }
    print_table(rows.iter().map(|(_, samples)| samples));
    print_ratio(&rows[0].1, &rows[1].1);
    subject.forget_snapshots()
}

/// 50 idle VMs of one image, and how much of the image's memory file they hold between them.
pub(crate) fn clones(subject: &Subject, image: Image) -> Result<()> {
    subject.prepare(image)?;
    let vms = (0..50).map(|_| subject.lease(&["vm", "start", image.name])).collect::<Result<Vec<_>>>()?;
    for vm in &vms {
        ensure!(vm.shell("redis-cli ping")? == "PONG", "{} did not answer", vm.id);
    }
    let [mut mapped, mut shares, mut written, mut all] = [0.0; 4];
    for vm in subject.json(&["vm", "list"])?.as_array().into_iter().flatten() {
        let pid = &vm["pid"];
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
        for process in children.split_whitespace().chain([&*pid.to_string()]) {
            let mut is_guest_memory = false;
            for line in std::fs::read_to_string(format!("/proc/{process}/smaps"))?.lines() {
                let mut words = line.split_whitespace();
                let (field, size) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
                let mebibytes = size.parse().unwrap_or(0.0) / 1024.0;
                match (field, is_guest_memory) {
                    ("Rss:", true) => mapped += mebibytes,
                    ("Pss:", true) => shares += mebibytes,
                    ("Anonymous:", true) => written += mebibytes,
                    _ if !field.ends_with(':') => is_guest_memory = line.ends_with(".flat"),
                    _ => {}
                }
                all += if field == "Pss:" { mebibytes } else { 0.0 };
            }
        }
    }
    println!(
        "\nAll 50 answer. Clean guest memory: {:.0} MiB mapped by each, {:.0} MiB resident for all. \
         Each has written {:.1} MiB, and takes {:.0} MiB in all.",
        (mapped - written) / 50.0,
        shares - written,
        written / 50.0,
        all / 50.0
    );
    Ok(())
}
