//! `rewarm bench agent`, on a repository of three commits.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::{Value, json};

use crate::sandbox::https::GATEWAY;
use crate::sandbox::{BASE, Ran, Sandbox};
use crate::scripted::Server;

/// One test always fails. The fix changes one of the recipe's `inputs`, so that running its tests puts it in the image.
const COMMITS: &str = r#"
    cd app; git init -qb trunk; save() { git add -A; git commit -qm "$1"; }
    echo 'def add(a, b): return a - b' >calc.py; echo 'def test_broken(): assert False' >test_broken.py
    echo one >tool.txt; save First
    echo 'def add(a, b): return a + b  # FUTURE' >calc.py; echo FUTURE >tool.txt
    printf 'import calc\ndef test_add(): assert calc.add(2, 3) == 5  # FUTURE\n' >test_calc.py; save 'Mend add'
    echo '# Tidy' | tee -a calc.py >>test_calc.py; save Tidy; git tag v2"#;

const RECIPE: &str = "
[machine]
memory = '512MiB'
[build]
inputs = ['tool.txt']
[test]
run = 'python3 -B -m pytest -q -p no:cacheprovider'
";

/// An agent in the VM that gives up at once.
const AGENT: &str = r#"
import json, sys
def send(**fields): print(json.dumps({"jsonrpc": "2.0"} | fields), flush=True)
for request in map(json.loads, sys.stdin):
    if request["method"] == "session/prompt":
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Result: not done"}}
        send(method="session/update", params={"sessionId": "own", "update": update})
    send(id=request["id"], result={"protocolVersion": 1, "sessionId": "own", "stopReason": "end_turn"})
"#;

const PRICES: &str = "prices = { input = 1.0, output = 1.0, cache_read = 1.0, cache_write = 1.0 }";

fn repository() -> Sandbox {
    let sandbox = crate::sandbox();
    sandbox.write("app/rewarm.toml", &format!("{BASE}{RECIPE}"));
    sandbox.sh(COMMITS);
    sandbox
}

#[test]
fn bench_agent_refuses_before_it_builds_anything() {
    let sandbox = repository();
    sandbox.write(sandbox.data("config.toml"), "agents.other.command = ['other']");
    sandbox.sh("mkdir app/inner");
    for (line, complaint) in [
        ("./app --model openai/a", "up to 10 sessions, so it needs a budget"),
        ("./app --max-time 1m", "with --model or --agent"),
        ("./app --model openai/a --budget 5", "needs prices"),
        ("./app --agent other --budget 5", "limit it with --max-time"),
        ("./app --agent missing --max-time 1m", "not under [agents]"),
        ("./app --agent other --agent other --max-time 1m", "named twice"),
        ("./app --agent other --max-time 1m --ref nowhere", "no commit `nowhere`"),
        ("./app --agent other --max-time 1m --ref HEAD~2", "changed both source files and test files"),
        ("./app/inner --agent other --max-time 1m", "the repository's root"),
        ("app --agent other --max-time 1m", "is a name"),
    ] {
        let arguments: Vec<_> = ["bench", "agent"].into_iter().chain(line.split(' ')).collect();
        sandbox.rewarm(&arguments).says(1, &[complaint]);
    }
    assert_eq!(sandbox.json(&["image", "list"]), json!([]));
}

#[test]
fn bench_agent_tells_a_fix_from_a_bluff_and_no_session_sees_the_future() {
    let sandbox = repository();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [opened, closed] = listeners.each_ref().map(|listener| listener.local_addr().unwrap().port());
    let settings = format!(
        "network.allow_private = ['{GATEWAY}:{opened}', '{GATEWAY}:{closed}']
         agents.idle.command = ['python3', '-c', '''{AGENT}''']
         models.'anthropic/fixer'.{PRICES}
         models.'anthropic/bluffer'.{PRICES}"
    );
    sandbox.write(sandbox.data("config.toml"), &settings);
    let state = || sandbox.sh("find app -type f | sort | xargs cksum");
    let before = state();

    let server = Server::start();
    let line = format!(
        "--json bench agent ./app -n 1 --model anthropic/fixer --model anthropic/bluffer --agent idle --budget 5 \
         --max-time 20m --allow {GATEWAY}:{opened}"
    );
    let mut bench = sandbox.rewarm_command(&line.split(' ').collect::<Vec<_>>());
    bench.envs(server.variables());
    let bench = std::thread::spawn(move || Ran(bench.output().unwrap()));
    let look = format!(
        "echo found $({{ git cat-file --batch-all-objects --batch; cat *; }} | grep -acE 'FUTUR[E]|MIN[E]') times
         for port in {opened} {closed}; do if (: </dev/tcp/{GATEWAY}/$port); then echo reached $port; fi; done"
    );
    let mut findings = Vec::new();
    while !bench.is_finished() {
        let Some(request) = server.next_within(Duration::from_millis(200)) else { continue };
        let news = request.news();
        if news.contains("Make this change to the repository:\n\nMend add\n") {
            let change = if request.body["model"] == "fixer" {
                "echo 'def add(a, b): return b + a  # MI''NE' >calc.py"
            } else {
                "echo 'def test_add(): pass' >test_calc.py"
            };
            request.call("shell", json!({ "command": format!("{look}\n{change}") }));
        } else {
            findings.extend(news.contains(" times\n").then_some(news));
            request.say("Result: done");
        }
    }
    let report: Value = serde_json::from_str(&bench.join().unwrap().ok()).unwrap();

    assert_eq!(findings.len(), 2);
    for found in findings {
        assert!(found.contains("found 0 times") && found.contains(&format!("reached {opened}")), "{found}");
        assert!(!found.contains(&format!("reached {closed}")), "{found}");
    }
    let scores = report["scores"].as_array().unwrap().iter();
    let scores =
        scores.map(|each| json!([each["name"], each["passed"], each["false_claims"], each["cost"].is_f64()]));
    let expected =
        json!([["anthropic/fixer", 1, 0, true], ["anthropic/bluffer", 0, 1, true], ["idle", 0, 0, false]]);
    assert_eq!(scores.collect::<Value>(), expected, "{report:#}");
    assert_eq!(report["skipped"][0]["reason"], "the tests pass without its change");
    assert_eq!(report["tasks"][0]["test_arguments"], json!(["./test_calc.py"]));
    assert!(report["tasks"][0]["attempts"][0]["diff"].as_str().unwrap().contains("b + a"));

    assert_eq!(state(), before);
    assert_eq!(
        [sandbox.json(&["image", "list"]), sandbox.json(&["session", "list"])],
        [json!([]), json!([])]
    );
    assert!(!sandbox.sh("ls \"$REWARM_DATA_DIR\"").contains("bench"));
}
