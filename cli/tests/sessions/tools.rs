//! The shell, bad calls, child sessions and MCP.

use serde_json::json;

use crate::fixture::built;
use crate::sandbox::{PEERS, eventually};
use crate::scripted::KEY;
use crate::session::{Session, has, lacks};

/// A server of the revision that has no handshake.
const MODERN_SERVER: &str = r#"
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    assert request["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] == "2026-07-28"
    result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} | {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.uname().nodename + os.environ["MARK"]}]},
    }[request["method"]]
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;

#[test]
fn no_command_holds_up_or_floods_a_session_and_no_bad_call_ends_it() {
    let sandbox = built();
    sandbox.configure("sessions.pause_after = '1s'");
    let session = Session::new(&sandbox, &["app", "Go"]);
    assert_eq!(session.shell("sleep 100000 &"), "[exit status 0]");
    has(session.shell("sleep 4; echo awake"), &["awake"]);
    has(
        session.call("shell", json!({ "command": "echo early; sleep 99", "timeout_seconds": 3 })),
        &["early", "timeout of 3 s"],
    );

    let flood = session.shell("echo head; yes");
    has(&flood, &["head\ny\n", "The first 4 MiB are in /tmp/", "y\n[stopped, since it printed too much]"]);
    assert!(flood.len() < 26 << 10);
    has(session.shell("seq 20000"), &["1\n2\n", "All are in /tmp/", "19999\n20000\n[exit status 0]"]);
    has(session.shell("grep -lx 10000 /tmp/rewarm-output-*"), &["[exit status 0]"]);

    let job = session.call("shell", json!({ "command": "echo up; exec sleep 999", "background": true }));
    let job = job.trim_start_matches("Started as job ").trim_end_matches('.');
    assert_eq!(session.call("job", json!({ "id": job, "wait_seconds": 2 })), "up\n[still running]");
    assert_eq!(session.call("job", json!({ "id": job, "kill": true })), "up\n[exit status 137]");

    let calls = [
        ("shell", "{\"command\": "),
        ("shell", r#"{"cmd":"ls"}"#),
        ("other", "{}"),
        ("read", r#"{"path":"/dev/zero"}"#),
        ("edit", r#"{"path":"calc.py","old":"a","new":"b"}"#),
        ("search", ""),
        ("plan", r#"{"steps":[{"text":"Look","done":true}]}"#),
    ];
    session.request().reply("", &calls, false);
    let errors = [
        "not valid: EOF",
        "missing field `command`",
        "no tool `other`",
        "not a file",
        "3 times",
        "test_calc.py\n",
        "plan is noted",
    ];
    has(session.news(), &errors);
    session.request().reply("", &[("shell", r#"{"command":"touch cut"}"#)], true);
    has(session.news(), &["Error: the call was not run"]);

    // Cancelling ends a child that has left its session, and answers the call that never began.
    let daemonize = r#"{"command":"setsid sh -c 'echo $$ >/run/child; exec sleep 999' & wait"}"#;
    session.request().reply("", &[("shell", daemonize), ("shell", r#"{"command":"touch never"}"#)], false);
    let vm = session.vm();
    eventually("the child runs", || sandbox.exec(&vm, "test -s /run/child").0.status.success());
    session.verb("cancel", &[]).ok();
    session.ends("cancelled");
    eventually("the idle VM is paused", || sandbox.state_of(&vm) == "paused");
    session.prompt("Again");
    has(
        session.news(),
        &["stopped part of the way: the turn was cancelled", "not run: the turn was cancelled", "Again"],
    );
    has(session.shell("ls cut never /proc/$(cat /run/child) 2>&1 | grep -c 'No such'"), &["3\n"]);
    session.finish("Done.", "answered");
}

#[test]
fn children_work_on_forks_of_the_running_vm_and_are_bounded_in_number_and_depth() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "Share it out"]);
    session.shell("echo parent >/dev/shm/held; echo parent >PARENT");
    has(session.call("delegate", json!({ "tasks": ["a", "b", "c", "d", "e"] })), &["1 to 4 tasks"]);
    session.request().call("delegate", json!({ "tasks": ["Task: write", "Task: pass on"] }));
    loop {
        let request = session.request();
        let (history, news) = (request.history(), request.news());
        match () {
            () if history.contains("Share it out") => {
                has(
                    &news,
                    &["wrote it", "git apply /tmp/rewarm-", "at most 2 levels deep", "It changed no file."],
                );
                break request.call(
                    "shell",
                    json!({ "command": "ls CHILD; git apply /tmp/rewarm-*.patch; cat CHILD" }),
                );
            }
            () if news.ends_with("Task: write") => {
                request.call("shell", json!({ "command": "cp /dev/shm/held CHILD" }))
            }
            () if news.ends_with("Task: pass on") => {
                request.call("delegate", json!({ "tasks": ["Task: pass on"] }))
            }
            () if history.contains("Task: write") => request.say("wrote it"),
            () => request.say(&news),
        }
    }
    has(session.news(), &["No such file", "parent\n[exit status 0]"]);
    let info = session.finish("Done.", "delivered");
    assert_eq!(info["usage"]["output_tokens"], 120);
    let count = |arguments: &[&str]| sandbox.json(arguments).as_array().unwrap().len();
    assert_eq!(
        [count(&["vm", "list"]), count(&["session", "list"]), count(&["session", "list", "--all"])],
        [1, 1, 4]
    );
    assert_eq!(sandbox.sh("git -C app branch --list 'rewarm/*' | wc -l"), "1\n");
    session.verb("rm", &[]).ok();
    assert_eq!(
        [count(&["vm", "list"]), count(&["snapshot", "list"]), count(&["session", "list", "--all"])],
        [0; 3]
    );
}

#[test]
fn the_operators_servers_run_on_the_host_with_their_credentials_and_the_repositorys_in_its_vm() {
    let sandbox = built();
    let program = format!("{PEERS}/mcp/node_modules/.bin/mcp-server-everything");
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut remote = sandbox.command("timeout");
    let mut remote =
        remote.args(["600", &program, "streamableHttp"]).env("PORT", port.to_string()).spawn().unwrap();
    sandbox.write(sandbox.data("tracker.token"), "canary-of-the-tracker\n");
    sandbox.configure(&format!(
        "[mcp.tracker]\ndescription = 'Errors in production'\ncommand = ['{program}']\nsecret_files.TRACKER_TOKEN = 'tracker.token'\n\
         [mcp.remote]\nurl = 'http://127.0.0.1:{port}/mcp'\n[mcp.broken]\ncommand = ['false']"
    ));
    sandbox.write("app/server.py", MODERN_SERVER);
    let servers = json!({ "mcpServers": { "own": { "command": "python3", "args": ["server.py"], "env": { "MARK": "${LANG}" } } } });
    sandbox.write("app/.mcp.json", &format!("\u{feff}{servers:#}").replace('\n', "\r\n"));
    sandbox.sh("cd app; git add .; git commit -qm servers");

    let session = Session::new(&sandbox, &["app", "Look"]);
    has(session.news(), &["tracker: Errors in production", "servers for the mcp tool: own"]);
    let call = |server: &str, tool: Option<&str>, arguments| {
        session.call("mcp", json!({ "server": server, "tool": tool, "arguments": arguments }))
    };
    has(call("tracker", None, json!({})), &["\"echo\"", "\"message\""]);
    let environment = call("tracker", Some("get-env"), json!({}));
    has(&environment, &["\"TRACKER_TOKEN\": \"${TRACKER_TOKEN}\""]);
    lacks(environment, &["canary-of-the-tracker", KEY, "ANTHROPIC"]);
    has(call("tracker", Some("get-tiny-image"), json!({})), &["[image]"]);
    has(call("tracker", Some("echo"), json!({})), &["Error: "]);
    eventually("the remote server listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    has(call("remote", Some("echo"), json!({ "message": "over HTTP" })), &["Echo: over HTTP"]);
    has(call("broken", None, json!({})), &["Error: the server `broken` failed"]);
    has(call("absent", None, json!({})), &["Error: neither"]);
    has(call("own", None, json!({})), &["\"where\""]);
    assert_eq!(call("own", Some("where"), json!({})), format!("{}C.UTF-8", session.vm()));
    let info = session.finish("Seen.", "answered");

    session.verb("artifact", &[info["artifacts"][0].as_str().unwrap(), "picture"]).ok();
    assert!(std::fs::read(sandbox.path("picture")).unwrap().starts_with(b"\x89PNG"));
    crate::sandbox::signal(remote.id(), nix::sys::signal::SIGTERM);
    remote.wait().unwrap();
}
