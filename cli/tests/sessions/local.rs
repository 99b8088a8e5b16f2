//! Sessions on a repository of this host, and how they start.

use std::fs::File;

use serde_json::json;

use crate::fixture::built;
use crate::sandbox::Ran;
use crate::session::{Session, has, lacks};

#[test]
fn a_path_brings_its_working_tree_and_gets_a_branch_and_nothing_else() {
    let sandbox = built();
    sandbox.sh("cd app; printf 'a\\r\\nb\\r\\n' >'my notes'; printf '#!/bin/sh\\ntouch ~/hooked' >.git/hooks/post-receive; chmod +x .git/hooks/*");
    let state = || {
        sandbox.sh("cd app; git status --porcelain; git symbolic-ref HEAD; git rev-parse main; cat calc.py")
    };
    let before = state();

    let session = Session::with(&sandbox, "openai/scripted").started(&["./app", "What is in my notes?"]);
    has(session.shell("cat 'my notes'"), &["a\r\nb"]);
    session.finish("Two lines.", "answered");
    assert_eq!(sandbox.sh("git -C app branch --list 'rewarm/*'"), "");

    session.prompt("Change them");
    has(session.call("read", json!({ "path": "/workspace/x/../my notes", "offset": 2 })), &["2\tb\n"]);
    session.call("edit", json!({ "path": "my notes", "old": "a\nb", "new": "$(a)\n'c'" }));
    session.call("write", json!({ "path": "new/-f ile", "content": "ü" }));
    has(session.verb("diff", &[]).ok(), &["+$(a)\r\n+'c'\r\n", "+ü"]);
    session.request().call("ask", json!({ "question": "Is that right?" }));
    assert_eq!(session.ends("question")["message"], "Is that right?");

    let waiting = session.command(&["session", "prompt", &session.id, "Yes", "--wait"]).spawn().unwrap();
    session.request().say("Good.\u{1b}[2J");
    Ran(waiting.wait_with_output().unwrap())
        .says(0, &["Good.[2J", "* Check style passed", &format!("to {}", session.branch())]);
    let commit =
        sandbox.sh(&format!("git -C app log --format='%an <%ae> %s' --name-only main..{}", session.branch()));
    assert_eq!(commit, "test <test@example.com> Change them\n\nmy notes\nnew/-f ile\n");
    assert!(state() == before && !sandbox.path("hooked").exists());
}

