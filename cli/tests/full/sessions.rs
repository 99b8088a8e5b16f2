//! Sessions with a real model server, and with a real browser in the guest.

use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::gitea::Gitea;
use crate::sandbox::{PEERS, eventually};
use crate::session::{Session, has};
use crate::{COMMIT_ALL, copy_example, gguf, sandbox};

#[test]
fn a_small_model_in_llama_cpp_completes_a_tool_call() {
    let sandbox = sandbox();
    copy_example(&sandbox, "redis-counter");
    std::fs::write(sandbox.path("model.gguf"), gguf::convert(&Path::new(PEERS).join("model"))).unwrap();
    sandbox.write("chat.jinja", include_str!("chat.jinja"));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let options = format!(
        "-m model.gguf --jinja --chat-template-file chat.jinja --temp 0 --api-key the-real-key --port {port}"
    );
    let mut server = sandbox.command("timeout");
    server.args(["900", &format!("{PEERS}/llama/bin/llama-server")]).args(options.split(' '));
    let mut server = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the model is loaded", || {
        sandbox.sh(&format!("curl -s http://127.0.0.1:{port}/health || true")).contains("\"ok\"")
    });

    sandbox.configure("[models.'openai/small']\ncontext_tokens = 8192\noutput_tokens = 64");
    let run = |key: &str| {
        let mut new = sandbox.rewarm_command(&[
            "--json",
            "session",
            "new",
            "./example",
            "Run: echo blue",
            "--wait",
            "--max-steps",
            "2",
        ]);
        new.env("REWARM_MODEL", "openai/small")
            .env("OPENAI_API_KEY", key)
            .env("OPENAI_BASE_URL", format!("http://127.0.0.1:{port}/v1"));
        serde_json::from_slice::<Value>(&new.output().unwrap().stdout).unwrap()
    };
    let (refused, info) = (run("another-key"), run("the-real-key"));
    crate::sandbox::signal(server.id(), nix::sys::signal::SIGTERM);
    server.wait().unwrap();

    has(&refused["message"], &["refused the key in OPENAI_API_KEY"]);
    let events = sandbox.json(&["session", "events", info["id"].as_str().unwrap()]);
    let of_type = |kind: &str| {
        events.as_array().unwrap().iter().filter(|event| event["type"] == kind).collect::<Vec<_>>()
    };
    assert_eq!(
        of_type("tool_result").first().map(|result| &result["text"]),
        Some(&json!("blue\n[exit status 0]")),
        "{events:#}"
    );
    assert!(of_type("reply").len() == 2 && info["usage"]["output_tokens"].as_u64() > Some(10), "{events:#}");
}

#[test]
fn the_browsers_pictures_go_to_the_model_and_with_its_video_to_the_pull_request() {
    let sandbox = sandbox();
    let recipe = "base.packages = ['chromium', 'busybox']\nmachine.memory = '2GiB'\nservices.web.run = 'busybox httpd -f -p 8000'";
    sandbox.write("app/rewarm.toml", recipe);
    sandbox.write("app/index.html", "<button onclick=\"this.innerText = 'Pressed'\">Old</button>");
    sandbox.sh(&format!("cd app; {COMMIT_ALL}; git branch -M main"));
    let gitea = Gitea::start(&sandbox);
    gitea.login("first", 0);

    let session = Session::new(&sandbox, &[&gitea.repository(), "Rename the button", "--user", "first"]);
    let open = |keep: &str| {
        session.call("browser", json!({ "action": "open", "url": "http://localhost:8000", "keep": keep }))
    };
    has(open("before"), &["Old", "[image]"]);
    session.call("edit", json!({ "path": "index.html", "old": "Old", "new": "New" }));
    has(open("after"), &["New", "[image]"]);
    has(session.call("browser", json!({ "action": "click", "selector": "button" })), &["Pressed"]);
    let info = session.finish("Renamed.", "delivered");

    let pull = gitea.get("issues/1");
    has(&pull["body"], &["unverified", "![before](http", "![after](http", "[A video of the browser](http"]);
    let names: Vec<_> =
        pull["assets"].as_array().unwrap().iter().map(|asset| asset["name"].clone()).collect();
    assert_eq!((names.len(), &Value::from(names)), (3, &info["artifacts"]));
}
