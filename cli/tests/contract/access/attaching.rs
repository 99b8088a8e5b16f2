//! Commands that outlive their clients, each in a cgroup of its own.

use std::io::Write;
use std::process::{Child, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::fixture::built;
use crate::sandbox::{Ran, Sandbox, eventually, signal};

impl Sandbox {
    /// Starts a script that no client waits for, and returns its id.
    pub(crate) fn detach(&self, id: &str, script: &str) -> String {
        self.rewarm(&["vm", "exec", id, "--detach", "--", "sh", "-c", script]).ok().trim_end().to_owned()
    }

    /// A command's row in `vm ps`.
    pub(crate) fn ps(&self, id: &str, command: &str) -> Value {
        let commands = self.json(&["vm", "ps", id]);
        commands.as_array().unwrap().iter().find(|row| row["id"] == command).unwrap().clone()
    }

    /// Waits until the only command with a cgroup is the one that looks.
    pub(crate) fn wait_until_no_command_is_left(&self, id: &str) {
        let script = "set -- /sys/fs/cgroup/workload/command-*; echo $#";
        eventually("every command's cgroup is gone", || self.exec(id, script).ok() == "1\n");
    }
}

#[test]
fn a_detached_command_is_followed_from_an_offset_and_killed_with_all_its_children() {
    let sandbox = built();
    let id = &sandbox.start();
    let script = "cat; echo out; until [ -e /go ]; do sleep 0.1; done; echo err >&2; exit 3";
    let command = &sandbox.detach(id, script);
    assert!(command.starts_with("cmd") && !command.contains('-'), "{command}");
    let watcher = sandbox.spawn_until_output(&["vm", "attach", id, command]);
    signal(watcher.id(), Signal::SIGINT);
    Ran(watcher.wait_with_output().unwrap())
        .says(130, &[&format!("rewarm vm attach {id} {command} --offset")]);
    assert_eq!(sandbox.ps(id, command)["status"], Value::Null);
    sandbox.exec(id, ": >/go").ok();
    let attach = |command, offset| sandbox.rewarm(&["vm", "attach", id, command, "--offset", offset]);
    assert_eq!(attach(command, "0").exits(3), ("out\n".to_owned(), "err\n".to_owned()));
    assert_eq!(attach(command, "5").exits(3), (String::new(), "rr\n".to_owned()));
    attach(command, "9").says(125, &["past the end of the output, 8"]);
    attach("cmd000000000000", "0").says(125, &["has no command cmd000000000000"]);
    attach("../x", "0").says(125, &["not a command's id"]);

    // With nobody attached it does not wait, and only the end of its output is kept.
    let loud = &sandbox.detach(id, "head -c 3000000 /dev/zero; echo end");
    eventually("it has ended", || sandbox.ps(id, loud)["status"] == 0);
    let kept_from = sandbox.ps(id, loud)["kept_from"].as_u64().unwrap();
    let (output, notes) = attach(loud, "0").exits(0);
    assert!(output.ends_with("end\n") && (900_000..=1 << 20).contains(&output.len()), "{}", output.len());
    assert_eq!(kept_from + output.len() as u64, 3_000_004);
    assert!(notes.contains(&format!("before offset {kept_from} are no longer kept")), "{notes}");

    let timed = sandbox.rewarm(&["vm", "exec", id, "-d", "--timeout", "200ms", "--", "sleep", "999"]).ok();
    attach(timed.trim_end(), "0").exits(124);

    let family = "setsid sleep 999 & echo ready; wait";
    let mut client = sandbox.spawn_until_output(&["vm", "exec", id, "--", "sh", "-c", family]);
    client.kill().and_then(|()| client.wait()).unwrap();
    let parent =
        &sandbox.detach(id, "mkdir /sys/fs/cgroup$(cut -c4- /proc/self/cgroup)/own; setsid sleep 999 &");
    attach(parent, "0").ok();
    sandbox.rewarm(&["vm", "kill", id, parent]).ok();
    let polite = &sandbox.detach(id, &format!("trap 'exit 9' TERM; {family}"));
    eventually("it is ready", || sandbox.ps(id, polite)["output_bytes"] == 6);
    sandbox.rewarm(&["vm", "kill", id, polite, "--signal", "nonsense"]).says(2, &["signal's name"]);
    sandbox.rewarm(&["vm", "kill", id, polite, "--signal", "term"]).ok();
    attach(polite, "0").exits(9);
    sandbox.wait_until_no_command_is_left(id);
    let table = sandbox.rewarm(&["vm", "ps", id]).ok();
    assert!(table.lines().any(|row| row.starts_with(polite) && row.contains("exited 9")), "{table}");
}

/// The arguments of the command line that a client printed as it failed.
fn way_on(mut client: Child, cause: &str) -> Vec<String> {
    let _open = client.stdin.take();
    let (output, errors) = Ran(client.wait_with_output().unwrap()).exits(125);
    assert!(output.is_empty() && errors.contains(cause), "{output}{errors}");
    let line = errors.split('`').find_map(|part| part.strip_prefix("rewarm vm attach")).unwrap();
    ["vm", "attach"].into_iter().chain(line.split_whitespace()).map(str::to_owned).collect()
}

#[test]
fn a_command_goes_on_through_a_new_daemon_a_fork_and_a_pause() {
    let sandbox = built();
    let id = &sandbox.start();
    let script = r#"echo ready; while read -r word; do echo "$word"; done; exit 5"#;
    let client = sandbox.spawn_until_output(&["vm", "exec", id, "--", "sh", "-c", script]);
    let go_on = |arguments: &[String], word: &str| {
        let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
        let mut client = sandbox.rewarm_command(&arguments).stdin(Stdio::piped()).spawn().unwrap();
        client.stdin.as_mut().unwrap().write_all(word.as_bytes()).unwrap();
        let mut echoed = vec![0; word.len()];
        std::io::Read::read_exact(client.stdout.as_mut().unwrap(), &mut echoed).unwrap();
        assert_eq!(echoed, word.as_bytes());
        client
    };

    signal(sandbox.json(&["status"])["pid"].as_u64().unwrap().try_into().unwrap(), Signal::SIGTERM);
    let client = go_on(&way_on(client, "the daemon"), "one\n");
    let clone = sandbox.rewarm(&["vm", "fork", id]).ok();
    sandbox.rewarm(&["vm", "pause", id]).ok();
    let arguments = way_on(client, "paused");
    assert_eq!(arguments[4..], ["--offset", "10"]);
    assert_eq!(Ran(go_on(&arguments, "two\n").wait_with_output().unwrap()).exits(5).0, "");
    let in_clone = sandbox.rewarm(&["vm", "attach", clone.trim_end(), &arguments[3]]);
    assert_eq!(in_clone.exits(5).0, "ready\none\n");
}
