//! Reaching a turn that is under way, and watching it.

use rewarm_api::TurnOutcome::{Answered, Cancelled};
use rewarm_api::{Code, Event, Incoming, Nothing, routes};
use serde_json::json;

use crate::host::Host;
use crate::played::{Played, has, lacks};
use crate::scripted::{Request, THOUGHT};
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

#[test]
fn a_queued_prompt_is_edited_by_its_author_alone_and_keeps_its_place() {
    let host = Host::new("");
    let session = Played::with(&host, json!({ "shared": true }));
    let (admin, member) = (host.admin(), host.member("ann"));
    let route = routes::EDIT_PROMPT.at(session.id);
    let first = session.request();
    let admins = session.prompt(json!({ "text": "Use tbas" }));
    member.prompt(session.id, "Hers").unwrap();
    session.prompt(json!({ "text": "Hurry" }));

    let edit = |prompt: u64, text: &str| request(json!({ "prompt": prompt, "text": text }));
    assert_eq!(refusal(member.post(&route, &edit(admins, "Mine"))), Code::Forbidden);
    assert_eq!(refusal(host.member("admin").post(&route, &edit(admins, "Mine"))), Code::Forbidden);
    assert_eq!(refusal(admin.post(&route, &edit(2, "Late"))), Code::WrongState);
    assert_eq!(refusal(admin.post(&route, &edit(admins, " "))), Code::BadRequest);
    admin.post(&route, &edit(admins, "Use tabs")).unwrap();
    admin.post(&route, &request(json!({ "steer": true }))).unwrap();
    first.say("Done.");
    for prompt in ["Hurry", "Use tabs"] {
        assert_eq!(session.news(), prompt);
        session.request().say("Done.");
    }
    has(session.news(), &["[From ann]\nHers"]);
    assert_eq!(session.finish("Done.", Answered).turns, 3);
}

#[test]
fn a_late_follower_gets_the_reply_so_far_and_a_cancel_logs_it_for_people_alone() {
    let host = Host::new("");
    let admin = host.admin();
    let session = Played::new(&host);
    let first = session.request();
    let parts = |request: &Request| request.body["messages"][0]["content"].as_array().unwrap().clone();
    let asked = parts(&first);
    let events = first.events("Half of it, and more", &[], false);
    first.stream(&events[..events.len() - 3], true);

    let route = routes::WATCH.at(session.id);
    let first_pieces = || {
        let (_writer, mut reader) =
            host.runtime.block_on(admin.client.stream(&route, &request(json!({})))).unwrap();
        let mut pieces = Vec::new();
        while pieces.last().is_none_or(|piece: &String| !piece.ends_with("more")) {
            if let Incoming::Event(Event::Thinking(piece) | Event::Replying(piece)) =
                host.runtime.block_on(reader.next()).unwrap()
            {
                pieces.push(piece.text);
            }
        }
        pieces
    };
    first_pieces();
    assert_eq!(first_pieces(), [THOUGHT, "Half of it, and more"]);

    admin.post(&routes::CANCEL_TURN.at(session.id), &Nothing {}).unwrap();
    let logged = json!(admin.list(&routes::LIST_EVENTS.at(session.id))).to_string();
    has(&logged, &[r#""type":"interrupted""#, "Half of it, and more", THOUGHT]);
    session.prompt(json!({ "text": "Again" }));
    let next = session.request();
    lacks(next.history(), &["Half of it"]);
    // The new prompt follows the first in the same message.
    assert!(parts(&next).starts_with(&asked));
}
