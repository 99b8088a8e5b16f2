//! Reaching a turn that is under way, and watching it.

use rewarm_api::TurnOutcome::{Answered, Cancelled};
use rewarm_api::{Code, Event, Incoming, Nothing, routes};
use serde_json::json;

use crate::host::Host;
use crate::played::{Played, has, lacks};
use crate::scripted::THOUGHT;
use crate::user::{refusal, request};

#[test]
fn a_steering_prompt_joins_its_own_users_turn_between_steps_and_any_other_waits() {
    let host = Host::new("");
    let session = Played::new(&host);
    let first = session.request();
    session.prompt(json!({ "text": "Later" }));
    session.prompt(json!({ "text": "From another", "steer": true, "user": "other" }));
    session.prompt(json!({ "text": "Use tabs", "steer": true, "pictures": ["iVBORw0KGgo="] }));
    first.call("shell", json!({ "command": "echo ran" }));
    assert!(
        session.news().starts_with("ran\n") && session.news().ends_with("[image]\nUse tabs"),
        "{}",
        session.news()
    );

    // One that comes with the last reply is not too late.
    let last = session.request();
    session.prompt(json!({ "text": "And spaces", "steer": true }));
    last.say("Done.");
    for prompt in ["And spaces", "Later"] {
        assert_eq!(session.news(), prompt);
        session.request().say("Done.");
    }
    has(session.news(), &["[From other]\nFrom another"]);
    assert_eq!(session.finish("Done.", Answered).turns, 3);
}

#[test]
fn a_queued_prompt_is_withdrawn_by_its_author_or_the_owner_and_never_runs() {
    let host = Host::new("");
    let session = Played::with(&host, json!({ "shared": true }));
    let (admin, member) = (host.admin(), host.member("ann"));
    let route = routes::WITHDRAW_PROMPT.at(session.id);
    let first = session.request();
    let admins = session.prompt(json!({ "text": "Never", "model": "openai/scripted" }));
    member.prompt(session.id, "Nor this").unwrap();

    assert_eq!(refusal(member.post(&route, &request(json!({ "prompt": admins })))), Code::Forbidden);
    assert_eq!(refusal(admin.post(&route, &request(json!({ "prompt": 2 })))), Code::WrongState);
    assert_eq!(member.post(&route, &request(json!({ "user": "admin" }))).unwrap().queued, 1);
    assert_eq!(refusal(member.post(&route, &request(json!({})))), Code::NotFound);
    assert_eq!(admin.post(&route, &request(json!({ "prompt": admins }))).unwrap().queued, 0);
    first.say("Done.");
    let info = session.ends(Answered);
    assert_eq!((info.turns, info.model.unwrap().to_string()), (1, "anthropic/scripted".to_owned()));
}

#[test]
fn thinking_and_output_are_streamed_without_secrets_and_a_cancelled_command_keeps_what_it_printed() {
    let host = Host::new("");
    let admin = host.admin();
    let secret = json!({ "subject": { "image": "app" }, "name": "KEY", "value": "k3y-0f-the-tests" });
    admin.post(&routes::SET_SECRET, &request(secret)).unwrap();
    let session = Played::new(&host);
    let first = session.request();
    let route = routes::WATCH.at(session.id);
    let (_writer, mut reader) =
        host.runtime.block_on(admin.client.stream(&route, &request(json!({})))).unwrap();
    let mut next = || host.runtime.block_on(reader.next()).unwrap();
    // The first events show that the daemon is following.
    next();

    let command = "printf 'a %.5s' $KEY; sleep 0.2; printf '%s b %.9s' ${KEY:5} $KEY; exec sleep 999";
    first.call("shell", json!({ "command": command }));
    let (mut thinking, mut printed) = (String::new(), String::new());
    while !printed.ends_with("b ") {
        match next() {
            Incoming::Event(Event::Thinking(piece)) => thinking += &piece.text,
            Incoming::Event(Event::Printing(piece)) => {
                assert_eq!(piece.offset, printed.len());
                printed += &piece.text;
            }
            _ => {}
        }
    }
    assert_eq!([thinking, printed], [THOUGHT, "a ${KEY} b "]);

    admin.post(&routes::CANCEL_TURN.at(session.id), &Nothing {}).unwrap();
    session.ends(Cancelled);
    session.prompt(json!({ "text": "Again" }));
    has(session.news(), &["a ${KEY} b\n[The call was stopped part of the way"]);
    lacks(session.news(), &["k3y"]);
}
