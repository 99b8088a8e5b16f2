//! Nothing is deleted on weak evidence, and what nothing needs is freed unasked.

use std::fs;
use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGSTOP};
use serde_json::Value;

use crate::fixture::built;
use crate::sandbox::{Ran, Row, Sandbox, eventually, signal};

fn ids(sandbox: &Sandbox, kind: &str) -> Vec<Value> {
    sandbox.json(&[kind, "list"]).as_array().unwrap().iter().map(|each| each["id"].clone()).collect()
}

#[test]
fn a_paused_vm_outlasts_the_loss_of_the_settings_and_its_expiry_is_logged() {
    let sandbox = built();
    let id = sandbox.start();
    sandbox.vm(&["pause", &id]);
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox.age_pause(&id);
    let survives = || {
        assert_eq!(ids(&sandbox, "vm"), [&*id]);
        std::thread::sleep(Duration::from_secs(3));
        assert_eq!(ids(&sandbox, "vm"), [&*id]);
    };

    // With no settings, it is past its time, and within the grace period.
    survives();
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox.write("usual.toml", "leases.keep_paused = '100years'\nstore.expiry_grace = '1s'");
    let mut daemon = sandbox.rewarm_command(&["serve", "--config", "usual.toml"]).spawn().unwrap();
    eventually("it listens", || sandbox.data("run/daemon.sock").exists());
    sandbox.sh("mv usual.toml away.toml");
    survives();
    sandbox.rewarm(&["shutdown"]).ok();
    daemon.wait().unwrap();
    survives();
    sandbox.run("app", "true").says(0, &["usual.toml is missing or empty, so its last good settings hold"]);

    sandbox.write("usual.toml", "store.expiry_grace = '1s'");
    eventually("it is removed", || ids(&sandbox, "vm").is_empty());
    eventually("that is logged", || {
        fs::read_to_string(sandbox.data("logs/daemon.log"))
            .unwrap()
            .contains(&format!("removed {id}: it was paused"))
    });
}

