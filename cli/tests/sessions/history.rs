//! The queue, and going back to or branching from an earlier turn.

use serde_json::json;

use crate::fixture::built;
use crate::sandbox::engine;
use crate::session::{Session, has, lacks};

const STATE: &str = "cat STEP /dev/shm/step; ls";

#[test]
fn a_rewind_and_a_fork_move_conversation_files_and_memory_together_and_overwrite_nobody() {
    let sandbox = built();
    let mut session = Session::new(&sandbox, &["app", "Step one"]);
    session.shell("echo one | tee STEP >/dev/shm/step");
    session.verb("rewind", &[]).says(1, &["in the middle of a turn"]);
    session.request().say("One.");

    // This arrives while the first turn is being delivered and saved.
    session.prompt("Step two");
    session.shell("echo two | tee STEP TWO >/dev/shm/step");
    session.finish("Two.", "delivered");
    let branch = session.branch();
    sandbox.sh(&format!("cd app; git checkout -q {branch}; echo theirs >THEIRS; git add .; git commit -qm theirs; git checkout -q main"));
    session.prompt("Step three");
    session.shell("echo three >STEP");
    let pushed = session.finish("Three.", "delivered")["commit"].as_str().unwrap().to_owned();

    session.verb("rewind", &["9"]).says(1, &["no snapshot of turn 9, only of 1, 2, 3"]);
    session.verb("rewind", &["1"]).ok();
    session.prompt("Another way");
    lacks(session.peek(|request| request.history()), &["Step two", "Step three"]);
    has(session.shell(STATE), &["one\none\nSTEP\nTHEIRS\nbuilt.txt"]);
    session.finish("Back.", "delivered");
    assert_eq!(
        sandbox.sh(&format!(
            "cd app; git merge-base --is-ancestor {pushed} {branch}; git diff --name-only main {branch}"
        )),
        "STEP\nTHEIRS\n"
    );

    // A turn that was undone can still be forked, and the fork outlives its original.
    let fork = session.verb("fork", &["2"]).ok().trim().to_owned();
    session.verb("close", &[]).ok();
    session.verb("prompt", &["More"]).says(1, &["is closed"]);
    has(session.verb("diff", &[]).ok(), &["+one", "+theirs"]);
    session.verb("rm", &[]).ok();
    sandbox.sh("./rewarm vm rm $(./rewarm vm list | grep -o '^vm[0-9a-f]*'); ./rewarm store gc");
    session.id = fork;
    session.prompt("In the fork");
    has(session.peek(|request| request.history()), &["Step one", "Step two"]);
    has(
        session.shell(STATE),
        &["two\ntwo\nSTEP\nTWO\nbuilt.txt", "replaced from the session's latest snapshot"],
    );
    assert_eq!(session.finish("Forked.", "delivered")["branch"], session.branch());
}

#[test]
fn a_conflict_with_a_persons_commit_goes_to_the_model_and_is_not_pushed_until_it_is_resolved() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("echo one >STEP");
    session.finish("One.", "delivered");
    session.prompt("Go on");
    session.shell("echo ours >STEP");
    let branch = session.branch();
    sandbox.sh(&format!(
        "cd app; git checkout -q {branch}; echo theirs >STEP; git commit -qam theirs; git checkout -q main"
    ));
    session.request().say("Done.");
    has(session.news(), &["left conflicts in:\nSTEP"]);
    session.call("write", json!({ "path": "STEP", "content": "both" }));
    session.finish("Merged.", "delivered");
    assert_eq!(
        sandbox.sh(&format!("cd app; git show {branch}:STEP; git log --format=%s {branch} | grep -c theirs")),
        "both1\n"
    );
}

#[test]
fn old_turns_lose_their_snapshots_and_a_session_that_has_been_closed_for_long_enough_is_removed() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "Turn"]);
    (1..10).for_each(|_| session.prompt("Turn"));
    assert_eq!(session.info()["queued"], 9);
    (1..10).for_each(|_| session.request().say("Yes."));
    let info = session.finish("Yes.", "answered");
    assert!(
        info["snapshots"]["1"].is_string()
            && info["snapshots"]["2"].is_null()
            && info["snapshots"]["3"].is_string(),
        "{info}"
    );
    crate::sandbox::eventually("the snapshot is deleted", || {
        sandbox.json(&["snapshot", "list"]).as_array().unwrap().len() == 9
    });
    let events = session.events();
    let later = session.verb("events", &["--after", "7"]).ok();
    assert_eq!(
        later.lines().map(|line| line.parse::<serde_json::Value>().unwrap()).collect::<Vec<_>>(),
        events[7..]
    );

    session.verb("close", &[]).ok();
    sandbox.configure("sessions.keep_closed = '0s'");
    sandbox.rewarm(&["shutdown"]).ok();
    crate::sandbox::eventually("it is removed", || sandbox.json(&["session", "list"]) == json!([]));
    assert_eq!(sandbox.json(&["snapshot", "list"]), json!([]));
}

/// Only `kvm` has nesting. On `qemu` the process holds vector registers instead of a guest.
#[test]
fn a_session_is_saved_and_rewound_while_its_vm_runs_a_guest_of_its_own() {
    let sandbox = built();
    sandbox.configure("limits.nested = true");
    let (held, answer) = if engine() == "kvm" { ("guest", "a KVM guest") } else { ("vectors", "AVX") };
    let session = Session::new(&sandbox, &["app", "Start it"]);
    has(session.shell(&format!("/proc/1/exe probe hold {held}; touch ONE")), &[answer]);
    session.finish("Started.", "delivered");
    session.prompt("End it");
    session.shell("rm /run/rewarm/probe-*; touch TWO");
    session.finish("Ended.", "delivered");

    session.verb("rewind", &["1"]).ok();
    session.prompt("Is it there?");
    has(session.shell(&format!("/proc/1/exe probe ask {held}")), &[answer]);
}
