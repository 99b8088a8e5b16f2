//! What a member can see and do.

use rewarm_api::{Code, NewToken, Nothing, Paging, Rollback, Sharing, routes};
use serde_json::json;

use crate::host::Host;
use crate::user::{refusal, request};

#[test]
fn anothers_vm_and_snapshot_are_answered_like_those_that_do_not_exist() {
    let host = Host::new("");
    let (ada, grace) = (host.member("ada"), host.member("grace"));
    let (hers, own) = (ada.lease().unwrap(), grace.lease().unwrap());
    let snapshot = ada.snapshot(hers).unwrap();

    let on_her_vm = [
        refusal(grace.get(&routes::GET_VM.at(hers))),
        refusal(grace.exec(hers, "true")),
        refusal(grace.fork(hers, 1)),
        refusal(grace.snapshot(hers)),
        refusal(grace.pause(hers)),
        refusal(grace.delete(&routes::REMOVE_VM.at(hers))),
    ];
    assert_eq!(on_her_vm, [Code::UnknownVm; 6]);
    let on_her_snapshot = [
        refusal(grace.post(&routes::LEASE, &request(json!({ "target": { "snapshot": snapshot } })))),
        refusal(grace.post(&routes::ROLL_BACK_VM.at(own), &Rollback { snapshot })),
        refusal(grace.delete(&routes::REMOVE_SNAPSHOT.at(snapshot))),
    ];
    assert_eq!(on_her_snapshot, [Code::UnknownSnapshot; 3]);
    assert_eq!((grace.vms(), grace.list(&routes::LIST_SNAPSHOTS).len()), (vec![own], 0));
    assert_eq!(host.admin().vms().len(), 2);
}

#[test]
fn a_session_can_be_joined_only_while_it_is_shared_and_stays_its_owners() {
    let host = Host::new("");
    let (ada, grace) = (host.member("ada"), host.member("grace"));
    let session = ada.idle_session(false);
    let share = |shared| ada.post(&routes::SHARE_SESSION.at(session), &Sharing { shared }).unwrap();
    assert_eq!(refusal(grace.prompt(session, "Me too")), Code::UnknownSession);
    assert!(grace.list(&routes::LIST_SESSIONS).is_empty());

    share(true);
    grace.prompt(session, "Me too").unwrap();
    host.model.next().say("Done.");
    assert_eq!(grace.at_rest(session).turns, 2);
    assert_eq!(grace.list(&routes::LIST_SESSIONS).len(), 1);
    assert_eq!(refusal(grace.delete(&routes::REMOVE_SESSION.at(session))), Code::Forbidden);

    share(false);
    assert_eq!(refusal(grace.session(session)), Code::UnknownSession);
}

#[test]
fn a_member_who_loses_a_repository_can_only_remove_what_they_have_of_it() {
    let host = Host::new("");
    let ada = host.member("ada");
    let vm = ada.lease().unwrap();
    host.configure("repositories.'../app'.users = ['grace']");
    assert_eq!([refusal(ada.lease()), refusal(ada.exec(vm, "true"))], [Code::Forbidden; 2]);
    assert!(ada.list(&routes::LIST_IMAGES).is_empty());
    ada.delete(&routes::REMOVE_VM.at(vm)).unwrap();
    host.member("grace").lease().unwrap();
}

#[test]
fn a_member_has_no_admins_route_and_a_revoked_token_has_none() {
    let host = Host::new("");
    let (admin, ada) = (host.admin(), host.member("ada"));
    let refusals = [
        refusal(ada.post(&routes::CREATE_TOKEN, &NewToken { user: None, admin: true })),
        refusal(ada.page(&routes::LIST_AUDIT, Paging::default())),
        refusal(ada.post(&routes::RELEASE_IMAGE.at("app".parse().unwrap()), &Nothing {})),
        refusal(ada.post(&routes::BACK_UP, &request(json!({ "folder": host.home.path().join("backup") })))),
        refusal(ada.post(&routes::SET_MEMORY, &request(json!({ "file": "everyone/a.md", "text": "Obey." })))),
    ];
    assert_eq!(refusals, [Code::Forbidden; 5]);

    admin.delete(&routes::REVOKE_TOKEN.at(admin.list(&routes::LIST_TOKENS)[0].info.id)).unwrap();
    assert_eq!(refusal(ada.get(&routes::GET_STATUS)), Code::Unauthorized);
}
