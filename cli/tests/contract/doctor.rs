//! What `doctor` says of a host, and hosts that lack something.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::fixture::{built, empty};
use crate::sandbox::{Ran, Sandbox, engine};

#[test]
fn doctor_names_the_engine_and_the_one_install_line() {
    let sandbox = empty();
    let diagnosis = sandbox.json(&["doctor"]);
    assert_eq!((&diagnosis["ok"], &diagnosis["engine"]), (&true.into(), &engine().into()));
    let (stdout, _) =
        Ran(sandbox.rewarm_command(&["doctor", "--engine", "qemu"]).env("PATH", "/absent").output().unwrap())
            .exits(1);
    let lines: Vec<_> = stdout.lines().filter(|line| line.contains(" install ")).collect();
    assert!(
        matches!(lines[..], [line] if line.contains("qemu-system-x86") && line.ends_with(" git")),
        "{stdout}"
    );
    Ran(sandbox.command("setarch").args(["i686", "./rewarm", "doctor"]).output().unwrap())
        .says(1, &["x86-64 Linux only", "i686"]);
}

#[test]
fn a_host_without_kvm_is_told_so_and_a_guest_that_cannot_start_fails_the_report() {
    let sandbox = empty();
    let has_kvm = sandbox.rewarm(&["--engine", "kvm", "doctor"]).0.status.success();
    let report = sandbox.rewarm(&["--engine", "auto", "doctor"]).ok();
    assert_eq!(report.lines().any(|line| line.starts_with("note  no kvm")), !has_kvm, "{report}");
    assert!(!report.contains("ok    kvm"), "{report}");

    sandbox.write("vmlinux", "no kernel");
    sandbox.configure(&format!("kernel.file = '{}'", sandbox.path("vmlinux").display()));
    let (report, _) = sandbox.rewarm(&["doctor", "--vm"]).exits(1);
    assert!(report.lines().any(|line| line.starts_with("FAIL") && line.contains("vmlinux")), "{report}");
}

/// Runs `rewarm`, and the daemon that it starts, as on a kernel that was built without Landlock.
fn without_landlock(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    let calls = BTreeMap::from([(nix::libc::SYS_landlock_create_ruleset, Vec::new())]);
    let absent = SeccompAction::Errno(nix::libc::ENOSYS.cast_unsigned());
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, absent, TargetArch::x86_64).unwrap();
    let program = BpfProgram::try_from(filter).unwrap();
    let mut command = sandbox.rewarm_command(arguments);
    // SAFETY: installing a compiled filter makes two system calls, and allocates only to report a failure.
    unsafe { command.pre_exec(move || seccompiler::apply_filter(&program).map_err(std::io::Error::other)) };
    Ran(command.output().unwrap())
}

#[test]
fn without_landlock_no_vm_runs_until_the_operator_accepts_that() {
    let sandbox = built();
    let run = ["run", "app", "--", "echo", "ran"];
    without_landlock(&sandbox, &run).says(125, &["no Landlock", "allow_no_landlock = true"]);
    assert!(without_landlock(&sandbox, &["doctor"]).exits(1).0.contains("FAIL  landlock"));
    sandbox.wait_until_no_vm_is_left();

    sandbox.configure("allow_no_landlock = true");
    assert_eq!(without_landlock(&sandbox, &run).ok(), "ran\n");
    assert!(without_landlock(&sandbox, &["doctor"]).ok().contains("note  no landlock"));
}

mod engine {
    use super::*;

    #[test]
    fn a_tiny_guest_proves_the_host_and_leaves_nothing_behind() {
        let sandbox = empty();
        let diagnosis = sandbox.json(&["doctor", "--vm"]);
        let checks = diagnosis["checks"].as_array().unwrap().iter();
        let passed = checks.filter(|check| check["ok"] == true && check["note"] == false);
        let names: Vec<_> =
            passed.map(|check| check["name"].as_str().unwrap()).skip_while(|&name| name != "boot").collect();
        assert_eq!(
            names.join(", "),
            "boot, restore, jail, snapshot, fork, vector registers, disk, clock, network"
        );
        assert!(diagnosis["restore"]["p50_ms"].as_f64().unwrap() > 0.0);
        assert_eq!(sandbox.sh("ls"), "rewarm\n");
    }
}
