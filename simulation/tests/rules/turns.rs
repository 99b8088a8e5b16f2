//! A session's turns, with the test as its model.

use rewarm_api::{Code, Nothing, SessionState, TurnOutcome, routes};
use serde_json::json;

use crate::host::Host;
use crate::image::sh;
use crate::user::{refusal, request};

fn shell(host: &Host, command: &str) {
    host.model.next().call("shell", json!({ "command": command }));
}

#[test]
fn a_change_is_pushed_to_the_sessions_branch_and_an_answer_pushes_nothing() {
    let host = Host::new("");
    let admin = host.admin();
    let git = |arguments: &str| sh(&host.home.path().join("app"), &format!("git {arguments}"));
    let session = admin.idle_session(false);
    assert_eq!(admin.session(session).unwrap().outcome, Some(TurnOutcome::Answered));
    assert_eq!(git("branch --list 'rewarm/*'"), "");

    admin.prompt(session, "Change it").unwrap();
    shell(&host, "echo two >code.txt");
    host.model.next().say("Changed.");
    assert_eq!(admin.at_rest(session).outcome, Some(TurnOutcome::Delivered));
    assert_eq!([git(&format!("show rewarm/{session}:code.txt")), git("show main:code.txt")], ["two", "one"]);
}

#[test]
fn prompts_that_come_during_a_turn_wait_and_run_in_order() {
    let host = Host::new("");
    let admin = host.admin();
    let session = admin.start_with(json!({})).unwrap();
    let first = host.model.next();
    admin.prompt(session, "The second").and(admin.prompt(session, "The third")).unwrap();
    assert_eq!(admin.session(session).unwrap().queued, 2);
    first.say("One.");
    for prompt in ["The second", "The third"] {
        let request = host.model.next();
        assert!(request.news().contains(prompt), "{}", request.news());
        request.say("Done.");
    }
    assert_eq!(admin.at_rest(session).turns, 3);
}

#[test]
fn a_cancel_ends_the_turn_in_the_middle_of_a_command_and_the_session_goes_on() {
    let host = Host::new("");
    let admin = host.admin();
    let session = admin.start_with(json!({})).unwrap();
    let started = host.home.path().join("started");
    shell(&host, &format!("touch '{}'; exec sleep 999", started.display()));
    host.eventually("the command runs", || started.exists());
    admin.post(&routes::CANCEL_TURN.at(session), &Nothing {}).unwrap();
    assert_eq!(admin.at_rest(session).outcome, Some(TurnOutcome::Cancelled));

    admin.prompt(session, "Again").unwrap();
    host.model.next().say("Done.");
    assert_eq!(admin.at_rest(session).outcome, Some(TurnOutcome::Answered));
}

#[test]
fn a_rewind_brings_back_a_turns_files_and_drops_what_was_said_after_it() {
    let host = Host::new("");
    let admin = host.admin();
    let session = admin.idle_session(false);
    admin.prompt(session, "Leave a mark").unwrap();
    shell(&host, "touch .git/mark");
    host.model.next().say("Done.");
    admin.at_rest(session);
    admin.post(&routes::REWIND_SESSION.at(session), &request(json!({ "turn": 1 }))).unwrap();

    admin.prompt(session, "Look").unwrap();
    shell(&host, "test -e .git/mark || echo unmarked");
    let request = host.model.next();
    assert!(
        request.news().contains("unmarked\n") && !request.history().contains("Leave a mark"),
        "{}",
        request.history()
    );
}

#[test]
fn a_session_that_was_closed_by_hand_gives_up_its_vm_and_takes_no_prompt() {
    let host = Host::new("");
    let admin = host.admin();
    let session = admin.idle_session(false);
    let closed = admin.post(&routes::CLOSE_SESSION.at(session), &Nothing {}).unwrap();
    assert_eq!((closed.state, admin.vms()), (SessionState::Closed, Vec::new()));
    assert_eq!(refusal(admin.prompt(session, "Again")), Code::WrongState);
}
