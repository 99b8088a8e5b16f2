//! Pausing, resuming, and getting at the work of a VM whose memory cannot go on.

use std::time::SystemTime;

use nix::sys::signal::Signal;

use crate::fixture::built;
use crate::sandbox::{Ran, Row, Sandbox, eventually, signal};

const STATE: &str = "redis-cli get mine; cat /root/file; uname -n";

fn work_in(sandbox: &Sandbox) -> String {
    let id = sandbox.start();
    sandbox.exec(&id, "redis-cli set mine memory; echo file >/root/file").ok();
    id
}

#[test]
fn a_client_that_stopped_reading_holds_up_neither_a_pause_nor_others_after_it() {
    let sandbox = built();
    let id = work_in(&sandbox);
    let stalled = sandbox.spawn_until_output(&["vm", "exec", &id, "--", "sh", "-c", "seq 200000; sleep 999"]);
    sandbox.vm(&["pause", &id]);
    assert_eq!(sandbox.vm_processes(), [""; 0]);
    assert_eq!(sandbox.exec(&id, "seq 100000 | tail -n 1; redis-cli get mine").ok(), "100000\nmemory\n");
    Ran(stalled.wait_with_output().unwrap()).says(125, &["was paused"]);
}

#[test]
fn what_cannot_be_resumed_is_refused_with_the_reason_and_boots_from_its_disk() {
    let sandbox = built();
    let id = work_in(&sandbox);
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox
        .edit_record(Row::Vm(&id), |record| record["origin"]["platform"]["model"] = "AnotherVendor".into());
    sandbox.exec(&id, "true").says(125, &["AnotherVendor", "vm resume"]);

    let snapshot = sandbox.vm(&["snapshot", &id]);
    sandbox.rewarm(&["vm", "start", &snapshot]).says(1, &["AnotherVendor", "--reboot"]);
    let rebooted = sandbox.vm(&["start", &snapshot, "--reboot"]);
    assert_eq!(sandbox.exec(&rebooted, STATE).ok(), format!("\nfile\n{rebooted}\n"));
}

#[test]
fn a_vm_that_died_keeps_what_it_had_flushed_and_boots_from_that() {
    let sandbox = built();
    let id = work_in(&sandbox);
    sandbox.vm(&["snapshot", &id]);
    sandbox.exec(&id, "echo later >>/root/file; sync").ok();
    let pid = sandbox.json(&["vm", "list"])[0]["pid"].as_u64().unwrap();
    sandbox.kill_daemon();
    signal(pid.try_into().unwrap(), Signal::SIGKILL);
    eventually("its processes are gone", || sandbox.vm_processes().is_empty());

    assert_eq!(sandbox.state_of(&id), "stopped");
    sandbox.exec(&id, "true").says(125, &["has stopped", "vm resume"]);
    sandbox.rewarm(&["store", "gc"]).ok();
    sandbox.rewarm(&["vm", "resume", &id]).says(0, &["from its disk"]);
    assert_eq!(sandbox.exec(&id, STATE).ok(), format!("\nfile\nlater\n{id}\n"));
}

mod engine {
    use super::*;

    #[test]
    fn shutdown_pauses_a_vm_which_then_needs_only_the_store_and_wakes_to_the_right_time() {
        let sandbox = built();
        let id = work_in(&sandbox);
        let machine_id = sandbox.exec(&id, "date -s yesterday >/dev/null; cat /etc/machine-id").ok();
        sandbox.rewarm(&["shutdown"]).ok();
        assert_eq!(sandbox.vm_processes(), [""; 0]);
        assert!(!sandbox.data(&format!("vms/{id}/overlay")).exists());

        // All that a host's restart may lose.
        for folder in ["cache", "run", "logs"] {
            std::fs::remove_dir_all(sandbox.data(folder)).unwrap();
        }
        sandbox.sh("./rewarm image rm app; ./rewarm store gc");
        assert_eq!(sandbox.state_of(&id), "paused");
        let snapshot = sandbox.vm(&["snapshot", &id]);
        assert_eq!((sandbox.state_of(&id), sandbox.vm_processes().len()), ("paused".to_owned(), 0));

        let before = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        sandbox.vm(&["resume", &id]);
        let script = format!(
            "{STATE}; cat /etc/machine-id; [ $(date +%s) -ge {} ] && ! dmesg | grep -Ei 'lockup|stall'",
            before - 2
        );
        assert_eq!(sandbox.exec(&id, &script).ok(), format!("memory\nfile\n{id}\n{machine_id}"));
        assert_eq!(sandbox.run(&snapshot, "redis-cli get mine").ok(), "memory\n");
    }
}
