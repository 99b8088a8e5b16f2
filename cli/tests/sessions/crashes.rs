//! Losing the daemon or the VM in the middle of a turn.

use std::time::Duration;

use nix::sys::signal::{SIGKILL, SIGSTOP, SIGTERM};
use serde_json::{Value, json};

use crate::fixture::built;
use crate::sandbox::{Ran, eventually, signal};
use crate::session::{Session, has};

#[test]
fn a_turn_goes_on_with_its_running_command_after_the_daemon_is_killed_or_stopped() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("true");
    let vm = session.vm();
    let begin = |name: &str| {
        let command = format!(
            "echo once >>{name}; echo before; until [ -e /run/{name} ]; do sleep 0.1; done; cat {name}"
        );
        session.request().call("shell", json!({ "command": command }));
        eventually("the command runs", || sandbox.exec(&vm, &format!("test -s {name}")).0.status.success());
    };
    let stop = |how| {
        let pid = sandbox.json(&["status"])["pid"].as_u64().unwrap();
        signal(pid.try_into().unwrap(), how);
        eventually("the daemon has ended", || std::fs::read_link(format!("/proc/{pid}/exe")).is_err());
    };

    // A command that has no key starts the next daemon.
    begin("first");
    sandbox.rewarm(&["shutdown"]).says(1, &["a session's turn"]);
    stop(SIGTERM);
    sandbox.exec(&vm, "touch /run/first").ok();
    eventually("it says what it waits for", || {
        session.events().last().unwrap().to_string().contains("has no key for anthropic/scripted")
    });
    let watch = session.command(&["session", "watch", &session.id]).spawn().unwrap();
    assert_eq!(session.news(), "before\nonce\n[exit status 0]");

    // The watcher starts the next itself.
    begin("second");
    stop(SIGKILL);
    sandbox.exec(&vm, "touch /run/second").ok();
    assert_eq!(session.news(), "before\nonce\n[exit status 0]");
    session.finish("Done.", "delivered");
    has(Ran(watch.wait_with_output().unwrap()).ok(), &["goes on after a restart", "Turn 1: delivered"]);
}

/// The log is cut back to each of its positions in turn, as if the daemon had ended just there.
#[test]
fn after_a_crash_or_a_cancel_between_any_two_events_each_call_has_one_result_and_none_is_run_again() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("true");
    let first = session.events().len();
    let calls = [
        ("shell", r#"{"command":"echo >>/run/count"}"#),
        ("write", r#"{"path":"/run/written","content":""}"#),
    ];
    session.request().reply("", &calls, false);
    session.finish("Done.", "answered");
    let (whole, vm, copy) = (session.events(), session.vm(), "CREATE TABLE whole AS SELECT * FROM events");
    sandbox.own_sql(copy, copy);
    let count =
        |events: &[Value], kind: &str| events[first..].iter().filter(|event| event["type"] == kind).count();

    for (length, is_cancelled) in
        (first + 1..whole.len()).flat_map(|length| [(length, false), (length, true)])
    {
        sandbox.exec(&vm, ": >/run/count; rm -f /run/written").ok();
        sandbox.kill_daemon();
        let cut = format!(
            "DELETE FROM events; INSERT INTO events SELECT * FROM whole WHERE seq <= {length};
             UPDATE sessions SET state = 'working', summary ="
        );
        sandbox.own_sql(
            &format!("{cut} json_set(summary, '$.state', 'working')"),
            &format!(r#"{cut} jsonb_set(summary::JSONB, '{{state}}', '"working"')"#),
        );
        if is_cancelled {
            sandbox.rewarm(&["session", "cancel", &session.id]).ok();
        }
        while session.info()["state"] == "working" {
            if let Some(request) = session.server.next_within(Duration::from_millis(100)) {
                request.say("Done.");
            }
        }
        let events = session.events();
        assert_eq!(
            [count(&events, "tool_result"), count(&events, "turn_ended")],
            [2, 1],
            "{length}: {:#}",
            Value::from(events)
        );
        let unstarted = if is_cancelled { 0 } else { 2 - count(&whole[..length], "tool_started") };
        let ran = sandbox.exec(&vm, "wc -l </run/count; ls /run | grep -c written; true").ok();
        assert_eq!(ran, ["0\n0\n", "0\n1\n", "1\n1\n"][unstarted], "{length}");
    }
}

#[test]
fn a_vm_that_dies_or_never_answers_is_booted_from_its_disk_and_the_model_is_told() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("echo kept >KEPT; sync");
    let signal_vm =
        |how| sandbox.vm_processes().iter().rev().take(1).for_each(|pid| signal(pid.parse().unwrap(), how));

    signal_vm(SIGKILL);
    has(session.shell("true"), &["booted again from its disk"]);
    signal_vm(SIGSTOP);
    has(
        session.call("shell", json!({ "command": "true", "timeout_seconds": 1 })),
        &["Error: ", "the VM stopped", "booted again"],
    );
    has(session.shell("cat KEPT /run/app"), &["kept\nnone\n"]);
    session.finish("Done.", "delivered");
}
