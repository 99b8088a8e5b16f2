//! The built-in image, generated requests, and a real agent, Semgrep and code-server.

use std::process::Command;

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

#[test]
fn the_example_check_passes_clean_code_and_each_semgrep_rule_finds_its_smell() {
    let sandbox = sandbox();
    copy_example(&sandbox, "automations");
    sandbox.write("example/clean.py", "try:\n    assert 1 + 1 == 2\nexcept KeyError:\n    pass\n");
    let python = "try:\n    get(url, verify=False)\nexcept Exception:\n    pass\nassert True\n# In a real app, save it\n";
    sandbox.write("smelly/a.py", python);
    sandbox.write("smelly/a.ts", "try { it.skip('works', run as any) } catch (error) {}\n");
    let recipe = include_str!("../../../examples/automations/rewarm.toml");
    let check = recipe.split_once("smells = ").unwrap().1.trim().trim_matches('"');
    let check = format!("cd example; PATH={PEERS}/semgrep/bin:$PATH; {check}");
    // Its Python may be one that only the developer can run, to whom git would not show this checkout.
    let run = || Ran(Command::new("sh").args(["-c", &check]).current_dir(sandbox.path("")).output().unwrap());
    sandbox.sh("rm -rf example/.git");
    run().ok();
    sandbox.sh("cp smelly/* example");
    let (found, _) = run().exits(1);
    let rules = include_str!("../../../examples/automations/smells.yml");
    has(found, &rules.lines().filter_map(|line| line.strip_prefix("  - id: ")).collect::<Vec<_>>());
}

#[test]
fn vs_code_opens_in_the_web_app() {
    let sandbox = sandbox();
    let recipe = "[machine]\nmemory = '3GiB'\n[build]\nsetup = ['tar -xf editor.tar -C /', 'ln -s $HOME_OF_IT/bin/code-server /usr/bin']";
    let path = format!("[env]\nHOME_OF_IT = '{PEERS}/editor'\nPATH = '{PEERS}/editor/bin:/usr/bin:/bin'");
    sandbox.write("app/rewarm.toml", &format!("{BASE}{recipe}\n{path}"));
    sandbox.sh(&format!(
        "cd app; tar -cf editor.tar {PEERS}/editor; git init -q; git config core.compression 0; {COMMIT_ALL}"
    ));
    sandbox.rewarm(&["image", "build", "./app"]).ok();
    Served::start(&sandbox, &[]).pytest("test_editor.py");
}
