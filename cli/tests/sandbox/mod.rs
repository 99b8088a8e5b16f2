//! A home, a data directory and a daemon of a test's own, all belonging to an ordinary user.

#![allow(dead_code, unused_imports, reason = "each suite uses a part")]

pub(crate) mod https;
mod member;
pub(crate) mod oci;
#[path = "../../../fleet/tests/members/postgres.rs"]
pub(crate) mod postgres;
mod records;
mod template;
mod vms;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) use self::records::Row;
pub(crate) use self::template::{BASE, Template};
pub(crate) use self::vms::signal;

/// Where `scripts/peers` installs.
pub(crate) const PEERS: &str = "/var/tmp/rewarm-test-peers";

/// Tests started by root run as this user, who has no account and so no subordinate ids.
const UNPRIVILEGED: u32 = 54_321;

/// With a space, and longer than a socket's address may be.
const DATA_DIR: &str =
    "data dir with a name that goes on and on, well past the length that the address of a socket holds";

pub(crate) fn engine() -> String {
    std::env::var("REWARM_TEST_ENGINE").unwrap_or_else(|_| "qemu".to_owned())
}

fn user() -> u32 {
    Some(nix::unistd::geteuid().as_raw()).filter(|&uid| uid != 0).unwrap_or(UNPRIVILEGED)
}

fn give_to_user(path: &Path) {
    std::os::unix::fs::chown(path, Some(user()), None).unwrap();
}

/// Kept between runs, and readable from the lab: installing a base takes minutes on an emulated CPU.
pub(crate) fn downloads() -> PathBuf {
    let directory = PathBuf::from(format!("/var/tmp/rewarm-test-downloads-{}", user()));
    if fs::create_dir(&directory).is_ok() {
        give_to_user(&directory);
    }
    directory
}

pub(crate) struct Sandbox {
    home: tempfile::TempDir,
}

/// What a command printed, and how it ended.
pub(crate) struct Ran(pub(crate) Output);

impl Sandbox {
    /// `program` is where the user can run `rewarm` from.
    pub(crate) fn new(program: &Path) -> Self {
        let home = tempfile::Builder::new().prefix("rewarm-test-").tempdir().unwrap();
        give_to_user(home.path());
        let link = home.path().join("rewarm");
        // A copy made in this process could be held open by another test's fork, and then would not run.
        if fs::hard_link(program, &link).is_err() {
            assert!(Command::new("cp").arg(program).arg(&link).status().unwrap().success());
        }
        Self { home }
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub(crate) fn data(&self, relative: &str) -> PathBuf {
        self.path(DATA_DIR).join(relative)
    }

    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.home.path())
            .current_dir(self.home.path());
        command.env("REWARM_DATA_DIR", self.path(DATA_DIR)).env("REWARM_DOWNLOAD_DIR", downloads());
        command
            .env("REWARM_ENGINE", engine())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for role in ["AUTHOR", "COMMITTER"] {
            command
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        if user() == UNPRIVILEGED {
            command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        command
    }

    pub(crate) fn rewarm_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.path("rewarm"));
        command.args(arguments);
        command
    }

    pub(crate) fn rewarm(&self, arguments: &[&str]) -> Ran {
        Ran(self.rewarm_command(arguments).output().unwrap())
    }

    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.rewarm(&[&["--json"], arguments].concat()).ok()).unwrap()
    }

    /// Runs a script in a private copy of `target`.
    pub(crate) fn run(&self, target: &str, script: &str) -> Ran {
        self.rewarm(&["run", target, "--", "sh", "-c", script])
    }

    /// Runs a script on the host, in the sandbox's home.
    pub(crate) fn sh(&self, script: &str) -> String {
        Ran(self.command("sh").args(["-ec", script]).output().unwrap()).ok()
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, content: &str) {
        let script = r#"mkdir -p "$(dirname "$0")" && cat >"$0""#;
        let mut child =
            self.command("sh").args(["-c", script]).arg(path.as_ref()).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(content.as_bytes()).unwrap();
        Ran(child.wait_with_output().unwrap()).ok();
    }

    /// Starts `rewarm`, and returns once its command has printed a line.
    pub(crate) fn spawn_until_output(&self, arguments: &[&str]) -> Child {
        let mut child = self.rewarm_command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{:?}", child.wait_with_output());
        child
    }

    /// The ids of this sandbox's VM processes and their QEMUs.
    pub(crate) fn vm_processes(&self) -> Vec<String> {
        let in_a_vm_directory = |process: &fs::DirEntry| {
            fs::read_link(process.path().join("cwd"))
                .is_ok_and(|directory| directory.starts_with(self.data("vms")))
        };
        let processes = fs::read_dir("/proc").unwrap().flatten().filter(in_a_vm_directory);
        processes.map(|process| process.file_name().into_string().unwrap()).collect()
    }

    pub(crate) fn wait_until_no_vm_is_left(&self) {
        let files = || fs::read_dir(self.data("vms")).map_or(0, Iterator::count);
        eventually("no VM is left", || self.vm_processes().is_empty() && files() == 0);
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.rewarm(&["shutdown", "--force"]);
    }
}

impl Ran {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        self.exits(0).0
    }

    /// Standard output and error of a command that must have ended with `status`.
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> (String, String) {
        let [stdout, stderr] =
            [self.0.stdout, self.0.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(self.0.status.code(), Some(status), "stdout:\n{stdout}\nstderr:\n{stderr}");
        (stdout, stderr)
    }

    /// The command must have ended with `status`, and said all of `parts` on standard error.
    #[track_caller]
    pub(crate) fn says(self, status: i32, parts: &[&str]) {
        let (_, stderr) = self.exits(status);
        for part in parts {
            assert!(stderr.contains(part), "`{part}` is not in:\n{stderr}");
        }
    }
}

/// Waits for something that happens in the background. The limit only keeps a failure from hanging.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !holds() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
