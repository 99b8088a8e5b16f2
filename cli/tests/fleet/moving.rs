//! Work that moves on purpose.

use nix::sys::signal::SIGTERM;

use crate::hosts::{Fleet, IS_MARKED, MARK};
use crate::sandbox::{eventually, signal};
use crate::session::{Session, has, lacks};

#[test]
fn a_drain_moves_vms_and_a_turn_with_their_processes_and_so_does_a_stop() {
    let (fleet, model) = Fleet::new();
    let (first, mut second) = (fleet.founder(""), fleet.warm_member(""));
    let [running, paused] = [first.start(), first.start()];
    [&running, &paused].iter().for_each(|vm| drop(first.exec(vm, MARK).ok()));
    first.vm(&["pause", &paused]);
    let session = Session::played_by(&first, model).started(&["app", "Go"]);
    session.shell(MARK);
    let (vm, waits) =
        (session.vm(), "echo once >>/run/began; until [ -e /run/go ]; do sleep 0.1; done; cat /run/began");
    session.request().call("shell", serde_json::json!({ "command": waits }));
    eventually("the command runs", || first.exec(&vm, "test -s /run/began").0.status.success());
    assert_eq!([&running, &vm].map(|vm| second.host_of(vm)), [&*first.id; 2]);

    let drained = second.json(&["host", "drain", &first.id]);
    assert_eq!([&drained["moved"][0], &drained["sessions"][0]], [&running, &session.id], "{drained}");
    assert_eq!((first.vm_processes().len(), &first.seen(&first)["state"]), (0, &"draining".into()));
    first.exec(&vm, "touch /run/go").ok();
    assert_eq!(session.news(), "once\n[exit status 0]");
    has(session.shell(IS_MARKED), &["[exit status 0]"]);
    for vm in [&running, &paused, &vm] {
        first.exec(vm, IS_MARKED).ok();
        assert_eq!(first.host_of(vm), *second.id);
    }
    assert_eq!(first.host_of(&first.start()), *second.id);
    first.rewarm(&["host", "rm", &second.id]).says(1, &["drain it and stop its daemon first"]);

    first.rewarm(&["host", "drain", "--undo"]).ok();
    let mut daemon = second.daemon.take().unwrap();
    signal(daemon.id(), SIGTERM);
    assert!(daemon.wait().unwrap().success() && second.vm_processes().is_empty());
    assert_eq!(
        (first.host_of(&running), &first.seen(&second)["state"]),
        (first.id.clone().into(), &"stopped".into())
    );
    first.rewarm(&["host", "rm", &second.id]).ok();
    // The request that the stopped host had made.
    drop(session.request());
    has(session.shell(IS_MARKED), &["[exit status 0]"]);
    session.finish("Done.", "answered");
    lacks(session.verb("watch", &[]).ok(), &["was lost"]);
}

#[test]
fn a_member_that_is_started_again_has_its_running_vms_and_goes_on_with_its_turn() {
    let (fleet, model) = Fleet::new();
    let (mut first, second) = (fleet.founder(""), fleet.member("fleet.prefetch = 'used'"));
    // No other host is to take over, however slow the start is.
    first.kill();
    first.configure("fleet.host_timeout = '10m'");
    first.serve();
    let session = Session::played_by(&second, model).started(&["app", "Go"]);
    session.shell(MARK);
    let (vm, id) = (session.vm(), first.id.clone());
    let mut daemon = first.daemon.take().unwrap();
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    drop(session.request());
    first.serve();

    has(session.shell(IS_MARKED), &["[exit status 0]"]);
    session.finish("Done.", "answered");
    assert_eq!((second.host_of(&vm), &first.id), (id.clone().into(), &id));
}
