//! Killing a daemon as it starts, at one exact system call.

use std::process::Stdio;

use crate::sandbox::{Sandbox, eventually};

/// Those by which an upgrade changes a data directory.
pub(crate) const CALLS: [&str; 7] = ["pwrite64", "fsync", "rename", "mkdir", "rmdir", "unlink", "write"];

/// Kills it when any of its threads makes `call` for the `step`th time. Returns false, with the daemon killed all the
/// same, if it came to listen first.
pub(crate) fn is_killed_at(sandbox: &Sandbox, call: &str, step: usize) -> bool {
    let log = sandbox.path("traced.log");
    let mut strace = sandbox.command("strace");
    strace.args(["--follow-forks", "--output=/dev/null", &format!("--trace={call}")]);
    strace.arg(format!("--inject={call}:signal=KILL:when={step}")).args(["./rewarm", "serve"]);
    let mut traced =
        strace.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    let said = || std::fs::read_to_string(&log).unwrap();
    eventually("it ends or listens", || {
        traced.try_wait().unwrap().is_some() || said().contains("listening on")
    });
    assert!(!said().contains("error"), "{}", said());

    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", traced.id())).unwrap_or_default();
    for daemon in children.split_whitespace() {
        _ = nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(daemon.parse().unwrap()),
            nix::sys::signal::SIGKILL,
        );
    }
    traced.wait().unwrap();
    !said().contains("listening on")
}
