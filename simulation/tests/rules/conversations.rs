//! What the model is sent: its orientation, a history that only grows, and what is left of that after a compaction.

use rewarm_api::TurnOutcome::{Answered, Failed};
use serde_json::json;

use crate::host::Host;
use crate::played::{Played, has, lacks};
use crate::scripted::{Protocol, Request, SIGNATURE, THOUGHT};

/// One for each protocol.
const MODELS: [&str; 3] = ["anthropic/scripted", "openai/current", "openai/scripted"];

#[test]
fn the_first_request_says_where_the_model_is_and_offers_only_tools_that_can_work() {
    let host = Host::new("");
    Played::commit(
        &host,
        "echo 'Use tabs.' >CLAUDE.md; echo @CLAUDE.md >AGENTS.md; mkdir .github; echo '## Risk' >.github/PULL_REQUEST_TEMPLATE.md",
    );
    let session = Played::new(&host);
    let branch = format!("on the branch `rewarm/{}`", session.id);
    let told = [
        "Today is 20",
        "/app. The work starts from `main`",
        &branch,
        "Debian bookworm",
        "The tests:\n- make check",
    ];
    has(session.news(), &told);
    has(session.news(), &["from CLAUDE.md:\n\nUse tabs.", "PULL_REQUEST_TEMPLATE.md", "## Risk"]);
    lacks(session.news(), &["AGENTS.md"]);
    let tools = || session.peek(|request| request.tools().join(" "));
    has(tools(), &["browser", "fetch"]);
    lacks(tools(), &["mcp", "forge", "apply_patch"]);
    session.finish("Seen.", Answered);

    host.configure("mcp.errors = { command = ['false'] }");
    session.prompt(json!({ "text": "Again" }));
    has(tools(), &["mcp"]);
}

#[test]
fn each_request_starts_with_the_one_before_through_pictures_and_turns() {
    let host = Host::new("");
    for model in MODELS {
        let session = Played::with(&host, json!({ "model": model, "pictures": ["iVBORw0KGgo="] }));
        let mut earlier = session.peek(|request| request.bytes.clone());
        let mut check = || {
            session.peek(|request| {
                assert!(request.continues(&earlier), "{model}");
                earlier = request.bytes.clone();
            })
        };
        for _ in 0..3 {
            has(session.look_at_a_picture(), &["[image]"]);
            check();
            session.finish("Seen.", Answered);
            session.prompt(json!({ "text": "And this?" }));
            check();
        }
        assert_eq!(session.peek(Request::history).matches("iVBOR").count(), 4);
        has(session.peek(Request::history), &[THOUGHT]);
        session.finish("Seen.", Answered);
    }
}

#[test]
fn a_session_changes_its_model_and_its_effort_with_any_prompt() {
    let host = Host::new("");
    let session = Played::with(&host, json!({ "effort": "low" }));
    session.shell("echo first");
    session.finish("Done.", Answered);
    session.prompt(json!({ "text": "Again" }));
    assert_eq!(session.peek(|request| request.body["output_config"]["effort"].clone()), "low");
    session.finish("Done.", Answered);

    let protocols = [Protocol::Messages, Protocol::Responses, Protocol::Chat];
    for (model, protocol) in MODELS.into_iter().zip(protocols).rev() {
        session.prompt(json!({ "text": "Go on", "model": model }));
        session.peek(|request| {
            assert_eq!(
                (request.protocol, request.tools().contains(&"apply_patch")),
                (protocol, protocol != Protocol::Messages)
            );
            has(request.history(), &["echo first"]);
            lacks(request.body.to_string(), &[SIGNATURE, "\"low\""]);
        });
        session.shell("echo more");
        has(session.peek(Request::history), &[SIGNATURE]);
        session.finish("Done.", Answered);
    }
}

#[test]
fn thinking_or_a_picture_that_the_provider_refuses_is_left_out_and_the_turn_goes_on() {
    let host = Host::new("");
    let session = Played::new(&host);
    session.look_at_a_picture();
    session.request().fail(400, &[], "Invalid `signature` in `thinking` block");
    has(session.news(), &["[image]"]);
    lacks(session.peek(Request::history), &[SIGNATURE]);
    session.request().fail(400, &[], "Could not process image");
    has(session.news(), &["refused a picture"]);
    lacks(session.news(), &["[image]"]);

    // Nothing is left to leave out.
    session.request().fail(400, &[], "Could not process image");
    has(session.ends(Failed).message.unwrap(), &["refused a picture"]);
}

#[test]
fn a_compaction_keeps_the_recent_messages_and_takes_no_empty_summary() {
    let host = Host::new("");
    for model in MODELS {
        let session = Played::with(&host, json!({ "model": model, "text": "The task" }));
        session.shell("seq 4000");
        session.shell("echo recent");
        let mut request = session.request();
        request.input_tokens = 190_000;
        request.call("shell", json!({ "command": "echo latest" }));
        session.request().say("");
        session.request().say(" ");
        has(session.ends(Failed).message.unwrap(), &["no summary"]);

        session.prompt(json!({ "text": "Go on" }));
        has(session.news(), &["[prompt] The task", "4000"]);
        session.request().say("They counted.");
        let history = session.peek(Request::history);
        has(&history, &["They counted.", "echo recent", "latest\\n[exit status 0]", "Go on", "The tests:"]);
        lacks(&history, &["3999"]);
        assert_eq!(history.matches("Go on").count(), 1);
        session.shell("true");
        session.finish("Done.", Answered);
    }
}
