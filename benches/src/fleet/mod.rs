//! A fleet on one machine. Each figure has a database and a bucket of its own.

mod hosts;
#[path = "../../../fleet/tests/members/postgres.rs"]
mod postgres;
#[path = "../../../cli/tests/fleet/relay.rs"]
mod relay;
#[path = "../../../blockstore/blockstore/tests/remote/seaweedfs.rs"]
mod seaweedfs;
mod sessions;

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use rewarm_blockstore::Store;
use rewarm_blockstore::remote::Parts;

use self::hosts::{Fleet, Host};
use crate::rebuilds::{MIB, ONE_SERVICE};
use crate::samples::{Samples, print_ratio, print_table};
use crate::subject::{FIRST_COMMAND, FIRST_OUTPUT, STANDARD, Subject};

const S3_DELAY: Duration = Duration::from_millis(20);
const APP: &str = "app";

pub(crate) async fn run(subject: &Subject, count: usize, wanted: impl Fn(&str) -> bool) -> Result<()> {
    if wanted("prefetched") {
        prefetched(subject, count.min(24)).await?;
    }
    if wanted("spreading") {
        spreading(subject, count.min(24))?;
    }
    if wanted("failover") {
        sessions::failover(subject, count.min(3))?;
    }
    if wanted("costs") {
        sessions::costs(subject, count.min(10))?;
    }
    Ok(())
}

/// A member whose image [`APP`] is a copy of an example.
fn founder(fleet: &Fleet<'_>) -> Result<Host> {
    let host = fleet.single("founder")?;
    host.bench.add(ONE_SERVICE, APP)?;
    fleet.join(host, "")
}

fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / MIB
}

/// The same image on a single host and on a member that has fetched it, in turns.
async fn prefetched(subject: &Subject, count: usize) -> Result<()> {
    subject.prepare(STANDARD)?;
    let fleet = Fleet::new(subject);
    let founder = fleet.single("founder")?;
    let remote = format!("file://{}/remote", founder.work.display());
    subject.rewarm(&["store", "push", STANDARD.name, &remote])?;
    founder.rewarm(&["store", "pull", STANDARD.name, &remote])?;
    drop(fleet.join(founder, "")?);
    let member = fleet.warm("member")?;
    nix::unistd::sync();

    let rows =
        |what: &str| ["a single host", "a member"].map(|host| Samples::new(format!("{what} on {host}")));
    let (mut restores, mut leases) = (rows("a restore"), rows("`vm start` and `vm exec`"));
    for _ in 0..count {
        for (index, host) in [subject, &member].into_iter().enumerate() {
            restores[index].time(host.request(STANDARD, &FIRST_COMMAND, FIRST_OUTPUT)).await;
            let lease = async {
                let vm = String::from_utf8(host.rewarm(&["vm", "start", STANDARD.name])?)?.trim().to_owned();
                host.rewarm(&["vm", "exec", &vm, "--", "true"]).map(|_| vm)
            };
            if let Some(vm) = leases[index].time(lease).await {
                host.rewarm(&["vm", "rm", &vm])?;
            }
        }
    }
    print_table(restores.iter().chain(&leases));
    for [single, member] in [restores, leases] {
        print_ratio(&member, &single);
    }
    Ok(())
}

/// What each rebuild sends and another host fetches, and empty hosts' starts before and after those rebuilds.
fn spreading(subject: &Subject, count: usize) -> Result<()> {
    let fleet = Fleet::new(subject);
    let builder = founder(&fleet)?;
    println!("\nThe first generation sent {:.1} MiB", mebibytes(builder.to_bucket.take().bytes_sent));
    empty_hosts(&fleet, &builder, "the first generation", count.min(10))?;

    let other = fleet.warm("other")?;
    let mut rows =
        ["added", "fetched by the other host", "sent by the builder"].map(|name| (name, Vec::new(), 0));
    for _ in 0..count {
        drop([builder.to_bucket.take(), other.to_bucket.take()]);
        builder.bench.commit(APP)?;
        builder.rewarm(&["image", "refresh"])?;
        let generation =
            |host: &Host| host.json(&["image", "show", APP]).map(|image| image["generation"].clone());
        hosts::until("the other host has it", || Ok(generation(&other)? == generation(&builder)?))?;
        rows[0].1.push(builder.bench.added(APP)?);
        for ((_, sizes, requests), host) in rows[1..].iter_mut().zip([&other, &builder]) {
            let traffic = host.to_bucket.take();
            sizes.push(mebibytes(traffic.bytes_sent + traffic.bytes_received));
            *requests += traffic.requests.len();
        }
    }
    println!(
        "\n| A rebuild's mean | MiB | requests | against what it added | at worst |\n|---|---|---|---|---|"
    );
    for (name, sizes, requests) in &rows {
        let [total, added] = [sizes, &rows[0].1].map(|sizes| sizes.iter().sum::<f64>());
        let worst = sizes.iter().zip(&rows[0].1).map(|(size, added)| size / added).fold(0.0, f64::max);
        let (size, requests) = (total / count as f64, *requests as f64 / count as f64);
        println!("| {name} | {size:.2} | {requests:.1} | {:.2} | {worst:.2} |", total / added);
    }
    other.rewarm(&["host", "drain"])?;
    empty_hosts(&fleet, &builder, &format!("the generation after {count} rebuilds"), count.min(10))
}

/// Each has only its daemon running. `builder` is drained meanwhile, or the command would be sent there.
fn empty_hosts(fleet: &Fleet<'_>, builder: &Host, what: &str, count: usize) -> Result<()> {
    builder.rewarm(&["host", "drain"])?;
    let (mut samples, mut requests, mut bytes, mut needed) =
        (Samples::new(format!("an empty host, {what}")), 0, 0, 0);
    for _ in 0..count {
        let mut host = fleet.empty("empty")?;
        nix::unistd::sync();
        host.to_bucket.delay(S3_DELAY);
        host.to_bucket.take();
        samples.record(Instant::now(), host.rewarm(&[&["run", APP, "--"], &FIRST_COMMAND[..]].concat()));
        let traffic = host.to_bucket.take();
        (requests, bytes) = (requests.max(traffic.requests.len()), bytes.max(traffic.bytes_received));
        host.rewarm(&["host", "drain"])?;
        host.kill()?;
        needed = stored_frames(fleet, &host)?;
    }
    print_table([&samples]);
    println!(
        "\nAt most {requests} requests and {:.1} MiB, {:.2} times the {:.1} MiB of its memory's and recorded blocks' frames",
        mebibytes(bytes),
        bytes as f64 / needed as f64,
        needed as f64 / MIB
    );
    builder.rewarm(&["host", "drain", "--undo"]).map(drop)
}

/// The host has no daemon.
fn stored_frames(fleet: &Fleet<'_>, host: &Host) -> Result<u64> {
    let record = fleet.record_of(APP)?;
    let current =
        record["generations"].as_array().and_then(|all| all.last()).context("it has no generation")?;
    let [disk, reads, memory] = ["disk", "reads", "memory"].map(|part| &current["snapshot"][part]);
    let parts: Parts =
        serde_json::from_value(serde_json::json!({ "disk": disk, "reads": reads, "whole": [memory] }))?;
    Ok(parts.ahead_bytes(&Store::open(&host.data_dir())?)?)
}
