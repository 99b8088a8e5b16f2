//! Leases and the warm pool, across a new daemon. The simulation has their rules.

use serde_json::json;

use crate::fixture::built;
use crate::sandbox::{Sandbox, eventually};
use crate::session::Session;

impl Sandbox {
    fn warm_vms(&self) -> u64 {
        self.json(&["status"])["warm_vms"].as_u64().unwrap()
    }

    /// Those of warm VMs too.
    fn vm_directories(&self) -> Vec<String> {
        self.sh(r#"ls "$REWARM_DATA_DIR/vms""#).lines().map(str::to_owned).collect()
    }
}

#[test]
fn a_renewed_lease_outlasts_its_first_deadline_and_a_daemon_and_an_idle_one_is_paused_and_at_last_removed() {
    let sandbox = built();
    let renewed = sandbox.vm(&["start", "app", "--ttl", "8s"]);
    let deadline = sandbox.json(&["vm", "renew", &renewed, "--ttl", "2h"])["deadline"].as_str().unwrap()
        [..19]
        .to_owned();
    let idle = sandbox.vm(&["start", "app", "--idle", "8s"]);
    sandbox.kill_daemon();
    eventually("the idle VM is paused", || sandbox.state_of(&idle) == "paused");
    let listed = &sandbox.json(&["vm", "list"])[0];
    assert!(
        listed["state"] == "running" && listed["deadline"].as_str().unwrap().starts_with(&deadline),
        "{listed}"
    );
    sandbox.rewarm(&["vm", "renew", &renewed, "--ttl", "99years"]).says(1, &["at most"]);

    sandbox.configure("leases.keep_paused = '1s'");
    eventually("the paused VM is removed", || sandbox.vm_directories() == [&*renewed]);
}

#[test]
fn a_pool_serves_each_vm_once_and_rolls_over_to_a_new_generation() {
    let sandbox = built();
    assert_eq!(sandbox.warm_vms(), 0);
    sandbox.sh("./rewarm image warm app & ./rewarm image warm ./app; wait");
    let warmed = sandbox.vm_directories();
    assert_eq!((warmed.len(), sandbox.json(&["vm", "list"])), (1, json!([])));
    sandbox.exec(&warmed[0], "true").says(125, &["no VM"]);
    assert_ne!(sandbox.vm(&["start", "app", "--no-network"]), warmed[0]);
    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("true");
    assert_eq!(session.vm(), warmed[0]);

    sandbox.configure("pool.app = 1");
    let take = || {
        eventually("the pool is full", || sandbox.warm_vms() == 1);
        let before = sandbox.vm_directories();
        let vm = sandbox.json(&["vm", "start", "app"]);
        assert!(before.iter().any(|id| vm["id"] == **id), "{vm}");
        sandbox.exec(vm["id"].as_str().unwrap(), "mkdir /used").ok();
        vm
    };
    sandbox.vm(&["rm", take()["id"].as_str().unwrap()]);
    let kept = take();

    // The same machine is published again, as generation 2.
    eventually("the pool is full", || sandbox.warm_vms() == 1);
    let old = sandbox.vm_directories();
    sandbox.edit_image(|record| record["generations"][0]["number"] = 2.into());
    eventually("the old one is gone", || old.iter().any(|id| !sandbox.vm_directories().contains(id)));
    assert_eq!(take()["image"], "app@2");

    // A new daemon keeps what was leased from the pool, and nothing that was not.
    eventually("the pool is full", || sandbox.warm_vms() == 1);
    session.verb("rm", &[]).ok();
    sandbox.kill_daemon();
    sandbox.configure("");
    sandbox.exec(kept["id"].as_str().unwrap(), "test -d /used").ok();
    assert_eq!((sandbox.vm_directories().len(), sandbox.warm_vms()), (3, 0));

    // A client that brings no settings has the daemon's mirrors, as the pool's VMs do.
    sandbox.kill_daemon();
    sandbox.configure("pool.app = 1");
    sandbox.sh("GOPROXY=https://mirror.invalid ./rewarm image list");
    eventually("the pool is full", || sandbox.warm_vms() == 1);
    let before = sandbox.vm_directories();
    let leased = sandbox
        .sh(r#"cd "$REWARM_DATA_DIR/run" && curl -sS --unix-socket daemon.sock http://localhost/v1/leases \
            -d '{"target": {"image": "app"}}'"#);
    assert!(before.iter().any(|id| leased.contains(id)), "{leased}");
}
