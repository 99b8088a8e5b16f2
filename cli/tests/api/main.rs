//! The API over TCP, through the real binary on real VMs, called by each protocol's own SDK and by browsers.
//!
//! `make test` runs it on `qemu`, and `make test-full` runs the tests of E2B's SDKs again on `kvm`.

mod agents;
mod fixture;
mod forges;
#[allow(dead_code, reason = "the suite of sessions uses the rest")]
#[path = "../sessions/gitea.rs"]
mod gitea;
mod remote;
#[path = "../sandbox/mod.rs"]
mod sandbox;
#[path = "../../../agent-runtime/model/tests/scripted/mod.rs"]
mod scripted;
mod served;
#[allow(dead_code, reason = "the suite of sessions uses the rest")]
#[path = "../sessions/session.rs"]
mod session;

use self::fixture::built;
use self::gitea::Gitea;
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
    run("npm", &["run", "build", "--prefix", "../../../../clients/typescript"]);
    run("node", &["--test", "e2b.test.js", "client.test.js"]);
}

#[test]
fn each_member_has_only_what_is_theirs() {
    let sandbox = built();
    sandbox.sh("cd app; git tag first; git branch other; echo private >>web.py; git stash -q");
    let served = Served::start(&sandbox, &[]);
    served.pytest("test_access.py");
    served.pytest("test_grants.py");
}

#[test]
fn the_routes_keep_their_promises_and_their_limits() {
    Served::start(&built(), &[]).pytest("test_routes.py");
}

#[test]
fn mcp_and_acp_clients_use_vms_and_sessions() {
    Served::start(&built(), &[]).pytest("test_protocols.py");
}

#[test]
fn the_change_feed_the_web_app_and_the_extension_work() {
    let sandbox = built();
    let served = Served::start(&sandbox, &[]);
    served.pytest("test_web.py");
    served.pytest("test_changes.py");
}

#[test]
fn slack_and_automations_start_sessions_and_an_acknowledged_webhook_survives_a_crash() {
    let sandbox = built();
    let mut served = Served::start(&sandbox, &[]);
    for file in ["test_slack.py", "test_automations.py", "test_crash.py::test_before"] {
        served.pytest(file);
    }
    served.daemon.kill().unwrap();
    served.daemon.wait().unwrap();
    drop(served);
    Served::start(&sandbox, &[]).pytest("test_crash.py::test_after");
}

#[test]
fn gitea_signs_people_in_and_its_events_drive_sessions() {
    let sandbox = built();
    let gitea = Gitea::start(&sandbox);
    sandbox.move_image_to(&gitea.repository());
    let mut served = Served::start(&sandbox, &[]);
    served.variables = vec![("GITEA_URL", gitea.url.clone()), ("GITEA_TOKENS", gitea.tokens.join(" "))];
    served.pytest("test_forge.py");
    served.pytest("test_members.py");
}

#[test]
fn an_empty_installation_is_set_up_through_the_api_and_its_builds_belong_to_the_daemon() {
    let sandbox = sandbox::Sandbox::new(env!("CARGO_BIN_EXE_rewarm").as_ref());
    Served::start(&sandbox, &[]).pytest("test_setting_up.py");
}
