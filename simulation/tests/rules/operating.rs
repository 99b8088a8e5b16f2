//! What an admin sees of VMs, users, hosts and the audit log.

use std::time::SystemTime;

use rewarm_api::{AuditListing, Code, Drain, HolderKind, NewToken, Nothing, UserInfo, routes};
use serde_json::json;

use crate::host::Host;
use crate::user::{User, refusal, request};

#[test]
fn each_vm_is_listed_with_its_holder_and_each_user_with_what_they_have() {
    let host = Host::new("");
    let admin = host.admin();
    let ada = host.member("ada");
    ada.lease().unwrap();
    let session = host.member("grace").idle_session(false);
    admin.lease().unwrap();

    let holders: Vec<_> = (admin.list(&routes::LIST_VMS).into_iter())
        .map(|vm| vm.holder.unwrap())
        .map(|holder| (holder.kind, holder.user.map(String::from), holder.session, holder.title))
        .collect();
    let expected = [
        (HolderKind::Lease, Some("ada".to_owned()), None, None),
        (HolderKind::Session, Some("grace".to_owned()), Some(session), Some("Go".to_owned())),
        (HolderKind::Lease, None, None, None),
    ];
    assert_eq!(holders, expected);

    let new_token = NewToken { user: "ada".parse().ok(), admin: true };
    admin.post(&routes::CREATE_TOKEN, &new_token).unwrap();
    let users: Vec<_> = (admin.list(&routes::LIST_USERS).into_iter())
        .map(|UserInfo { user, admin, tokens, vms, sessions, .. }| {
            (String::from(user), admin, tokens, vms, sessions)
        })
        .collect();
    assert_eq!(users, [("ada".to_owned(), true, 2, 1, 0), ("grace".to_owned(), false, 1, 0, 1)]);
}

#[test]
fn signing_a_user_out_revokes_all_their_tokens_and_nobody_elses() {
    let host = Host::new("");
    let admin = host.admin();
    let [laptop, phone, other] = ["ada", "ada", "Ada"].map(|name| host.member(name));
    let route = routes::SIGN_OUT_USER.at("ada".parse().unwrap());

    assert_eq!(admin.post(&route, &Nothing {}).unwrap().len(), 2);
    assert_eq!([laptop, phone].map(|ada| refusal(ada.get(&routes::GET_STATUS))), [Code::Unauthorized; 2]);
    other.get(&routes::GET_STATUS).unwrap();
    assert_eq!(refusal(admin.post(&route, &Nothing {})), Code::NotFound);
    assert_eq!(audited(&admin, json!({ "search": "sign-out" })), ["POST /v1/users/ada/sign-out"; 2]);
}

#[test]
fn a_single_host_lists_itself_with_its_pool_and_cannot_be_drained() {
    let host = Host::new("pool.app = 1\nleases.max_vms = 7");
    let admin = host.admin();
    admin.lease().unwrap();
    host.eventually("the pool is full", || {
        let own = admin.list(&routes::LIST_HOSTS).remove(0);
        (own.vms, own.warm.len()) == (1, 1)
    });
    let [own] = admin.list(&routes::LIST_HOSTS).try_into().unwrap();
    assert_eq!((own.id, own.max_vms, own.warm[0].image.to_string()), (None, 7, "app@1".to_owned()));
    assert_eq!(refusal(admin.post(&routes::DRAIN_HOST.at(own.name), &Drain::default())), Code::WrongState);
}

/// The requests that match `filter`, newest first, read one page for each.
fn audited(admin: &User<'_>, filter: serde_json::Value) -> Vec<String> {
    let mut listing = AuditListing { limit: Some(1), ..request(filter) };
    let mut requests = Vec::new();
    loop {
        let page = admin.host.runtime.block_on(admin.client.get(&routes::LIST_AUDIT, &listing)).unwrap();
        requests.extend(page.items.iter().map(|entry| format!("{} {}", entry.method, entry.path)));
        listing.cursor = page.next;
        if listing.cursor.is_none() {
            return requests;
        }
    }
}

#[test]
fn the_audit_log_is_filtered_by_user_text_failure_and_time() {
    let host = Host::new("");
    let admin = host.admin();
    let ada = host.member("ada");
    let vm = ada.lease().unwrap();
    let between =
        json!(AuditListing { before: Some(SystemTime::now()), ..AuditListing::default() })["before"].take();
    refusal(host.member("ada_").pause(vm));
    ada.pause(vm).unwrap();

    let lease = "POST /v1/leases";
    let pause = &*format!("POST /v1/vms/{vm}/pause");
    assert_eq!(audited(&admin, json!({ "user": "ada" })), [pause, lease]);
    assert_eq!(audited(&admin, json!({ "search": vm.to_string().to_uppercase() })), [pause, pause, lease]);
    assert_eq!(audited(&admin, json!({ "failed": true })), [pause]);
    assert_eq!(audited(&admin, json!({ "user": "ada", "before": between })), [lease]);
    assert_eq!(audited(&admin, json!({ "search": "post /v1/l" })), [lease]);
    for unmatched in ["%", "_", "'", "path", "\0x"] {
        assert_eq!(audited(&admin, json!({ "search": unmatched })), [""; 0], "{unmatched}");
    }
}
