//! Deadlines, idling, forks, the warm pool and a full host.

use std::time::Duration;

use rewarm_api::{Code, Paging, Renew, VmState, routes};
use rewarm_machine::Clock;
use serde_json::json;

use crate::host::{DAY, Host, MINUTE};
use crate::user::{refusal, request};

#[test]
fn a_lease_that_runs_out_pauses_its_vm_and_the_next_command_resumes_it_for_as_long_again() {
    let host = Host::new("");
    let admin = host.admin();
    let vm = admin.lease_for(60 * MINUTE);
    admin.exec(vm, "echo mine >file").unwrap();
    for _ in 0..2 {
        host.pass(55 * MINUTE);
        assert_eq!(admin.state_of(vm), VmState::Running);
        host.pass(5 * MINUTE);
        host.eventually("it is paused", || admin.state_of(vm) == VmState::Paused);
        assert_eq!(admin.exec(vm, "cat file").unwrap(), "mine");
    }
}

#[test]
fn a_renewal_counts_from_now_and_has_a_limit() {
    let host = Host::new("");
    let admin = host.admin();
    let vm = admin.lease_for(10 * MINUTE);
    let renew = |ttl| admin.post(&routes::RENEW_LEASE.at(vm), &Renew { ttl: Some(ttl) });
    host.pass(5 * MINUTE);
    renew(120 * MINUTE).unwrap();
    assert_eq!(refusal(renew(99 * 365 * DAY)), Code::BadRequest);

    host.pass(117 * MINUTE);
    assert_eq!(admin.state_of(vm), VmState::Running);
    host.pass(3 * MINUTE);
    host.eventually("it is paused", || admin.state_of(vm) == VmState::Paused);
}

#[test]
fn each_use_starts_the_idle_time_again() {
    let host = Host::new("");
    let admin = host.admin();
    let vm = admin.lease_with(json!({ "ttl": "24h", "idle": "10m" })).unwrap().id;
    for _ in 0..3 {
        host.pass(8 * MINUTE);
        assert_eq!(admin.state_of(vm), VmState::Running);
        admin.exec(vm, "true").unwrap();
    }
    host.pass(10 * MINUTE);
    host.eventually("it is paused", || admin.state_of(vm) == VmState::Paused);
}

#[test]
fn a_command_keeps_its_vm_running_past_the_deadline() {
    let host = Host::new("");
    let admin = host.admin();
    let vm = admin.lease_for(60 * MINUTE);
    let (waiter, folder) = (admin.client.clone(), host.home.path());
    let script =
        format!("cd '{}'; touch started; until [ -e released ]; do sleep 0.01; done", folder.display());
    let command = request(json!({ "argv": ["sh", "-c", script] }));
    let running = host.runtime.spawn(async move { waiter.post(&routes::EXEC_WHOLE.at(vm), &command).await });
    host.eventually("it has started", || folder.join("started").exists());
    host.pass(120 * MINUTE);
    assert_eq!(admin.state_of(vm), VmState::Running);

    std::fs::write(folder.join("released"), "").unwrap();
    assert_eq!(host.runtime.block_on(running).unwrap().unwrap().outcome.status, 0);
    host.eventually("it is paused", || admin.state_of(vm) == VmState::Paused);
}

#[test]
fn a_fork_has_its_parents_files_and_a_creation_time_and_a_lease_of_its_own() {
    let host = Host::new("");
    let admin = host.admin();
    let parent = admin.lease_for(60 * MINUTE);
    admin.exec(parent, "echo mine >file").unwrap();
    host.pass(50 * MINUTE);
    let before = host.clock.now() - Duration::from_secs(1);
    let fork = admin.fork(parent, 1).unwrap().remove(0);
    assert!(fork.created >= before, "{fork:?}");
    assert_eq!(admin.exec(fork.id, "cat file").unwrap(), "mine");

    host.pass(10 * MINUTE);
    host.eventually("the parent is paused", || admin.state_of(parent) == VmState::Paused);
    assert_eq!(admin.state_of(fork.id), VmState::Running);
}

#[test]
fn a_page_goes_on_after_its_last_vm_though_that_is_gone() {
    let host = Host::new("");
    let admin = host.admin();
    let vms: Vec<_> = (0..5).map(|_| admin.lease().inspect(|_| host.clock.skip(MINUTE)).unwrap()).collect();
    let (mut listed, mut cursor) = (Vec::new(), None);
    loop {
        let page = admin.page(&routes::LIST_VMS, Paging { limit: Some(2), cursor }).unwrap();
        listed.extend(page.items.iter().map(|vm| vm.id));
        admin.delete(&routes::REMOVE_VM.at(*listed.last().unwrap())).unwrap();
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    assert_eq!(listed, vms);
}

#[test]
fn a_pool_serves_each_vm_once_and_shows_none_before() {
    let host = Host::new("pool.app = 1");
    let admin = host.admin();
    let mut leased = Vec::new();
    for _ in 0..3 {
        host.eventually("the pool is full", || admin.get(&routes::GET_STATUS).unwrap().warm_vms == 1);
        assert_eq!(admin.vms(), leased);
        let before = host.vm_directories();
        let vm = admin.lease().unwrap();
        assert!(before.contains(&vm.to_string()));
        admin.exec(vm, "mkdir used").unwrap();
        leased.push(vm);
    }
}

#[test]
fn on_a_full_host_a_warm_vm_gives_way_and_a_request_queues_until_there_is_room_or_its_time_is_up() {
    let host = Host::new("leases = { max_vms = 1, queue_timeout = '5m' }");
    let admin = host.admin();
    let warm_up = || admin.post(&routes::WARM_UP, &request(json!({ "target": { "image": "app" } })));
    assert!(warm_up().unwrap().ready);
    let warm = host.vm_directories();
    let first = admin.lease_with(json!({ "ttl": "24h", "context": { "allow": [] } })).unwrap().id;
    assert_ne!(warm, [first.to_string()]);
    assert!(!warm_up().unwrap().ready);

    let queue = || {
        let (client, lease) = (admin.client.clone(), request(json!({ "target": { "image": "app" } })));
        let queued = host.runtime.spawn(async move { client.post(&routes::LEASE, &lease).await });
        host.pass(3 * MINUTE);
        assert!(!queued.is_finished());
        queued
    };
    let late = queue();
    host.eventually("its time is up", || late.is_finished());
    let failure = host.runtime.block_on(late).unwrap().unwrap_err();
    assert!(failure.code == Code::HostFull && failure.message.contains("max_vms"), "{failure}");

    let served = queue();
    admin.pause(first).unwrap();
    host.runtime.block_on(served).unwrap().unwrap();
}
