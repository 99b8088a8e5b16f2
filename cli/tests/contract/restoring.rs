//! What a restored VM has, and what it does not share with its clones.

use std::collections::BTreeSet;
use std::time::SystemTime;

use crate::fixture::built;
use crate::sandbox::{Ran, engine, eventually};

#[test]
fn eight_runs_at_once_all_succeed_and_none_sees_anothers_writes() {
    let sandbox = built();
    // Each writes, then waits for its input to end, so all have written before any reads.
    let script = r#"echo $0 >>/shared; sync; redis-cli rpush seen $0; cat; echo 3 >/proc/sys/vm/drop_caches
        cat /shared; redis-cli lrange seen 0 -1"#;
    let runs: Vec<_> = std::thread::scope(|scope| {
        let sandbox = &sandbox;
        let start = |index: u32| {
            scope.spawn(move || {
                sandbox.spawn_until_output(&["run", "app", "--", "sh", "-c", script, &index.to_string()])
            })
        };
        (0..8).map(start).collect::<Vec<_>>().into_iter().map(|run| run.join().unwrap()).collect()
    });
    for (index, run) in runs.into_iter().enumerate() {
        assert_eq!(Ran(run.wait_with_output().unwrap()).ok(), format!("{index}\n{index}\n"));
    }
    assert_eq!(sandbox.run("app", "ls /shared 2>/dev/null; redis-cli llen seen").ok(), "0\n");
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn a_service_that_dies_is_started_again_and_orphans_are_reaped() {
    let sandbox = built();
    let id = sandbox.start();
    sandbox.exec(&id, "redis-cli shutdown nosave; (sleep 0.1 &)").ok();
    eventually("Redis answers again", || sandbox.exec(&id, "redis-cli ping").0.status.success());
    assert_eq!(
        sandbox
            .exec(&id, "redis-cli exists built; sleep 0.5; grep -l 'State:.Z' /proc/[0-9]*/status || true")
            .ok(),
        "0\n"
    );
    assert!(sandbox.rewarm(&["vm", "logs", &id]).ok().contains("==> service app\nserving\n"));
}

mod engine {
    use super::*;

    #[test]
    fn the_same_redis_process_still_holds_a_key_from_the_build() {
        let output = built()
            .run("app", "redis-cli get built; redis-cli info server | grep run_id; cat /var/steps")
            .ok();
        let lines: Vec<_> = output.lines().collect();
        assert!(lines[0].starts_with("run_id:"), "{output}");
        assert_eq!(lines[0], lines[1]);
        assert_eq!(lines[2..], ["setup", "update", "migrate", "warm"]);
    }

    #[test]
    fn clones_differ_in_randomness_machine_id_and_host_name() {
        let sandbox = built();
        let script = "od -An -N16 -tx1 /dev/urandom; cat /etc/machine-id; uname -n; cat /etc/hostname";
        let clones = [(); 2].map(|()| sandbox.run("app", script).ok());
        let lines: Vec<_> = clones.iter().flat_map(|clone| clone.lines()).collect();
        assert_eq!((lines[1].len(), lines[2]), (32, lines[3]));
        assert_eq!(lines.iter().collect::<BTreeSet<_>>().len(), 6, "{lines:?}");
    }

    #[test]
    fn the_clock_is_the_hosts_and_timers_fire_on_every_vcpu() {
        let sandbox = built();
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        sandbox.run("app", "true").ok();
        let before = now();
        let script = "taskset 1 sleep 0.2 && taskset 2 sleep 0.2 && date +%s.%N && ! dmesg | grep -Ei 'lockup|stall|unstable'";
        let guest: f64 = sandbox.run("app", script).ok().trim().parse().unwrap();
        assert!(before - 2.0 < guest && guest < now() + 1.0, "{guest} is not after {before} and before now");
    }

    #[test]
    fn the_guest_has_a_hardware_generator_and_on_kvm_hears_of_the_new_generation() {
        let output = built()
            .run("app", "head -c 64 /dev/hwrng | wc -c; dmesg | grep -c 'virtual machine fork' || true")
            .ok();
        assert_eq!(output, if engine() == "kvm" { "64\n1\n" } else { "64\n0\n" });
    }

    #[test]
    fn the_cache_and_the_run_folder_can_be_deleted_under_a_running_vm() {
        let sandbox = built();
        let id = sandbox.start();
        sandbox.delete_cache();
        for folder in ["run", "logs"] {
            std::fs::remove_dir_all(sandbox.data(folder)).unwrap();
        }
        let script = "echo 3 >/proc/sys/vm/drop_caches; cat code.txt; redis-cli ping";
        assert_eq!(sandbox.exec(&id, script).ok(), "one\nPONG\n");
        assert_eq!(sandbox.run("app", script).ok(), "one\nPONG\n");
    }

    /// On `kvm` the lab permits userfaultfd, so these restores are lazy.
    #[test]
    fn a_cold_restore_has_all_of_its_memory_and_so_has_its_snapshot() {
        let sandbox = built();
        sandbox.delete_cache();
        let id = sandbox.start();
        sandbox.exec(&id, "redis-cli set early 1").ok();
        if engine() == "kvm" {
            let maps = format!("/proc/{}/maps", sandbox.json(&["vm", "list"])[0]["pid"]);
            eventually("the flat file is mapped", || {
                std::fs::read_to_string(&maps).unwrap().contains(".flat")
            });
        }
        let log = std::fs::read_to_string(sandbox.data("logs/daemon.log")).unwrap();
        assert_eq!(log.contains("runs ahead of its memory"), engine() == "kvm", "{log}");

        sandbox.vm(&["pause", &id]);
        sandbox.delete_cache();
        sandbox.vm(&["resume", &id]);
        // With no daemon, nobody builds the flat file.
        sandbox.kill_daemon();
        let output = sandbox.exec(&id, "redis-cli get early; redis-cli get built; cat code.txt").ok();
        assert!(output.starts_with("1\nrun_id:") && output.ends_with("one\n"), "{output}");
    }

    #[test]
    fn the_benchmark_reports_every_restore_and_refuses_a_failing_command() {
        let sandbox = built();
        let report = sandbox.json(&["bench", "restore", "app", "--count", "3"]);
        assert_eq!((&report["engine"], &report["failures"]), (&engine().into(), &serde_json::json!([])));
        assert_eq!(
            report["histogram"]
                .as_array()
                .unwrap()
                .iter()
                .map(|bucket| bucket["count"].as_u64().unwrap())
                .sum::<u64>(),
            3
        );
        assert!(report["total"]["max_ms"].as_f64() > report["phases"]["restore"]["max_ms"].as_f64());
        sandbox.rewarm(&["bench", "restore", "app", "--", "false"]).says(1, &["status 1"]);
    }
}
