//! How much a member may have.

use futures_util::future::join_all;
use rewarm_api::{Code, Nothing, routes};
use serde_json::json;

use crate::host::Host;
use crate::user::{refusal, request};

#[test]
fn paused_vms_and_forks_count_and_a_removal_makes_room() {
    let host = Host::new("quotas.'*'.vms = 2\nquotas.grace.vms = 3");
    let (ada, grace) = (host.member("ada"), host.member("grace"));
    let first = ada.lease().unwrap();
    assert_eq!(refusal(ada.fork(first, 2)), Code::QuotaExceeded);
    ada.fork(first, 1).unwrap();
    ada.pause(first).unwrap();
    assert_eq!(refusal(ada.lease()), Code::QuotaExceeded);

    assert_eq!(grace.fork(grace.lease().unwrap(), 2).unwrap().len(), 2);
    host.admin().delete(&routes::REMOVE_VM.at(first)).unwrap();
    ada.lease().unwrap();
}

#[test]
fn requests_at_once_get_no_more_than_the_quota() {
    let host = Host::new("quotas.ada.vms = 3");
    let ada = host.member("ada");
    let (route, lease) = (routes::LEASE, request(json!({ "target": { "image": "app" } })));
    let answers = host.runtime.block_on(join_all((0..10).map(|_| ada.client.post(&route, &lease))));
    let refusals: Vec<_> = answers.into_iter().filter_map(Result::err).map(|failure| failure.code).collect();
    assert_eq!(refusals, [Code::QuotaExceeded; 7]);
    assert_eq!(host.admin().vms().len(), 3);
}

#[test]
fn a_request_that_fails_uses_up_nothing() {
    let host = Host::new("quotas.ada.vms = 1");
    let ada = host.member("ada");
    assert_eq!(refusal(ada.lease_with(json!({ "ttl": "99years" }))), Code::BadRequest);
    ada.lease().unwrap();
}

#[test]
fn snapshots_count_after_their_vm_is_gone() {
    let host = Host::new("quotas.ada.snapshots = 1");
    let ada = host.member("ada");
    let (first, second) = (ada.lease().unwrap(), ada.lease().unwrap());
    let snapshot = ada.snapshot(first).unwrap();
    ada.delete(&routes::REMOVE_VM.at(first)).unwrap();
    assert_eq!(refusal(ada.snapshot(second)), Code::QuotaExceeded);
    ada.delete(&routes::REMOVE_SNAPSHOT.at(snapshot)).unwrap();
    ada.snapshot(second).unwrap();
}

#[test]
fn only_open_sessions_count() {
    let host = Host::new("quotas.ada.sessions = 1");
    let ada = host.member("ada");
    let session = ada.idle_session(false);
    assert_eq!(refusal(ada.start_with(json!({}))), Code::QuotaExceeded);
    ada.post(&routes::CLOSE_SESSION.at(session), &Nothing {}).unwrap();
    ada.idle_session(false);
}
