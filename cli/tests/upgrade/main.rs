//! A host and a fleet that the first release has filled, opened by this version. `make test-full` runs these, after
//! `scripts/released` has built that release.

mod filling;
mod kills;
#[path = "../sandbox/mod.rs"]
mod sandbox;
#[path = "../../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
#[allow(dead_code, reason = "the suite of sessions uses the rest")]
#[path = "../sessions/session.rs"]
mod session;
#[path = "../disks/stored_host.rs"]
mod stored_host;

use std::fs;
use std::process::Child;

use serde_json::json;

use crate::filling::{Filled, released};
use crate::kills::{CALLS, is_killed_at};
use crate::sandbox::postgres::Postgres;
use crate::sandbox::{Sandbox, eventually};
use crate::stored_host::{assert_listed, listings};

fn install_this_version(sandbox: &Sandbox) {
    fs::remove_file(sandbox.path("rewarm")).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_rewarm"), sandbox.path("rewarm")).unwrap();
}

/// Kills one daemon after the other, each at a later step than the last.
fn upgrade_with_kills(sandbox: &Sandbox, call: &str) {
    let kills = (1..).step_by(5).take_while(|&step| is_killed_at(sandbox, call, step)).count();
    assert!(kills > 1, "{kills} kills");
}

fn serve(sandbox: &Sandbox) -> Child {
    let log = fs::File::create(sandbox.path("served.log")).unwrap();
    let daemon = sandbox.rewarm_command(&["serve"]).stderr(log).spawn().unwrap();
    eventually("it listens", || {
        fs::read_to_string(sandbox.path("served.log")).unwrap().contains("listening on")
    });
    daemon
}

/// The one session has had four replies of 140 tokens, which count once, however often the upgrade was begun.
fn assert_booked(sandbox: &Sandbox) {
    let overview = sandbox.json(&["overview"]);
    assert_eq!(overview["models"], json!([{ "model": "anthropic/scripted", "tokens": 560, "cost": null }]));
    let days = overview["days"].as_array().unwrap();
    assert_eq!(days.iter().map(|day| day["sessions"].as_u64().unwrap()).sum::<u64>(), 1);
}

/// Its VMs run on.
fn stop(sandbox: &Sandbox, mut daemon: Child) {
    sandbox::signal(daemon.id(), nix::sys::signal::SIGTERM);
    let status = daemon.wait().unwrap();
    assert!(status.success(), "{status}: {}", fs::read_to_string(sandbox.path("served.log")).unwrap());
}

#[test]
fn a_host_opens_whole_though_its_upgrade_is_killed_again_and_again() {
    let sandbox = released();
    let mut filled = Filled::new(&sandbox);
    filled.start_a_vm();
    let before = listings(&sandbox);
    sandbox.kill_daemon();

    install_this_version(&sandbox);
    upgrade_with_kills(&sandbox, "pwrite64");
    assert_listed(&sandbox, &before);
    assert_booked(&sandbox);
    filled.use_all(&sandbox);
}

#[test]
fn a_fleet_opens_whole_once_every_earlier_daemon_has_stopped() {
    let (first, second) = (released(), released());
    let bucket = format!("file://{}", first.sh("mkdir bucket; realpath bucket").trim());
    let database = Postgres::shared().database();
    [&first, &second].iter().for_each(|host| host.name_fleet(&database, &bucket));
    let first_daemon = serve(&first);
    let mut filled = Filled::new(&first);
    filled.start_a_vm();
    let second_daemon = serve(&second);
    let before = listings(&first);

    stop(&first, first_daemon);
    install_this_version(&first);
    first.rewarm(&["serve"]).says(1, &["a daemon of an earlier version still runs", "stop every one"]);
    second.rewarm(&["disk", "list"]).ok();
    stop(&second, second_daemon);
    upgrade_with_kills(&first, "sendto");
    second.rewarm(&["serve"]).says(1, &["upgrade this one"]);

    install_this_version(&second);
    // The memory that was written by hand was on the first host alone, and now waits for approval.
    let memories = first.json(&["memory", "list"]);
    let by_hand = memories.as_array().unwrap().iter().find(|memory| memory["file"] == "everyone/by hand.md");
    first.rewarm(&["memory", "approve", by_hand.unwrap()["id"].as_str().unwrap()]).ok();
    assert_listed(&first, &before);
    eventually("the second has the names", || second.json(&["image", "list"])[0]["name"] == "app");
    assert_listed(&second, &before);
    assert_eq!(first.sh("find bucket -path '*secrets*' -type f"), "");
    assert_booked(&second);
    filled.use_all(&second);
}

#[test]
fn the_first_release_starts_on_no_data_directory_that_this_version_has_upgraded_made_or_restored() {
    let sandbox = released();
    sandbox.sh("mv rewarm earlier; head -c 1M /dev/urandom >disk.raw; ./earlier --data-dir upgraded disk import disk.raw a");
    sandbox.sh("./earlier --data-dir upgraded shutdown; touch rewarm");
    install_this_version(&sandbox);
    sandbox.sh(
        "./rewarm --data-dir made disk import disk.raw a; ./rewarm --data-dir upgraded backup copy
         ./rewarm --data-dir made shutdown; ./rewarm --data-dir upgraded shutdown; ./rewarm --data-dir restored restore copy",
    );
    for folder in ["upgraded", "made", "restored"] {
        sandbox.sh(&format!(
            "export REWARM_DATA_DIR={folder}; trap './rewarm shutdown' EXIT
             if ./earlier store gc; then exit 1; fi
             ./rewarm disk export a - | cmp - disk.raw"
        ));
    }
}

#[test]
fn a_kill_at_any_one_step_of_the_upgrade_loses_nothing() {
    let mut kills = 0;
    for call in CALLS {
        // The log is written a page at a time, so not each of those writes is tried.
        for step in (1..).step_by(if call == "pwrite64" { 7 } else { 1 }) {
            let (sandbox, listed) = stored_host::unpacked();
            if !is_killed_at(&sandbox, call, step) {
                break;
            }
            assert_listed(&sandbox, &listed);
            kills += 1;
        }
    }
    assert!(kills > 20, "{kills} kills");
    println!("{kills} kills");
}

#[test]
#[ignore = "it writes tests/stores/host-1.tar.gz, which is made once"]
fn store_a_host() {
    let sandbox = released();
    Filled::new(&sandbox);
    // Otherwise the schedule would one day be due, and change the stored host while it is looked at.
    sandbox.sh(r#"./rewarm shutdown; sed -i 's/"every": "[^"]*"/"every": "200years"/' "$REWARM_DATA_DIR/upkeep/app.json""#);
    sandbox.write("listed.json", &format!("{:#}", listings(&sandbox)));
    sandbox.sh(
        r#"./rewarm shutdown; cp -a "$REWARM_DATA_DIR" data
        (cd data; rm -rf cache store run mirrors daemon.lock logs/daemon.log vms/*/console.log)
        tar --create --sort=name --owner=0 --group=0 --numeric-owner data listed.json | gzip -9n >host.tar.gz"#,
    );
    fs::copy(sandbox.path("host.tar.gz"), stored_host::ARCHIVE).unwrap();
}
