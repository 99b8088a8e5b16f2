//! Searching, filtering and ordering the list of sessions.

use rewarm_api::TurnOutcome::{Answered, Failed};
use rewarm_api::{Code, Page, SessionId, SessionInfo, routes};
use serde_json::{Value, json};

use crate::host::Host;
use crate::played::Played;
use crate::user::{Answer, User, refusal, request};

fn page(user: &User<'_>, query: Value) -> Answer<Page<SessionInfo>> {
    user.host.runtime.block_on(user.client.get(&routes::LIST_SESSIONS, &request(query)))
}

fn found(user: &User<'_>, query: Value) -> Vec<SessionId> {
    page(user, query).unwrap().items.iter().map(|session| session.id).collect()
}

#[test]
fn sessions_are_found_by_any_word_of_any_prompt_and_only_by_those_who_may_see_them() {
    let host = Host::new("");
    let (admin, ann) = (host.admin(), host.member("ann"));
    let text = "Fix the Café\nin der Straße: ΟΔΟΣ, Ошибка, 修复登录页面 100% it's \"a_b\" c:\\d wow!";
    let private = Played::with(&host, json!({ "text": text }));
    private.finish("Unsearched.", Answered);
    let shared = Played::with(&host, json!({ "text": "Fix 1000 axb", "shared": true }));
    shared.finish("Done.", Answered);
    ann.prompt(shared.id, "And the zebra").unwrap();
    shared.request().fail(401, &[], "no");
    let repository = shared.ends(Failed).repository;

    let only_private = [
        "cafe",
        "CAFE\u{301}",
        "STRASSE",
        "οδοσ",
        "ошибка",
        "登录",
        "100%",
        "%",
        "it's",
        "\"a_b",
        "a_b",
        ":\\d",
        "!",
    ];
    for search in only_private {
        assert_eq!(found(&admin, json!({ "search": search })), [private.id], "{search}");
        assert_eq!(found(&ann, json!({ "search": search })), [], "{search}");
    }
    for query in [
        json!({ "search": " zeb  FIX " }),
        json!({ "person": "ann" }),
        json!({ "status": "failed", "state": "idle", "children": false }),
        json!({ "repository": format!("{repository}/"), "search": "axb" }),
    ] {
        assert_eq!([found(&admin, query.clone()), found(&ann, query.clone())], [[shared.id]; 2], "{query}");
    }
    for query in [
        json!({ "search": "zebra café" }),
        json!({ "search": "unsearched" }),
        json!({ "search": "' OR 1=1 --" }),
        json!({ "repository": "/elsewhere" }),
        json!({ "state": "working" }),
    ] {
        assert_eq!(found(&admin, query.clone()), [], "{query}");
    }
    assert_eq!(refusal(page(&admin, json!({ "search": "a ".repeat(33) }))), Code::BadRequest);

    // A shared session is not listed for a member who has lost its repository, and their own still is.
    let own = ann.idle_session(false);
    host.configure(&format!("[repositories.{repository:?}]\nusers = []"));
    host.eventually("the shared session is hidden", || found(&ann, json!({ "limit": 1 })) == [own]);
}

#[test]
fn pages_by_activity_start_with_the_latest_prompt_and_repeat_no_session() {
    let host = Host::new("");
    let admin = host.admin();
    let [first, second, third] = [(); 3].map(|()| admin.idle_session(false));
    let touch = |session| {
        admin.prompt(session, "More").unwrap();
        host.model.next().say("Done.");
        admin.at_rest(session);
    };
    touch(first);
    assert_eq!(found(&admin, json!({ "order": "activity" })), [first, third, second]);

    let cursor = page(&admin, json!({ "order": "activity", "limit": 2 })).unwrap().next;
    touch(third);
    assert_eq!(found(&admin, json!({ "order": "activity", "cursor": cursor })), [second]);
}
