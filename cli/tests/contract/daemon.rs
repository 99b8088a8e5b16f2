//! The daemon and leases.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::fixture::{built, empty};
use crate::sandbox::{Ran, Sandbox, engine, eventually, signal};

fn daemon_pid(sandbox: &Sandbox) -> u32 {
    sandbox.json(&["status"])["pid"].as_u64().unwrap().try_into().unwrap()
}

#[test]
fn commands_at_once_start_one_daemon_on_a_private_socket() {
    let sandbox = empty();
    let pids = std::thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(|| daemon_pid(&sandbox))).map(|pid| pid.join().unwrap())
    });
    assert_eq!(pids, [pids[0]; 6]);
    let mode = |path| sandbox.data(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "vms", "run", "run/daemon.sock"].map(mode), [0o700, 0o700, 0o700, 0o600]);
    sandbox.rewarm(&["shutdown"]).ok();
    assert!(!sandbox.data("run/daemon.sock").exists());
    sandbox.rewarm(&["shutdown"]).ok();
}

#[test]
fn a_daemon_that_cannot_start_says_why() {
    empty()
        .rewarm(&["--data-dir", "/proc/nowhere", "status"])
        .says(1, &["cannot use the data directory /proc/nowhere"]);
}

#[test]
fn shutdown_refuses_while_a_command_runs_unless_forced() {
    let sandbox = built();
    let id = sandbox.start();
    let command = sandbox.spawn_until_output(&["vm", "exec", &id, "--", "sh", "-c", "echo ready; sleep 999"]);
    sandbox.rewarm(&["shutdown"]).says(1, &["in progress", "--force"]);
    sandbox.rewarm(&["shutdown", "--force"]).ok();
    Ran(command.wait_with_output().unwrap()).exits(125);
    assert_eq!(sandbox.vm_processes(), [""; 0]);
    assert_eq!(sandbox.state_of(&id), "stopped");
}

#[test]
fn a_leased_vm_outlives_a_killed_daemon_and_a_run_does_not() {
    let sandbox = built();
    let id = sandbox.start();
    sandbox.exec(&id, "redis-cli set mine kept").ok();
    // Its output is in flight when the daemon dies, so the next one finds half-sent frames.
    let mut flood = sandbox.spawn_until_output(&["vm", "exec", &id, "--", "yes"]);
    let mut run = sandbox.spawn_until_output(&["run", "app", "--", "sh", "-c", "echo ready; sleep 999"]);
    let _open = run.stdin.take();
    signal(daemon_pid(&sandbox), Signal::SIGKILL);
    Ran(run.wait_with_output().unwrap()).says(125, &["the daemon went away"]);
    flood.kill().and_then(|()| flood.wait()).unwrap();

    assert_eq!(
        sandbox.exec(&id, "redis-cli get mine; getent hosts $(uname -n) | cut -c1-9").ok(),
        "kept\n127.0.1.1\n"
    );
    assert_eq!(sandbox.json(&["vm", "list"]).as_array().unwrap().len(), 1);
    sandbox.rewarm(&["vm", "rm", &id]).ok();
    sandbox.wait_until_no_vm_is_left();
}

#[test]
fn a_newer_binary_and_then_serve_replace_the_daemon_without_losing_a_vm() {
    let sandbox = built();
    let id = sandbox.start();
    let first = daemon_pid(&sandbox);
    sandbox.sh(&format!(
        "cp rewarm newer; touch -d tomorrow newer; ./newer vm exec {id} -- redis-cli set mine kept"
    ));
    assert_ne!(daemon_pid(&sandbox), first);

    let mut serve = sandbox.rewarm_command(&["serve"]).spawn().unwrap();
    let mut line = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(serve.stderr.as_mut().unwrap()), &mut line)
        .unwrap();
    assert!(line.contains("listening on"), "{line}");
    sandbox.rewarm(&["serve"]).says(1, &[&format!("as process {}", serve.id())]);
    signal(serve.id(), Signal::SIGTERM);
    assert!(serve.wait().unwrap().success());
    assert_eq!(sandbox.exec(&id, "redis-cli get mine").ok(), "kept\n");
}

#[test]
fn an_expired_lease_pauses_and_the_next_command_resumes_it() {
    let sandbox = built();
    let id = sandbox.rewarm(&["vm", "start", "app", "--ttl", "2s"]).ok();
    let id = id.trim_end();
    sandbox.exec(id, "sleep 3; redis-cli set mine kept").ok();
    eventually("the VM is paused", || sandbox.state_of(id) == "paused" && sandbox.vm_processes().is_empty());
    assert_eq!(sandbox.exec(id, "sleep 0.1; redis-cli get mine").ok(), "kept\n");
}

mod engine {
    use super::*;

    #[test]
    fn auto_takes_kvm_where_it_works_and_otherwise_says_that_it_emulates() {
        let sandbox = empty();
        let run = |engine| sandbox.rewarm(&["--engine", engine, "run", "absent", "--", "true"]);
        let has_kvm = sandbox.rewarm(&["--engine", "kvm", "doctor"]).0.status.success();
        assert!(has_kvm || engine() == "qemu");
        assert_eq!(
            run("auto").exits(125).1.lines().filter(|line| line.contains("emulating")).count(),
            usize::from(!has_kvm)
        );
        let reason = if has_kvm {
            ["no image", "image list"]
        } else {
            ["kvm engine cannot run here", "--engine qemu"]
        };
        run("kvm").says(125, &reason);
    }
}
