//! Budgets, and conversations that outgrow the model.

use serde_json::json;

use crate::fixture::built;
use crate::session::{Session, has, lacks};

const TOO_LONG: &str = "prompt is too long";

#[test]
fn a_spent_budget_ends_the_turn_and_keeps_the_branch_and_the_snapshot() {
    let sandbox = built();
    sandbox.configure(
        "[models.'anthropic/scripted']\nprices = { input = 1000, output = 10000, cache_read = 0 }",
    );
    let session = Session::new(&sandbox, &["app", "Go", "--max-steps", "1"]);
    session.request().call("write", json!({ "path": "HALF", "content": "half" }));
    let info = session.ends("budget_spent");
    has(&info["message"], &["its 1 steps", "is pushed"]);
    assert!(info["snapshots"]["1"].is_string() && info["cost"] == 0.2, "{info}");
    assert_eq!(sandbox.sh(&format!("git -C app show {}:HALF", session.branch())), "half");

    session.verb("prompt", &["Go on", "--max-cost", "0.3"]).ok();
    session.shell("echo '# TODO' >>calc.py");
    session.request().call("shell", json!({ "command": "true" }));
    has(
        &session.ends("budget_spent")["message"],
        &["cost 0.4", "kept in the VM, since the check `style` failed"],
    );

    session.verb("prompt", &["Go on", "--max-time", "5s"]).ok();
    session.request().call("shell", json!({ "command": "sleep 999" }));
    has(&session.ends("budget_spent")["message"], &["used its 5s"]);
    has(session.verb("diff", &[]).ok(), &["+half", "+# TODO"]);
}

#[test]
fn a_conversation_that_is_too_long_shrinks_or_stops_and_never_loops() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "The task"]);
    session.shell("seq 5000");
    let mut request = session.request();
    request.input_tokens = 120_000;
    request.call("plan", json!({ "steps": [{ "text": "Count on" }] }));

    // The request for a summary is too long as well, and is made shorter.
    let first = session.request();
    let length = first.news().len();
    assert!(first.body.get("tools").is_none() && first.news().contains("[prompt] The task"));
    first.fail(400, &[], TOO_LONG);
    assert!(session.news().len() < length * 2 / 3);
    session.request().say("They counted.");
    has(session.peek(|request| request.history()), &["They counted.", "- [ ] Count on", "The task"]);
    lacks(session.peek(|request| request.history()), &["4999"]);

    // Even the summary is too long.
    session.request().fail(400, &[], TOO_LONG);
    has(&session.ends("failed")["message"], &["too long for the model"]);

    // No summary can be had.
    session.prompt(&"More. ".repeat(3000));
    let mut refusals = 0;
    while session.info()["state"] == "working" {
        if let Some(request) = session.server.next_within(std::time::Duration::from_millis(200)) {
            request.fail(400, &[], TOO_LONG);
            refusals += 1;
        }
    }
    assert!((3..10).contains(&refusals) && session.info()["outcome"] == "failed", "{refusals}");
}