#[test]
fn a_process_that_does_not_answer_a_new_daemon_is_waited_for_and_a_running_vm_can_be_rebooted() {
    let sandbox = built();
    let (id, other) = (sandbox.start(), sandbox.start());
    sandbox.exec(&id, "echo memory >/run/kept; echo disk >/root/kept").ok();
    let pid = sandbox.json(&["vm", "list"])[0]["pid"].clone();
    let signal_all = |how| sandbox.vm_processes().iter().for_each(|pid| signal(pid.parse().unwrap(), how));
    signal_all(SIGSTOP);
    let daemon = format!("/proc/{}/cwd", sandbox.json(&["status"])["pid"]);
    sandbox.kill_daemon();
    // The daemon's end makes the kernel send its stopped children SIGHUP and SIGCONT.
    eventually("the daemon is gone", || fs::read_link(&daemon).is_err());
    std::thread::sleep(Duration::from_millis(500));
    signal_all(SIGSTOP);
    assert_eq!(sandbox.state_of(&id), "running");
    let resume = sandbox.rewarm_command(&["vm", "resume", &id]).spawn().unwrap();
    sandbox.vm(&["rm", &other]);
    // By now the attempts to attach have filled the process's queue.
    std::thread::sleep(Duration::from_secs(7));
    signal_all(SIGCONT);
    Ran(resume.wait_with_output().unwrap()).ok();
    assert_eq!(sandbox.exec(&id, "cat /run/kept").ok(), "memory\n");
    assert_eq!(sandbox.json(&["vm", "list"])[0]["pid"], pid);

    sandbox.rewarm(&["vm", "resume", &id, "--reboot"]).says(0, &["booting"]);
    assert_eq!(sandbox.exec(&id, "cat /root/kept; test ! -e /run/kept").ok(), "disk\n");
    sandbox.vm(&["rm", &id]);
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn the_daemon_collects_by_the_clock_and_on_a_low_disk() {
    let sandbox = built();
    let pack_bytes = || {
        let packs = fs::read_dir(sandbox.data("store/packs")).unwrap().flatten();
        packs.flat_map(|pack| pack.metadata()).map(|pack| pack.len()).sum::<u64>()
    };
    for settings in ["store.collect_every = '1s'", "images.min_free = '1000TiB'"] {
        sandbox.configure("");
        let id = sandbox.start();
        sandbox.exec(&id, "head -c 16M /dev/urandom >/root/random").ok();
        let snapshot = sandbox.vm(&["snapshot", &id]);
        let full = pack_bytes();
        sandbox.vm(&["rm", &id]);
        sandbox.rewarm(&["snapshot", "rm", &snapshot]).ok();
        sandbox.configure(settings);
        eventually("the store shrinks", || pack_bytes() < full - (15 << 20));
    }
}

#[test]
fn a_damaged_record_affects_one_thing_which_can_be_removed() {
    let sandbox = built();
    let (id, other) = (sandbox.start(), sandbox.start());
    sandbox.exec(&id, "echo own >/root/file").ok();
    let snapshots = [&id, &other].map(|vm| sandbox.vm(&["snapshot", vm]));
    sandbox.sh("head -c 1M /dev/urandom >raw; ./rewarm disk import raw bad; ./rewarm disk import raw good");
    sandbox.kill_daemon();
    let whole = sandbox.record(Row::Snapshot(&snapshots[0])).to_string();
    for row in [Row::Vm(&id), Row::Snapshot(&snapshots[0]), Row::Name("bad")] {
        sandbox.set_record(row, "{\"vers");
    }
    let records = [&*id, &snapshots[0], "`bad`"];

    for (kind, record, good) in
        [("vm", 0, &*other), ("snapshot", 1, &snapshots[1]), ("disk", 2, "good"), ("image", 2, "app")]
    {
        let (listed, said) = sandbox.rewarm(&[kind, "list"]).exits(0);
        assert!(listed.contains(good) && said.contains(records[record]), "{listed}{said}");
    }
    sandbox.exec(&id, "true").says(125, &["damaged", &format!("rewarm vm rm {id}")]);
    let diagnosis = sandbox.rewarm(&["doctor"]).exits(1).0;
    assert!(records.iter().all(|record| diagnosis.contains(record)), "{diagnosis}");

    sandbox.vm(&["rm", &id]);
    sandbox.rewarm(&["disk", "rm", "bad"]).ok();
    sandbox.rewarm(&["store", "gc"]).says(0, &[&snapshots[0], "is kept"]);
    sandbox.set_record(Row::Snapshot(&snapshots[0]), &whole);
    assert_eq!(sandbox.run(&snapshots[0], "cat /root/file").ok(), "own\n");
    sandbox.vm(&["rm", &other]);
    sandbox.wait_until_no_vm_is_left();
    sandbox.rewarm(&["doctor"]).ok();
}

#[test]
fn a_damaged_database_is_named_at_once_and_its_copy_keeps_a_paused_vm_whole_and_a_running_ones_files() {
    let sandbox = built();
    let [running, paused] = [sandbox.start(), sandbox.start()];
    sandbox.exec(&paused, "echo memory >/run/kept").ok();
    sandbox.vm(&["pause", &paused]);
    let (copy, count) = (sandbox.data("backup/rewarm.sqlite"), "SELECT COUNT(paused_ms) FROM leased_vms");
    eventually("the copy has the pause", || copy.exists() && sandbox.sql(&copy, count) == "1");
    sandbox.exec(&running, "echo unsynced >/root/kept").ok();
    for length in ["6000", "50", "0"] {
        sandbox.kill_daemon();
        sandbox.sql(sandbox.data("state/rewarm.sqlite"), "PRAGMA wal_checkpoint(TRUNCATE)");
        sandbox.sh(&format!(r#"truncate -s {length} "$REWARM_DATA_DIR/state/rewarm.sqlite""#));
        for command in [&["session", "list"][..], &["vm", "start", "app"], &["store", "gc"]] {
            sandbox.rewarm(command).says(1, &["state/rewarm.sqlite", "is damaged", "rewarm restore"]);
        }
        assert!(sandbox.rewarm(&["doctor"]).exits(1).0.contains("is damaged"));
        sandbox.rewarm(&["restore"]).says(0, &[&format!("rewarm vm resume {running}")]);
    }
    assert_eq!(sandbox.exec(&paused, "cat /run/kept").ok(), "memory\n");
    sandbox.vm(&["resume", &running]);
    assert_eq!(sandbox.exec(&running, "cat /root/kept").ok(), "unsynced\n");
}

#[test]
fn a_backup_of_a_running_host_restores_its_image_snapshot_and_vms_elsewhere() {
    let (sandbox, elsewhere) = (built(), Sandbox::new(env!("CARGO_BIN_EXE_rewarm").as_ref()));
    let [running, paused] = [sandbox.start(), sandbox.start()];
    for id in [&running, &paused] {
        sandbox.exec(id, &format!("echo {id} >/run/kept")).ok();
    }
    let snapshot = sandbox.vm(&["snapshot", &paused]);
    sandbox.vm(&["pause", &paused]);
    let folder = elsewhere.path("my backup").display().to_string();
    let backup = sandbox.json(&["backup", &folder]);
    assert_eq!([&backup["names"], &backup["snapshots"], &backup["vms"]], [1, 1, 2]);
    assert_eq!(sandbox.state_of(&running), "running");
    sandbox.rewarm(&["shutdown", "--force"]).ok();

    elsewhere.rewarm(&["restore", &folder]).ok();
    for id in [&running, &paused] {
        assert_eq!(elsewhere.exec(id, "cat /run/kept").ok().trim(), id);
    }
    assert_eq!(elsewhere.run(&snapshot, "cat /run/kept").ok().trim(), paused);
    elsewhere.run("app", "redis-cli ping").ok();
}
