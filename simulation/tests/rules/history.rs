//! What a session says of itself after a rewind, a fork and a retry.

use rewarm_api::TurnOutcome::{Answered, Delivered, Failed};
use rewarm_api::{Code, SessionStatus, routes};
use serde_json::json;

use crate::host::Host;
use crate::played::Played;
use crate::user::{refusal, request};

#[test]
fn the_status_follows_each_rewind_and_a_fork_has_its_own() {
    let host = Host::new("");
    let admin = host.admin();
    let session = Played::new(&host);
    session.finish("One.", Answered);
    session.prompt(json!({ "text": "Write" }));
    session.shell("echo text >NOTES");
    session.finish("Two.", Delivered);
    session.prompt(json!({ "text": "Fail" }));
    session.request().fail(401, &[], "no");
    session.ends(Failed);

    let rewind = |to| admin.post(&routes::REWIND_SESSION.at(session.id), &request(to)).unwrap();
    let info = rewind(json!({ "turn": 1 }));
    assert_eq!((info.status, info.undone_turns), (SessionStatus::Answered, vec![2, 3]));
    assert_eq!(info.message.as_deref(), Some("One."));
    assert_eq!(
        refusal(admin.post(&routes::RETRY_TURN.at(session.id), &request(json!({})))),
        Code::WrongState
    );
    session.prompt(json!({ "text": "Otherwise" }));
    session.request().call("ask", json!({ "question": "Which?" }));
    assert_eq!(session.ends(rewarm_api::TurnOutcome::Question).undone_turns, [2, 3]);
    let info = rewind(json!({ "turn": 2 }));
    assert_eq!((info.status, info.undone_turns), (SessionStatus::Pushed, vec![3, 4]));

    let fork = admin.post(&routes::FORK_SESSION.at(session.id), &request(json!({}))).unwrap();
    assert_eq!(
        (fork.status, &*fork.title, fork.forked_from),
        (SessionStatus::Ready, "Fork of: Go", Some(session.id))
    );
    assert_eq!((fork.outcome, fork.branch, fork.turn_ended), (None, None, None));
    admin.prompt(fork.id, "Its own way").unwrap();
    assert_eq!(admin.session(fork.id).unwrap().title, "Its own way");

    let undone = rewind(json!({ "saved": info.before_rewind }));
    assert_eq!((undone.status, undone.undone_turns), (SessionStatus::Question, vec![2, 3]));
}

#[test]
fn a_failed_turn_is_tried_again_once_with_its_pictures_and_any_model() {
    let host = Host::new("");
    let admin = host.admin();
    let session = Played::with(&host, json!({ "text": "Like this", "pictures": ["iVBORw0KGgo="] }));
    session.request().fail(401, &[], "no");
    session.ends(Failed);

    let retry = |fields| admin.post(&routes::RETRY_TURN.at(session.id), &request(fields));
    let (route, body) = (routes::RETRY_TURN.at(session.id), request(json!({ "model": "openai/scripted" })));
    let at_once = [(); 4].map(|()| admin.client.post(&route, &body));
    let at_once = host.runtime.block_on(futures_util::future::join_all(at_once));
    let [accepted] = at_once.into_iter().flatten().collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(accepted.session.model.unwrap().to_string(), "openai/scripted");
    assert_eq!(refusal(retry(json!({}))), Code::WrongState);
    assert_eq!(["[image]", "Like this"].map(|part| session.news().matches(part).count()), [2, 2]);
    assert_eq!(session.finish("Done.", Answered).turns, 2);
    assert_eq!(refusal(retry(json!({}))), Code::WrongState);
}
