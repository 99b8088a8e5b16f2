//! What is deleted by the clock, and what a wrong clock or a mistake must not delete.

use rewarm_api::{Nothing, SessionState, VmState, routes};

use crate::host::{DAY, Host, MINUTE};

const NO_GRACE: &str = "store.expiry_grace = '0s'\n";

#[test]
fn a_paused_vm_is_kept_from_its_last_pause_and_its_snapshot_for_ever() {
    let host = Host::new(&format!("{NO_GRACE}leases.keep_paused = '7d'"));
    let admin = host.admin();
    let (old, used) = (admin.lease().unwrap(), admin.lease().unwrap());
    let snapshot = admin.snapshot(old).unwrap();
    admin.pause(old).and(admin.pause(used)).unwrap();
    host.pass(6 * DAY);
    assert_eq!(admin.vms().len(), 2);
    admin.exec(used, "true").and(admin.pause(used)).unwrap();

    host.pass(2 * DAY);
    host.eventually("the old one is removed", || admin.vms() == [used]);
    host.pass(400 * DAY);
    host.eventually("both are", || host.vm_directories().is_empty());
    admin.get(&routes::GET_SNAPSHOT.at(snapshot)).unwrap();
}

#[test]
fn a_date_that_jumps_ahead_removes_nothing() {
    let host = Host::new(&format!("{NO_GRACE}leases.keep_paused = '7d'"));
    let admin = host.admin();
    let vm = admin.lease().unwrap();
    admin.pause(vm).unwrap();
    host.clock.set_date_error(400 * DAY);
    host.pass(60 * MINUTE);
    assert_eq!(admin.vms(), [vm]);

    host.pass(7 * DAY);
    host.eventually("it is removed in its time", || admin.vms().is_empty());
}

#[test]
fn nothing_expires_while_the_settings_have_a_mistake_and_leases_still_end() {
    let host = Host::new(&format!("{NO_GRACE}leases.keep_paused = '100years'"));
    let admin = host.admin();
    let vm = admin.lease_for(MINUTE);
    host.configure(&format!("{NO_GRACE}leases.keep_paused = '1d'\nmistake = 1"));
    host.eventually("the lease has run out", || admin.state_of(vm) == VmState::Paused);
    host.pass(400 * DAY);
    assert_eq!(admin.vms(), [vm]);

    host.configure(NO_GRACE);
    host.eventually("the default applies", || admin.vms().is_empty());
}

#[test]
fn an_idle_session_is_closed_with_its_files_kept_and_only_one_closed_by_hand_is_removed() {
    let host = Host::new(&format!("{NO_GRACE}sessions = {{ close_after = '2d', keep_closed = '30d' }}"));
    let admin = host.admin();
    let session = admin.idle_session(false);
    let state = || admin.session(session).unwrap().state;
    admin.exec(admin.vms()[0], "echo by hand >.git/note").unwrap();
    host.pass(DAY);
    assert_eq!(state(), SessionState::Idle);
    host.pass(DAY);
    host.eventually("it is closed", || state() == SessionState::Closed && admin.vms().is_empty());

    host.pass(400 * DAY);
    admin.prompt(session, "Again").unwrap();
    host.model.next().call("shell", serde_json::json!({ "command": "cat .git/note" }));
    let request = host.model.next();
    assert!(request.news().contains("by hand"), "{}", request.news());
    request.say("Done.");
    admin.at_rest(session);

    admin.post(&routes::CLOSE_SESSION.at(session), &Nothing {}).unwrap();
    host.pass(29 * DAY);
    assert_eq!(state(), SessionState::Closed);
    host.pass(DAY);
    host.eventually("it is removed", || admin.session(session).is_err());
    host.eventually("its snapshots are", || admin.list(&routes::LIST_SNAPSHOTS).is_empty());
}

#[test]
fn the_audit_log_is_kept_for_its_time() {
    let host = Host::new(&format!("{NO_GRACE}api.keep_audit = '10d'"));
    let admin = host.admin();
    host.member("ada").lease().unwrap();
    let has_her_lease = || admin.list(&routes::LIST_AUDIT).iter().any(|entry| entry.path == "/v1/leases");
    host.pass(9 * DAY);
    assert!(has_her_lease());
    host.pass(DAY);
    host.eventually("it is gone", || !has_her_lease());
}
