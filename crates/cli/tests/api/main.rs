//! The API over TCP, through the real binary on real VMs, called by each protocol's own SDK.
//!
//! Nothing here depends on the engine, so `make test` runs it on `qemu` alone.

mod agents;
mod fixture;
mod remote;
#[path = "../sandbox/mod.rs"]
mod sandbox;
#[path = "../../../model/tests/scripted/mod.rs"]
mod scripted;
mod served;
#[allow(dead_code, reason = "the suite of sessions uses the rest")]
#[path = "../sessions/session.rs"]
mod session;

use self::fixture::built;
use self::sandbox::Ran;
use self::served::Served;

#[test]
fn e2bs_python_sdk_works_unchanged() {
    Served::start(&built(), &[]).pytest("test_e2b.py");
}

#[test]
fn e2bs_javascript_sdk_and_our_typescript_client_work() {
    let sandbox = built();
    let served = Served::start(&sandbox, &[]);
    let run =
        |program, arguments: &[&str]| Ran(served.client(program).args(arguments).output().unwrap()).ok();
    run("npm", &["run", "build", "--prefix", "../../../../../clients/typescript"]);
    run("node", &["--test", "e2b.test.js", "client.test.js"]);
}

#[test]
fn each_member_has_only_what_is_theirs() {
    Served::start(&built(), &[]).pytest("test_access.py");
}

#[test]
fn the_routes_keep_their_promises_and_their_limits() {
    Served::start(&built(), &[]).pytest("test_routes.py");
}

#[test]
fn mcp_and_acp_clients_use_vms_and_sessions() {
    Served::start(&built(), &[]).pytest("test_protocols.py");
}