/// The fetch waits for the mirror's lock, which the test holds.
#[test]
fn the_model_reads_before_the_sync_and_is_told_of_it_and_edits_only_after_update_has_run() {
    let sandbox = built();
    sandbox.move_image_to(&format!("file://{}", sandbox.path("app").display()));
    Session::new(&sandbox, &["app", "Make the mirror"]).finish("Made.", "answered");
    sandbox.sh("cd app; echo '# newer' >>calc.py; echo two >requirements.txt; git commit -qam second");
    let lock = File::open(sandbox.sh(r#"ls "$REWARM_DATA_DIR"/mirrors/*.lock"#).trim_end()).unwrap();
    lock.lock().unwrap();

    let session = Session::new(&sandbox, &["app", "Fix it"]);
    lacks(session.call("read", json!({ "path": "calc.py" })), &["newer", "Error"]);
    has(session.call("search", json!({ "pattern": "a - ." })), &["calc.py:2:"]);
    let edit = json!({ "path": "calc.py", "old": "a - b", "new": "a + b" });
    session.request().reply(
        "",
        &[("edit", &edit.to_string()), ("shell", r#"{"command":"cat /var/installed"}"#)],
        false,
    );
    drop(lock);
    has(
        session.news(),
        &[
            "Error: /workspace/calc.py has changed since you read it",
            "two\n",
            "files that you had read:\n/workspace/calc.py",
        ],
    );
    has(session.call("read", json!({ "path": "calc.py" })), &["# newer"]);
    has(session.call("edit", edit), &["Wrote"]);

    // A check that keeps failing ends the turn, and nothing is pushed.
    session.shell("echo '# TODO' >>calc.py");
    session.request().say("Done.");
    has(&session.finish("I cannot.", "failed")["message"], &["not pushed: the check `style` failed"]);
    assert_eq!(sandbox.sh("git -C app branch --list 'rewarm/*'"), "");
}

#[test]
fn a_missing_or_wrong_key_model_or_prompt_gets_one_clear_line() {
    let sandbox = built();
    let session = Session::with(&sandbox, "anthropic/scripted");
    let refusal = |ran: Ran, status| ran.exits(status).1;
    let new = |arguments: &[&str]| sandbox.rewarm(&[&["session", "new", "app"], arguments].concat());
    assert_eq!(
        refusal(new(&["Go", "--model", "openai/m"]), 1),
        "error: openai/m needs a key; set OPENAI_API_KEY, or have an admin store one on the Secrets page\n"
    );
    has(refusal(new(&["Go"]), 1), &["no model is chosen", "REWARM_MODEL"]);
    has(refusal(new(&["Go", "--model", "m"]), 2), &["write anthropic/NAME"]);
    session.rewarm(&["session", "new", "app", " "]).says(1, &["the prompt is empty"]);
    session.rewarm(&["session", "new", "app", "Go", "--max-cost", "1"]).says(1, &["needs prices"]);
    session.rewarm(&["session", "new", "other", "Go"]).says(1, &["no image `other`"]);
    session.rewarm(&["session", "show", "ses000000000000"]).says(1, &["no session", "session list"]);
    has(sandbox.sh("yes | ./rewarm session new app - 2>&1 || true"), &["1 MiB, the limit"]);
    assert_eq!(sandbox.json(&["session", "list"]), json!([]));

    // Both variables hold the same key here.
    for (status, said, line) in [
        (
            401,
            "bad key canary-model-key-5f1c9",
            "error: the provider refused the key: bad key ${OPENAI_API_KEY} (status 401); put a valid one in ANTHROPIC_API_KEY",
        ),
        (
            404,
            "model: scripted",
            "error: the provider has no model anthropic/scripted: model: scripted (status 404); pass --model with a name from its list",
        ),
    ] {
        let waiting = session.command(&["session", "new", "app", "Go", "--wait"]).spawn().unwrap();
        session.server.next().fail(status, &[], said);
        assert_eq!(refusal(Ran(waiting.wait_with_output().unwrap()), 1).lines().last(), Some(line));
    }

    let doctor = |play: &dyn Fn()| {
        let running = session.command(&["doctor", "--model"]).spawn().unwrap();
        play();
        String::from_utf8(running.wait_with_output().unwrap().stdout).unwrap()
    };
    let working = doctor(&|| {
        session.server.next().call("shell", json!({ "command": "echo blue" }));
        session.server.next().say("It printed blue.");
    });
    has(working, &["called a tool in Messages", "200000 tokens", "Ready."]);
    has(doctor(&|| session.server.next().say("I have no tools.")), &["FAIL", "without a valid tool call"]);
    let refused = doctor(&|| session.server.next().fail(401, &[], "bad key canary-model-key-5f1c9"));
    has(refused, &["FAIL", "bad key ${OPENAI_API_KEY}", "put a valid one in ANTHROPIC_API_KEY"]);
}

#[test]
fn the_base_moves_with_each_turn_and_what_is_merged_from_it_is_not_the_sessions_work() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["./app", "Add a note"]);
    has(session.shell("echo note >note; git log --format=%s origin/main"), &["first"]);
    session.finish("Added.", "delivered");

    sandbox.sh("cd app; echo theirs >theirs; git add .; git commit -qm second; git tag v2");
    session.prompt("Merge the base");
    has(
        session.shell("git merge -q --no-edit origin/main && git describe --tags && cat theirs note"),
        &["v2-2-", "theirs\nnote"],
    );
    session.finish("Merged.", "delivered");
    let diff = session.verb("diff", &[]).ok();
    assert!(diff.contains("+note") && !diff.contains("+theirs"), "{diff}");
    assert_eq!(sandbox.sh(&format!("git -C app diff --name-only main {}", session.branch())), "note\n");
}
