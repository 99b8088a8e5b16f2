//! Sessions in a fleet: going on after their host's death, and what they cost its services.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::hosts::{Fleet, Host};
use super::{APP, founder, mebibytes};
use crate::samples::{Samples, print_table};
use crate::scripted::Request;
use crate::subject::Subject;

const SESSIONS_ON_A_HOST: usize = 5;
const CALLS_IN_A_TURN: usize = 20;
const IDLE: Duration = Duration::from_secs(20);
/// It changes a file, runs the repository's tests, and prints about 2 kB.
const WORK: &str = "date +%N >>notes; python3 -m pytest -q; head -c 1500 /dev/urandom | base64";

fn start(host: &Host) -> Result<String> {
    let id = host.rewarm(&["session", "new", APP, "Go", "--model", "anthropic/scripted"])?;
    Ok(String::from_utf8(id)?.trim().to_owned())
}

fn shell(request: Request, command: &str) {
    request.call("shell", json!({ "command": command }));
}

fn finish(host: &Host, id: &str, request: Request) -> Result<()> {
    request.say("Done.");
    host.rewarm(&["session", "watch", id]).map(drop)
}

/// From the kill, in the middle of each session's second turn, until its next command has run on the other host.
pub(super) fn failover(subject: &Subject, count: usize) -> Result<()> {
    let fleet = Fleet::new(subject);
    let (survivor, mut samples) =
        (founder(&fleet)?, Samples::new("a session runs again after its host is killed"));
    for _ in 0..count {
        let (mut doomed, mut ids) = (fleet.warm("doomed")?, Vec::new());
        for _ in 0..SESSIONS_ON_A_HOST {
            let id = start(&doomed)?;
            shell(fleet.model.next(), "echo kept >/root/mark");
            finish(&doomed, &id, fleet.model.next())?;
            doomed.rewarm(&["session", "prompt", &id, "More"])?;
            shell(fleet.model.next(), "sleep 1000");
            ids.push(id);
        }
        std::thread::sleep(Duration::from_secs(1));
        doomed.kill()?;
        let (killed, mut waiting) = (Instant::now(), Vec::new());
        while waiting.len() < ids.len() {
            let request =
                fleet.model.next_within(Duration::from_secs(120)).context("a session did not go on")?;
            if request.news().contains("host was lost") {
                shell(request, "cat /root/mark");
            } else {
                ensure!(request.news().starts_with("kept"), "{}", request.news());
                samples.push((request.arrived - killed).as_secs_f64() * 1000.0);
                waiting.push(request);
            }
        }
        waiting.into_iter().for_each(|request| request.say("Done."));
        for id in &ids {
            survivor.rewarm(&["session", "watch", id])?;
            survivor.rewarm(&["session", "rm", id])?;
        }
    }
    print_table([&samples]);
    Ok(())
}

/// What the capacity model is worked from. A row's traffic has the idle host's taken off.
pub(super) fn costs(subject: &Subject, count: usize) -> Result<()> {
    let fleet = Fleet::new(subject);
    let (leader, host) = (founder(&fleet)?, fleet.warm("member")?);
    println!(
        "\n| Each | PostgreSQL round trips | kB | S3 reads | MiB | S3 writes | MiB |\n|---|---|---|---|---|---|---|"
    );
    let measure =
        |name: &str, host: &Host, units: f64, idle: [f64; 2], work: &mut dyn FnMut() -> Result<()>| {
            drop([host.to_database.take(), host.to_bucket.take()]);
            let start = Instant::now();
            work()?;
            let (sql, s3, seconds) =
                (host.to_database.take(), host.to_bucket.take(), start.elapsed().as_secs_f64());
            let [trips, bytes] =
                [(sql.requests.len(), idle[0]), (sql.bytes_sent + sql.bytes_received, idle[1])]
                    .map(|(all, idle)| (all as f64 - idle * seconds) / units);
            let writes = s3.count("PUT");
            let [reads, writes] = [s3.requests.len() - writes, writes].map(|count| count as f64 / units);
            let [down, up] = [s3.bytes_received, s3.bytes_sent].map(|bytes| mebibytes(bytes) / units);
            println!(
                "| {name} | {trips:.1} | {:.1} | {reads:.1} | {down:.2} | {writes:.1} | {up:.2} |",
                bytes / 1000.0
            );
            anyhow::Ok([trips, bytes])
        };
    let mut wait = || {
        std::thread::sleep(IDLE);
        Ok(())
    };
    measure("second of the host that does the chores", &leader, IDLE.as_secs_f64(), [0.0; 2], &mut wait)?;
    let idle = measure("second of another idle host", &host, IDLE.as_secs_f64(), [0.0; 2], &mut wait)?;

    let (before, mut ids) = (fleet.database_bytes()?, Vec::new());
    measure(
        &format!("session of one turn with {CALLS_IN_A_TURN} tool calls"),
        &host,
        count as f64,
        idle,
        &mut || {
            for _ in 0..count {
                let id = start(&host)?;
                for call in 0..CALLS_IN_A_TURN {
                    shell(
                        fleet.model.next(),
                        if call == 0 { WORK } else { "head -c 1500 /dev/urandom | base64" },
                    );
                }
                finish(&host, &id, fleet.model.next())?;
                ids.push(id);
            }
            Ok(())
        },
    )?;
    measure("pause of such a session's VM", &host, count as f64, idle, &mut || {
        ids.iter().try_for_each(|id| {
            let session = host.json(&["session", "show", id])?;
            host.rewarm(&["vm", "pause", session["vm"].as_str().context("it has no VM")?]).map(drop)
        })
    })?;
    println!(
        "\nThe database grew by {:.0} kB for each session",
        (fleet.database_bytes()? - before) / count as f64 / 1000.0
    );
    Ok(())
}
