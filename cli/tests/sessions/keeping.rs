//! What people do by hand, and what they have asked for, is not lost.

use nix::sys::signal::SIGKILL;

use crate::fixture::built;
use crate::sandbox::{eventually, signal};
use crate::session::{Session, has};

#[test]
fn a_fork_has_edits_made_by_hand_and_a_rewind_can_be_undone() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "First"]);
    session.shell("true");
    session.finish("One.", "answered");
    session.verb("rewind", &["--undo"]).says(1, &["no rewind to undo"]);
    session.prompt("Second");
    session.shell("true");
    let fork = |session: &Session<'_>| {
        let id = session.verb("fork", &[]).ok().trim().to_owned();
        Session { id, ..Session::with(&sandbox, session.model) }
    };
    let by_hand = |session: &Session<'_>| sandbox.exec(&session.vm(), "cat BY_HAND || true").ok();

    sandbox.exec(&session.vm(), "echo during >BY_HAND").ok();
    let mid_turn = fork(&session);
    let created = |session: &Session<'_>| {
        humantime::parse_rfc3339(session.info()["created"].as_str().unwrap()).unwrap()
    };
    assert!(created(&mid_turn) > created(&session));
    session.finish("Two.", "delivered");
    assert_eq!(by_hand(&mid_turn), "during\n");
    mid_turn.prompt("Go on");
    has(mid_turn.news(), &["in the middle of a turn", "Go on"]);
    mid_turn.finish("Done.", "delivered");

    sandbox.exec(&session.vm(), "echo after >>BY_HAND; sync").ok();
    assert_eq!(by_hand(&fork(&session)), "during\nafter\n");

    // Even a VM that has stopped gives up its disk first.
    let vms = sandbox.json(&["vm", "list"]);
    let own = vms.as_array().unwrap().iter().find(|vm| vm["id"] == *session.vm()).unwrap();
    signal(own["pid"].as_u64().unwrap().try_into().unwrap(), SIGKILL);
    eventually("it has stopped", || sandbox.state_of(&session.vm()) == "stopped");
    session.verb("rewind", &[]).ok();
    assert_eq!(by_hand(&session), "");
    sandbox.exec(&session.vm(), "echo rewound >BY_HAND").ok();
    session.verb("rewind", &["--undo"]).ok();
    assert_eq!(by_hand(&session), "during\nafter\n");
    session.prompt("Third");
    has(session.peek(|request| request.history()), &["First", "Second", "Third"]);
    session.finish("Three.", "delivered");

    session.verb("rewind", &["--saved", session.info()["saved"][1].as_str().unwrap()]).ok();
    assert_eq!(by_hand(&session), "rewound\n");
}

#[test]
fn an_idle_session_is_closed_until_its_next_prompt_and_closing_names_the_prompts_that_were_not_run() {
    let sandbox = built();
    sandbox.configure("[sessions]\npause_after = '1s'\nclose_after = '2s'\nkeep_closed = '1s'");
    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("echo remembered >/run/memory");
    session.finish("Done.", "answered");
    eventually("it is closed", || session.info()["state"] == "closed");
    assert_eq!(sandbox.json(&["vm", "list"]), serde_json::json!([]));
    // This is long enough for `keep_closed` to remove a session that a person had closed.
    std::thread::sleep(std::time::Duration::from_secs(5));

    sandbox.configure("");
    session.prompt("Again");
    has(session.shell("cat /run/memory"), &["remembered"]);
    session.prompt("Waits");
    session.prompt("Waits too");
    session.verb("close", &[]).ok();
    let events = session.events();
    let not_run =
        events.iter().rfind(|event| event["type"] == "closed").unwrap()["not_run"].as_array().unwrap();
    let text_at = |seq| events.iter().find(|event| event["seq"] == seq).unwrap()["text"].clone();
    assert_eq!(Vec::from_iter(not_run.iter().cloned().map(text_at)), ["Waits", "Waits too"]);
    has(session.verb("watch", &[]).ok(), &["Waits too", "the last 2 prompts were not run"]);
    session.verb("prompt", &["More"]).says(1, &["is closed"]);
}

#[test]
fn a_damaged_row_affects_only_its_session_which_can_be_removed() {
    let sandbox = built();
    let [first, second] = ["One", "Two"].map(|text| {
        let session = Session::new(&sandbox, &["app", text]);
        session.shell("true");
        session.finish("Done.", "answered");
        session
    });
    sandbox.kill_daemon();
    let damage = format!(
        "UPDATE sessions SET summary = '{{' WHERE id = '{}'; UPDATE events SET body = '{{' WHERE session = '{}' AND seq = 3",
        first.id, second.id
    );
    sandbox.own_sql(&damage, &damage);
    has(sandbox.rewarm(&["session", "list"]).ok(), &["One", "Two"]);
    second.verb("prompt", &["More"]).says(1, &["is damaged", "session rm"]);
    for session in [&first, &second] {
        session.verb("rm", &[]).ok();
    }
    for kind in ["session", "vm", "snapshot"] {
        assert_eq!(sandbox.json(&[kind, "list"]), serde_json::json!([]), "{kind}");
    }
}
