//! The built-in image, generated requests, and a real agent in the VM.

use serde_json::json;

use crate::sandbox::https::GATEWAY;
use crate::sandbox::{BASE, PEERS, Ran};
use crate::served::Served;
use crate::session::{Session, has};
use crate::{COMMIT_ALL, copy_example, sandbox};

#[test]
fn a_sandbox_with_no_template_gets_the_built_in_image() {
    Served::start(&sandbox(), &[]).pytest("test_base.py");
}

#[test]
fn no_generated_request_gets_a_server_error() {
    let sandbox = sandbox();
    copy_example(&sandbox, "redis-counter");
    sandbox.rewarm(&["image", "build", "./example", "--name", "app"]).ok();
    sandbox.rewarm(&["shutdown"]).ok();
    sandbox.configure(
        "api.requests_per_second = 100_000\nquotas.'*' = { vms = 3, snapshots = 3, sessions = 3 }",
    );
    // The requests name hosts at random, so the daemon gets a network with nothing on it.
    let mut isolated = sandbox.command("unshare");
    isolated.args(["-rn", "sh", "-ec", r#"busybox ip link set lo up; exec ./rewarm "$@""#, "sh"]);
    let served = Served::start_by(&sandbox, isolated, &[]);
    let mut pytest = served.client("nsenter");
    pytest.args(["--user", "--net", "--preserve-credentials", "--target", &served.daemon.id().to_string()]);
    pytest.arg(format!("{PEERS}/python/bin/pytest")).args([
        "-qs",
        "-p",
        "no:cacheprovider",
        "test_generated.py",
    ]);
    print!("{}", Ran(pytest.output().unwrap()).ok());
}

#[test]
fn opencode_works_in_the_vm() {
    let sandbox = sandbox();
    sandbox.write("app/rewarm.toml", &format!("{BASE}[machine]\nmemory = '3GiB'"));
    let program = format!("{PEERS}/opencode/node_modules/opencode-linux-x64-baseline/bin/opencode");
    sandbox.sh(&format!("cd app; cp {program} .; {COMMIT_ALL}; git branch -M main"));

    let session = Session::with(&sandbox, "openai/unused");
    let [.., (_, key), (_, url)] = session.server.variables();
    let options = json!({ "baseURL": url.replace("127.0.0.1", GATEWAY), "apiKey": key });
    let provider =
        json!({ "npm": "@ai-sdk/openai-compatible", "options": options, "models": { "scripted": {} } });
    let settings = json!({
        "provider": { "own": provider },
        "model": "own/scripted",
        "agent": { "title": { "disable": true } },
        "snapshot": false,
        "permission": { "bash": "ask" },
    });
    let address = url.replace("127.0.0.1", GATEWAY).split('/').nth(2).unwrap().to_owned();
    sandbox.configure(&format!(
        "network = {{ allow = ['{address}'], allow_private = ['{address}'] }}
        [[hooks]]\ncommand = ['sh', '-c', 'cat >>../calls']
        [agents.opencode]\ncommand = ['./opencode', 'acp']\nenv.OPENCODE_CONFIG_CONTENT = '{settings}'"
    ));
    let session = session.started(&["./app", "Write it down", "--agent", "opencode"]);
    has(session.news(), &["Write it down"]);
    has(
        session.call("bash", json!({ "command": "echo noted | tee NOTES", "description": "Note" })),
        &["noted"],
    );
    session.finish("Written.", "delivered");
    assert_eq!(sandbox.sh(&format!("git -C app show {}:NOTES", session.branch())), "noted\n");
    has(session.verb("watch", &[]).ok(), &["$ echo noted | tee NOTES", "Written."]);
    has(sandbox.sh("cat calls"), &["tee NOTES"]);
}
