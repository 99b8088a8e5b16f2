//! What a VM process may do on its host, and take of it.

use std::fs;
use std::time::Instant;

use crate::fixture::built;
use crate::sandbox::{Ran, engine};

#[test]
fn a_vm_that_fills_its_overlay_gets_errors_and_a_snapshot_makes_room_again() {
    let sandbox = built();
    sandbox.write(sandbox.data("config.toml"), "[limits]\noverlay_size = '16MiB'\n");
    let (id, other) = (sandbox.start(), sandbox.start());
    let write = |count| format!("dd if=/dev/zero of=/root/{count} bs=1M count={count} oflag=direct");
    sandbox.exec(&id, &write(64)).says(1, &["Input/output error"]);
    assert!(sandbox.vm(&["logs", &id]).contains("`overlay_size`"));
    let taken = sandbox.sh(&format!("du -sk \"$REWARM_DATA_DIR/vms/{id}\" | cut -f1"));
    assert!(taken.trim().parse::<u32>().unwrap() <= 17 << 10, "{taken}");
    sandbox.exec(&other, &write(8)).ok();

    sandbox.vm(&["pause", &id]);
    sandbox.exec(&id, &write(8)).ok();
}

#[test]
fn a_busy_guest_gets_no_more_than_its_share_of_the_cores() {
    let sandbox = built();
    sandbox.write(sandbox.data("config.toml"), "[limits]\ncpus = 0.25\n");
    let id = sandbox.start();
    let used_seconds = || {
        let ticks = |pid: &String| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
            stat.rsplit_once(") ")
                .unwrap()
                .1
                .split(' ')
                .skip(11)
                .take(2)
                .flat_map(str::parse::<u32>)
                .sum::<u32>()
        };
        f64::from(sandbox.vm_processes().iter().map(ticks).sum::<u32>()) / 100.0
    };
    let (before, started) = (used_seconds(), Instant::now());
    sandbox.exec(&id, "timeout 4 sh -c 'while :; do :; done & while :; do :; done'").exits(124);
    // It may have saved up one second of its share.
    assert!(used_seconds() - before < 0.25 * (started.elapsed().as_secs_f64() + 1.0) + 0.2);
}

/// The lab's CPU has AMD-V, and its KVM allows nesting.
#[test]
fn nesting_is_offered_on_kvm_once_it_is_switched_on_and_an_inner_guest_outlives_a_pause() {
    let sandbox = built();
    let is_offered = "grep -qwE 'svm|vmx' /proc/cpuinfo || test -e /dev/kvm";
    sandbox.run("app", is_offered).exits(1);

    sandbox.configure("limits.nested = true");
    if engine() == "qemu" {
        assert_eq!(sandbox.run("app", is_offered).exits(1).1, "");
        return;
    }
    let (id, stderr) = sandbox.rewarm(&["vm", "start", "app"]).exits(0);
    let id = id.trim();
    assert!(stderr.contains("rebuilding app: `nested` under [limits] changed"), "{stderr}");
    assert_eq!(
        sandbox.exec(id, "stat -c %a /dev/kvm; /proc/1/exe probe hold guest").ok(),
        "666\na KVM guest"
    );
    let snapshot = sandbox.vm(&["snapshot", id]);
    sandbox.vm(&["pause", id]);
    let ask = "/proc/1/exe probe ask guest";
    assert_eq!(sandbox.exec(id, ask).ok(), "a KVM guest");
    sandbox.vm(&["rm", id]);
    assert_eq!(sandbox.run(&snapshot, ask).ok(), "a KVM guest");

    sandbox.configure("");
    sandbox.rewarm(&["vm", "start", &snapshot]).says(1, &["nested = true", "--reboot"]);
}

mod engine {
    use super::*;

    #[test]
    fn every_thread_of_a_vm_is_filtered_and_has_no_privilege_credential_or_network_socket() {
        let sandbox = built();
        let mut start = sandbox.rewarm_command(&["vm", "start", "app"]);
        let id = Ran(start.env("AWS_SECRET_ACCESS_KEY", "canary").output().unwrap()).ok();
        let logs = sandbox.vm(&["logs", id.trim()]);
        assert!(!logs.contains("no Landlock"), "{logs}");

        let processes = sandbox.vm_processes();
        assert_eq!(processes.len(), if engine() == "qemu" { 2 } else { 1 });
        for pid in &processes {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap() {
                let Ok(status) = fs::read_to_string(thread.unwrap().path().join("status")) else { continue };
                for line in ["Seccomp:\t2\n", "NoNewPrivs:\t1\n", "CapEff:\t0000000000000000\n"] {
                    assert!(status.contains(line), "{status}");
                }
            }
            let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
            assert!(!read("environ").contains("canary"));
            assert_eq!(read("oom_score_adj"), "1000\n");

            let local_sockets = read("net/unix");
            for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten() {
                let target = fs::read_link(descriptor.path()).unwrap_or_default().display().to_string();
                if let Some(inode) = target.strip_prefix("socket:[") {
                    assert!(local_sockets.contains(&format!(" {}", inode.trim_end_matches(']'))), "{target}");
                }
                if target.contains("/cache/") && !target.contains("decoded") {
                    let details = read(&format!("fdinfo/{}", descriptor.file_name().display()));
                    let flags = details.lines().find(|line| line.starts_with("flags:")).unwrap();
                    assert!(flags.ends_with('0'), "{target} is open for writing");
                }
            }
        }
    }
}
