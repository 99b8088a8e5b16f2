//! Sessions with real models, in llama.cpp's server.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::sandbox::{BASE, PEERS, Sandbox, eventually};
use crate::session::has;
use crate::{COMMIT_ALL, gguf, sandbox};

const KEY: &str = "the-real-key";

/// It serves `model.gguf` with the template in `chat.jinja`.
struct Llama<'a> {
    sandbox: &'a Sandbox,
    url: String,
    server: Child,
}

impl<'a> Llama<'a> {
    fn start(sandbox: &'a Sandbox) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let options = format!(
            "-m model.gguf --jinja --chat-template-file chat.jinja -c 8192 -np 1 --temp 0 --api-key {KEY} --port {port}"
        );
        let mut server = sandbox.command(format!("{PEERS}/llama/bin/llama-server"));
        // Threads that spin while they wait make it many times slower on a busy host.
        server.env("OMP_WAIT_POLICY", "passive");
        let server =
            server.args(options.split(' ')).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let llama = Self { sandbox, url: format!("http://127.0.0.1:{port}"), server };
        eventually("the model is loaded", || {
            sandbox.sh(&format!("curl -s {}/health || true", llama.url)).contains("\"ok\"")
        });
        llama
    }

    /// Returns what `rewarm --json` prints, whatever its status.
    fn rewarm(&self, key: &str, arguments: &[&str]) -> Value {
        let mut command = self.sandbox.rewarm_command(&[&["--json"], arguments].concat());
        command.env("OPENAI_API_KEY", key).env("OPENAI_BASE_URL", format!("{}/v1", self.url));
        command.env("ANTHROPIC_API_KEY", key).env("ANTHROPIC_BASE_URL", &self.url);
        serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
    }

    /// Runs a session's first turn, and returns the session and its events.
    fn turn(&self, model: &str, prompt: &str, steps: &str) -> (Value, Vec<Value>) {
        let info = self.rewarm(
            KEY,
            &["session", "new", "./app", prompt, "--wait", "--model", model, "--max-steps", steps],
        );
        let events = self.rewarm(KEY, &["session", "events", info["id"].as_str().unwrap()]);
        (info, serde_json::from_value(events).unwrap())
    }
}

impl Drop for Llama<'_> {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
    }
}

fn with_a_bug() -> Sandbox {
    let sandbox = sandbox();
    sandbox.write(
        "app/rewarm.toml",
        &format!("{BASE}[machine]\nmemory = '512MiB'\n[test]\nrun = 'python3 -m pytest -q'"),
    );
    sandbox.write("app/calc.py", "def add(a, b):\n    return a - b\n");
    sandbox
        .write("app/test_calc.py", "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n");
    sandbox.sh(&format!("cd app; {COMMIT_ALL}; ../rewarm image build ."));
    sandbox
}

fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).collect()
}

#[test]
fn a_small_model_completes_a_tool_call_in_each_protocol() {
    let sandbox = with_a_bug();
    gguf::convert(&Path::new(PEERS).join("SmolLM2-135M-Instruct"), &sandbox.path("model.gguf"));
    sandbox.write("chat.jinja", include_str!("smollm2.jinja"));
    let llama = Llama::start(&sandbox);
    sandbox.configure(
        "[models]
        'openai/chat' = { output_tokens = 64 }
        'openai/responses' = { output_tokens = 64, protocol = 'responses' }
        'anthropic/messages' = { output_tokens = 64, context_tokens = 8192 }",
    );
    for model in ["openai/chat", "openai/responses", "anthropic/messages"] {
        has(llama.rewarm("another-key", &["doctor", "--model", model]), &["refused the key"]);
        has(llama.rewarm(KEY, &["doctor", "--model", model]), &["called a tool", "8192 tokens"]);
        let (info, events) = llama.turn(model, "Run: echo blue", "2");
        let replies = of_type(&events, "reply");
        let result = of_type(&events, "tool_result").first().map(|result| result["text"].clone());
        assert_eq!(
            result,
            Some("blue\n[exit status 0]".into()),
            "{model}: {:#}",
            Value::from(events.clone())
        );
        assert!(
            replies.len() == 2 && model.ends_with(replies[1]["protocol"].as_str().unwrap()),
            "{replies:?}"
        );
        assert!(info["usage"]["output_tokens"].as_u64() > Some(10), "{info}");
    }
}

/// Whether so small a model mends the bug is its own affair, and is printed. The runtime must carry it to the end,
/// and claim no more than happened.
#[test]
fn smollm3_works_on_a_whole_task() {
    let sandbox = with_a_bug();
    gguf::convert(&Path::new(PEERS).join("SmolLM3-3B"), &sandbox.path("whole.gguf"));
    sandbox.sh(&format!(
        "{PEERS}/llama/bin/llama-quantize whole.gguf model.gguf Q4_0 >/dev/null 2>&1; rm whole.gguf"
    ));
    sandbox.write("chat.jinja", include_str!("smollm3.jinja"));
    let llama = Llama::start(&sandbox);
    sandbox.configure("[models.'openai/small']\noutput_tokens = 400\nstall_timeout = '30m'");

    let (info, events) =
        llama.turn("openai/small", "test_calc.py fails because of a bug in calc.py. Fix that bug.", "10");
    let id = info["id"].as_str().unwrap();
    let transcript = sandbox.rewarm(&["session", "watch", id]).ok();
    println!("{transcript}\n{}", sandbox.rewarm(&["session", "diff", id]).ok());
    assert_ne!(info["outcome"], "failed", "{transcript}");
    assert!(
        !of_type(&events, "reply").is_empty() && info["usage"]["input_tokens"].as_u64() > Some(1000),
        "{info}"
    );
    let is_pushed = sandbox.sh("git -C app branch").contains(id);
    assert_eq!(is_pushed, !of_type(&events, "pushed").is_empty(), "{transcript}");
    assert!(is_pushed || info["outcome"] != "delivered", "{transcript}");
}
