//! Stopping PostgreSQL, and then S3, for a minute each.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::hosts::{Fleet, Host, IS_MARKED, MARK};
use crate::sandbox::eventually;
use crate::sandbox::postgres::Postgres;
use crate::seaweedfs::Seaweedfs;
use crate::session::{Session, has, lacks};

const OUTAGE: Duration = Duration::from_secs(60);

fn works_on(host: &Host, vm: &str, since: Instant) {
    while since.elapsed() < OUTAGE {
        host.exec(vm, IS_MARKED).ok();
        std::thread::sleep(Duration::from_secs(3));
    }
}

#[test]
fn vms_run_on_turns_wait_nothing_moves_and_errors_name_the_service() {
    let (postgres, s3) = (Postgres::new(), Seaweedfs::new());
    let (fleet, model) = Fleet::on(&postgres, &s3);
    let (first, second) = (fleet.founder(""), fleet.warm_member(""));
    let (vm, session) = (second.start(), Session::played_by(&second, model).started(&["app", "Go"]));
    second.exec(&vm, MARK).ok();
    second.exec(&vm, IS_MARKED).ok();
    let snapshot = second.vm(&["snapshot", &vm]);
    session.shell(MARK);

    postgres.control("stop");
    let stopped = Instant::now();
    session.request().call("shell", json!({ "command": "echo once >>NOTES; cat NOTES" }));
    first.exec(&vm, "true").says(125, &["PostgreSQL"]);
    for command in
        [&["vm", "start", "app"][..], &["vm", "pause", &vm], &["session", "list"], &["host", "list"]]
    {
        second.rewarm(command).says(1, &["PostgreSQL"]);
    }
    eventually("it is not ready", || {
        first.sh(&format!("curl -s {}/health/ready", first.url)).contains("PostgreSQL")
    });
    first.run("app", "true").ok();
    works_on(&second, &vm, stopped);
    postgres.control("start");
    // A reply that could not be logged is asked for again.
    if !session.news().contains("once") {
        session.shell("echo once >>NOTES; cat NOTES");
    }
    assert_eq!(session.news(), "once\n[exit status 0]");
    session.finish("Done.", "delivered");
    eventually("the other host is back", || first.exec(&vm, IS_MARKED).0.status.success());

    s3.stop();
    let stopped = Instant::now();
    // This is on the image's disk, and nothing has read it yet.
    let mut reading =
        second.rewarm_command(&["vm", "exec", &vm, "--", "cat", "/usr/share/common-licenses/GPL-3"]);
    let reading = reading.stdout(std::process::Stdio::null()).spawn();
    for command in [["vm", "snapshot", &session.vm()], ["vm", "pause", &session.vm()]] {
        second.rewarm(&command).says(1, &["s3://"]);
    }
    session.prompt("More");
    has(session.shell(IS_MARKED), &["[exit status 0]"]);
    session.finish("Done.", "answered");
    works_on(&first, &vm, stopped);
    s3.start();
    assert!(reading.unwrap().wait().unwrap().success());

    let transcript = session.verb("watch", &[]).ok();
    has(&transcript, &["s3://"]);
    lacks(&transcript, &["was lost"]);
    assert_eq!([&vm, &session.vm()].map(|vm| first.host_of(vm)), [&*second.id; 2]);
    second.rewarm(&["host", "drain"]).ok();
    for vm in [vm, session.vm(), first.vm(&["start", &snapshot])] {
        first.exec(&vm, IS_MARKED).ok();
    }
}

#[test]
fn a_turn_whose_vm_could_not_be_prepared_during_an_outage_goes_on() {
    let (postgres, s3) = (Postgres::new(), Seaweedfs::new());
    let (fleet, model) = Fleet::on(&postgres, &s3);
    let host = fleet.founder("");
    // The session's VM waits for a place, and gets one during the outage.
    host.configure("leases = { max_vms = 1, queue_timeout = '5m' }");
    host.start();
    let session = Session::played_by(&host, model).started(&["app", "Go"]);
    let first = session.request();
    std::thread::sleep(Duration::from_secs(3));
    postgres.control("stop");
    host.configure("");
    std::thread::sleep(Duration::from_secs(15));
    postgres.control("start");
    eventually("the database is back", || host.rewarm(&["session", "list"]).0.status.success());

    first.call("shell", json!({ "command": "echo prepared" }));
    has(session.news(), &["prepared\n[exit status 0]"]);
    session.finish("Done.", "answered");
}
