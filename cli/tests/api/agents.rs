//! An operator's hooks, and someone else's agent in the VM.

use serde_json::json;

use crate::fixture::built;
use crate::sandbox::https::{GATEWAY, https_server};
use crate::session::{Session, has, lacks};

const HOOK: &str = "[[hooks]]
command = ['sh', '-c', 'tee -a ../calls | grep -qv forbidden || { echo not that word >&2; exit 1; }']";

#[test]
fn a_hook_sees_each_call_and_blocks_it_by_failing_in_any_way() {
    let sandbox = built();
    sandbox.configure(HOOK);
    let session = Session::new(&sandbox, &["app", "Go", "--user", "first"]);
    has(session.shell("touch /tmp/forbidden"), &["hook blocked this call: not that word"]);
    lacks(session.shell("ls /tmp"), &["forbidden", "blocked"]);
    session.finish("Done.", "answered");
    has(
        sandbox.sh("cat calls"),
        &[&session.id, r#""user":"first""#, r#""tool":"shell""#, r#"{"command":"ls /tmp"}"#],
    );

    for (hook, reason) in
        [("['./missing']", "cannot be run"), ("['sleep', '60']\ntimeout = '1s'", "within 1s")]
    {
        sandbox.configure(&format!("[[hooks]]\ncommand = {hook}"));
        session.prompt("Again");
        has(session.call("read", json!({ "path": "web.py" })), &["blocked", reason]);
        session.finish("Done.", "answered");
    }
}

#[test]
fn an_acp_agent_works_in_the_vm_without_its_key_and_its_work_is_logged_and_delivered() {
    let (sandbox, (port, certificate, heads)) = (built(), https_server("the model's answer"));
    sandbox.write("secret", "~key-31415926");
    sandbox.write("server.pem", &certificate);
    sandbox.configure(&format!(
        "network.allow_private = ['{GATEWAY}:{port}']\n{HOOK}
        [agents.other]\ncommand = ['python3', '-B', 'agent', '{GATEWAY}', '{port}']\nenv.KEY = 'placeholder'
        [[agents.other.credentials]]
        host = 'localhost:{port}'\nscheme = 'Bearer'\nsecret_file = '../secret'\nca_file = '../server.pem'"
    ));
    sandbox.rewarm(&["session", "new", "app", "Go", "--agent", "missing"]).says(1, &["not under [agents]"]);
    let new = ["session", "new", "app", "Write it down", "--agent", "other", "--wait"];
    let (id, transcript) = sandbox.rewarm(&new).exits(0);
    has(
        transcript,
        &[
            "$ echo noted >NOTES",
            "not that word",
            "the model's answer, with the key placeholder",
            "delivered",
        ],
    );
    assert!(heads.recv().unwrap().contains(&"Authorization: Bearer ~key-31415926".to_owned()));

    let id = id.trim();
    assert_eq!(sandbox.sh(&format!("git -C app diff --name-only main rewarm/{id}")), "NOTES\n");
    let events = sandbox.rewarm(&["session", "events", id]).ok();
    has(&events, &[r#""type":"tool_result""#, r#""agent":"other""#]);
    lacks(&events, &["~key"]);
}
