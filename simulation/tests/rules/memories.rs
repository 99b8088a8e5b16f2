//! Who may see and change a memory, and deciding on a proposal once.

use rewarm_api::{Code, Failure, MemoryInfo, Nothing, ProposalId, routes};
use serde_json::{Value, json};

use crate::host::Host;
use crate::user::{User, refusal, request};

fn set(user: &User<'_>, fields: Value) -> Result<(), Failure> {
    user.post(&routes::SET_MEMORY, &request(fields))
}

fn approve(user: &User<'_>, id: ProposalId, seen: Option<&str>) -> Result<MemoryInfo, Failure> {
    user.post(&routes::APPROVE_MEMORY.at(id), &request(json!({ "seen": { "text": seen } })))
}

/// The path and the text of each memory, read one page after the other.
fn kept(user: &User<'_>) -> Vec<String> {
    let mut found = Vec::new();
    let mut cursor = None;
    loop {
        let page = user.query(&routes::LIST_MEMORIES, json!({ "limit": 1, "cursor": cursor }));
        let memories = page.items.into_iter().filter(|memory| memory.id.is_none());
        found.extend(memories.map(|memory| format!("{} {}", memory.file.display(), memory.text.unwrap())));
        cursor = page.next;
        if cursor.is_none() {
            return found;
        }
    }
}

fn waiting(user: &User<'_>) -> Vec<ProposalId> {
    user.list(&routes::LIST_MEMORIES).iter().filter_map(|memory| memory.id).collect()
}

/// Has a session of `user`'s propose the memory `style`.
fn propose(user: &User<'_>, scope: &str) -> ProposalId {
    let session = user.start_with(json!({})).unwrap();
    user.host
        .model
        .next()
        .call("memory", json!({ "action": "save", "scope": scope, "name": "style", "text": "Tabs" }));
    user.host.model.next().say("Done.");
    user.at_rest(session);
    *waiting(&user.host.admin()).last().unwrap()
}

#[test]
fn a_proposal_is_decided_once_for_the_text_that_was_seen_and_that_can_be_undone() {
    let host = Host::new("");
    let admin = host.admin();
    let id = propose(&admin, "everyone");
    let undo = || admin.post(&routes::UNDO_DECISION.at(id), &Nothing {});
    let reject = || admin.post(&routes::REJECT_MEMORY.at(id), &Nothing {});
    assert_eq!(refusal(undo()), Code::WrongState);

    set(&admin, json!({ "file": "everyone/style.md", "text": "Spaces" })).unwrap();
    assert_eq!(refusal(approve(&admin, id, None)), Code::WrongState);
    assert_eq!(waiting(&admin), [id]);
    let approved = approve(&admin, id, Some("Spaces")).unwrap();
    assert_eq!(kept(&admin), [format!("everyone/style.md {}", approved.text.unwrap())]);
    assert!(reject().unwrap_err().message.contains("approved already"));
    assert_eq!((refusal(approve(&admin, id, Some("Spaces"))), waiting(&admin)), (Code::NotFound, vec![]));
    let listed = admin.query(&routes::LIST_MEMORIES, json!({ "decided": true })).items;
    assert_eq!(listed[1].decision.as_ref().unwrap().replaced.as_deref(), Some("Spaces"));

    undo().unwrap();
    assert_eq!((kept(&admin), waiting(&admin)), (vec!["everyone/style.md Spaces".to_owned()], vec![id]));
    reject().and_then(|_| undo()).unwrap();
    assert_eq!((kept(&admin), waiting(&admin)), (vec!["everyone/style.md Spaces".to_owned()], vec![id]));

    // Neither an undo nor an edit from a stale page may wipe out a later edit.
    approve(&admin, id, Some("Spaces")).unwrap();
    set(&admin, json!({ "file": "everyone/style.md", "text": "Later" })).unwrap();
    assert_eq!(refusal(undo()), Code::WrongState);
    for (seen, text) in [(Some("Spaces"), Some("Mine")), (None, Some("Mine")), (Some("Spaces"), None)] {
        let stale = json!({ "file": "everyone/style.md", "text": text, "seen": { "text": seen } });
        assert_eq!(refusal(set(&admin, stale)), Code::WrongState);
    }
    assert_eq!((kept(&admin), waiting(&admin)), (vec!["everyone/style.md Later".to_owned()], vec![]));
}

#[test]
fn a_member_sees_what_their_sessions_get_and_changes_only_their_own() {
    let host = Host::new("");
    let admin = host.admin();
    let ann = host.member("ann");
    let bob = host.member("bob");
    let folders = ann.list(&routes::LIST_MEMORY_FOLDERS);
    assert_eq!(folders.iter().map(|each| each.writable).collect::<Vec<_>>(), [false, false, true]);
    let of_app = format!("{}/a.md", folders[1].folder.display());
    for file in ["everyone/a.md", &of_app, "repository/other-0/a.md", "user/bob/a.md", "user/anna/a.md"] {
        set(&admin, json!({ "file": file, "text": "x" })).unwrap();
        for text in [Some("y"), None] {
            assert_eq!(refusal(set(&ann, json!({ "file": file, "text": text }))), Code::Forbidden);
        }
    }
    for file in ["user/ann/../bob/a.md", "user/ann/.md", "user//ann/a.md", "user/ann/a.md/", ""] {
        set(&ann, json!({ "file": file, "text": "y" })).unwrap_err();
    }
    assert_eq!(
        refusal(set(&ann, json!({ "file": "user/ann/a.md", "text": "y".repeat(65_537) }))),
        Code::TooLarge
    );
    set(&ann, json!({ "file": "user/ann/a.md", "text": "y" })).unwrap();
    assert_eq!(kept(&ann), ["everyone/a.md x", &format!("{of_app} x"), "user/ann/a.md y"]);

    let own = propose(&ann, "user");
    let for_all = propose(&ann, "everyone");
    assert_eq!((waiting(&ann), waiting(&bob)), (vec![own], vec![]));
    assert_eq!(
        [refusal(approve(&ann, for_all, None)), refusal(approve(&bob, own, None))],
        [Code::NotFound; 2]
    );
    approve(&ann, own, None).unwrap();
    assert_eq!(refusal(bob.post(&routes::UNDO_DECISION.at(own), &Nothing {})), Code::NotFound);

    host.configure(&format!("repositories.{:?}.users = ['ann']", folders[1].repository.as_ref().unwrap()));
    assert_eq!(kept(&bob), ["everyone/a.md x", "user/bob/a.md x"]);
    let written = (0..200)
        .take_while(|n| set(&bob, json!({ "file": format!("user/bob/{n}.md"), "text": "y" })).is_ok());
    assert_eq!(written.count(), 99);
}
