//! One contract for both labs: what a command sees there, and what stays on the host.
//!
//! The tests that need Bochs or more kernels are ignored unless asked for, as `make test-full` does.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

const SCRIPT: &str = r#"
    set -e
    sleep 1000 &
    cat large
    cp large o,ut/copy
    rm large o,ut/old
    : <>/dev/kvm
    busybox nc 10.0.2.2 "$PORT" >o,ut/received
    ls /sys/module/kvm_*/parameters/nested >o,ut/nested
    grep -qx '[1Y]' /sys/module/kvm_*/parameters/nested
    printf '[%s]' "$REWARM_LAB" "$(id -u)" "$@" >o,ut/seen
    echo problem >/dev/stderr
    exit 3"#;

fn lab(options: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.arg("lab").args(options);
    command
}

/// Sends `text` to the first client on a port of loopback, which the lab knows as 10.0.2.2. Returns the port.
fn serve_once(text: String) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.accept().unwrap().0.write_all(text.as_bytes()).unwrap());
    port
}

fn check_what_a_command_gets(cpu: &str) {
    let dir = TempDir::new().unwrap();
    let large: String = (0..400_000).map(|number| format!("{number}\n")).collect();
    let served = &large[..100_000];
    fs::write(dir.path().join("large"), &large).unwrap();
    let out = dir.path().join("o,ut");
    fs::create_dir(&out).unwrap();
    fs::write(out.join("old"), "").unwrap();

    let output = lab(&["--cpu", cpu, "--memory", "1G", "--out", "o,ut"])
        .args(["--", "sh", "-c", SCRIPT, "sh", "a  '$b'", "", "--"])
        .current_dir(&dir)
        .env("PORT", serve_once(served.to_owned()).to_string())
        .output()
        .unwrap();

    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.ends_with("problem\n"), "{stderr}");
    assert_eq!(output.status.code(), Some(3));
    assert!(output.stdout == large.as_bytes(), "standard output differs");
    let written = |name| fs::read_to_string(out.join(name)).unwrap();
    assert!(written("copy") == large, "the copy differs");
    assert!(written("received") == served, "what came over the network differs");
    assert_eq!(written("nested"), format!("/sys/module/kvm_{cpu}/parameters/nested\n"));
    assert_eq!(written("seen"), "[1][0][a  '$b'][][--]");
    assert!(!out.join("old").exists());
    assert!(dir.path().join("large").exists());
}

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    // The first lab on a machine downloads its kernel.
    let deadline = Instant::now() + Duration::from_secs(300);
    while !is_so() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn children_of(process: u32) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{process}/task/{process}/children")).unwrap();
    children.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

/// The program and its arguments. A process that has ended has none, even before it is reaped.
fn command_line(process: u32) -> String {
    fs::read_to_string(format!("/proc/{process}/cmdline")).unwrap_or_default()
}

/// Kills `xtask` as soon as the emulator runs, which is the child that has `emulator_argument`.
fn check_that_killing_leaves_nothing(cpu: &str, emulator_argument: &str) {
    let mut xtask = lab(&["--cpu", cpu, "--memory", "1G", "--", "sleep", "1000"]).spawn().unwrap();
    wait_until("the emulator runs", || {
        assert_eq!(xtask.try_wait().unwrap(), None, "the lab did not start");
        let is_emulator = |child| command_line(child).split('\0').any(|word| word == emulator_argument);
        children_of(xtask.id()).into_iter().any(is_emulator)
    });
    let children = children_of(xtask.id());
    let files: Vec<_> = fs::read_dir(format!("/proc/{}/fd", xtask.id()))
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.unwrap().path()).ok())
        .filter(|path| path.parent() == Some(Path::new("/var/tmp")))
        .collect();

    xtask.kill().unwrap();
    xtask.wait().unwrap();

    wait_until("the lab's processes end", || children.iter().all(|child| command_line(*child).is_empty()));
    assert!(!files.is_empty(), "the lab had no file open in /var/tmp");
    assert!(files.iter().all(|file| !file.exists()), "some of these have stayed: {files:?}");
}

#[test]
fn on_amd_a_command_gets_kvm_the_hosts_files_and_a_network_and_changes_only_the_out_folder() {
    check_what_a_command_gets("amd");
}

#[test]
#[ignore = "needs Bochs and over a minute"]
fn on_intel_a_command_gets_kvm_the_hosts_files_and_a_network_and_changes_only_the_out_folder() {
    check_what_a_command_gets("intel");
}

#[test]
fn on_amd_a_killed_lab_leaves_nothing() {
    check_that_killing_leaves_nothing("amd", "-kernel");
}

#[test]
#[ignore = "needs Bochs"]
fn on_intel_a_killed_lab_leaves_nothing() {
    check_that_killing_leaves_nothing("intel", "-rc");
}

#[test]
#[ignore = "downloads two more kernels"]
fn a_lab_runs_the_kernel_that_was_asked_for() {
    for version in ["5.10", "6.1", "6.12"] {
        let output = lab(&["--kernel", version, "--memory", "1G", "--", "uname", "-r"]).output().unwrap();
        assert!(output.stdout.starts_with(format!("{version}.").as_bytes()), "{output:?}");
    }
}

#[test]
fn options_that_no_lab_can_meet_are_refused() {
    for (options, reason) in [
        (["--cpu", "intel", "--memory", "4G"], "at most 2048M"),
        (["--cpu", "intel", "--qemu", "10"], "only for the AMD lab"),
        (["--cpu", "amd", "--memory", "lots"], "such as 512M"),
    ] {
        let output = lab(&options).args(["--", "true"]).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
    }
}
