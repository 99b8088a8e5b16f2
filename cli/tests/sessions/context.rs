//! What a session knows beside its prompt: instructions, skills, memories and secrets.

use serde_json::{Value, json};

use crate::fixture::built;
use crate::session::{Session, has, lacks};

#[test]
fn instructions_and_skills_load_on_demand_and_a_memory_counts_only_once_it_is_approved() {
    let sandbox = built();
    sandbox.write("app/AGENTS.md", "\u{feff}Use tabs.\r\n");
    sandbox.write("app/web/AGENTS.md", "Use spaces here.");
    sandbox.write("app/web/page.txt", "page");
    sandbox.write(
        "app/.agents/skills/ship/SKILL.md",
        "---\r\nname: ship\r\ndescription: How to: release\r\n---\r\nThe steps.",
    );
    sandbox.sh("cd app; git add .; git commit -qm knowledge");

    let session = Session::new(&sandbox, &["app", "No, always quote SQL", "--user", "first"]);
    has(session.news(), &["AGENTS.md:\n\nUse tabs.\n<", ".agents/skills/ship/SKILL.md: How to: release"]);
    lacks(session.news(), &["The steps", "Use spaces"]);
    session.shell("true");
    has(session.call("read", json!({ "path": "web/page.txt" })), &["1\tpage", "Use spaces here."]);
    lacks(session.call("read", json!({ "path": "web/page.txt" })), &["Use spaces", "Use tabs"]);
    let save = |scope: &str, name: &str, when: Value| {
        session.call("memory", json!({ "action": "save", "scope": scope, "name": name, "text": format!("Mind {name}."), "when": when }))
    };
    has(save("everyone", "../escape", json!([])), &["Error: a memory's name"]);
    for (scope, name, when) in [
        ("repository", "quoting", json!(["sql"])),
        ("user", "brevity", json!([])),
        ("everyone", "nonsense", json!([])),
    ] {
        has(save(scope, name, when), &["rewarm memory approve mem"]);
    }
    session.finish("Noted.", "answered");
    has(
        sandbox.rewarm(&["memory", "list"]).ok(),
        &["proposes to save user/first/brevity.md", "    Mind quoting."],
    );

    let told = |user: &str, prompt: &str| {
        let session = Session::new(&sandbox, &["app", prompt, "--user", user]);
        let news = session.news();
        session.verb("rm", &[]).ok();
        news
    };
    lacks(told("first", "Write SQL"), &["Mind"]);
    let proposals = || {
        sandbox
            .json(&["memory", "list"])
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|each| each["id"].as_str().map(str::to_owned))
            .collect::<Vec<_>>()
    };
    let [quoting, brevity, nonsense] = &proposals()[..] else { panic!() };
    sandbox.rewarm(&["memory", "approve", quoting, brevity]).ok();
    sandbox.rewarm(&["memory", "reject", nonsense]).ok();
    sandbox.rewarm(&["memory", "approve", nonsense]).says(1, &["no proposal"]);
    has(told("first", "Write SQL"), &["Mind quoting.", "Mind brevity."]);
    let other = told("second", "Write CSS");
    has(&other, &["can also read: repository/quoting"]);
    lacks(other, &["Mind", "brevity", "nonsense"]);

    session.verb("prompt", &["Forget that", "--user", "first"]).ok();
    has(
        session.call("memory", json!({ "action": "read", "scope": "repository", "name": "quoting" })),
        &["Mind quoting."],
    );
    session.call("memory", json!({ "action": "remove", "scope": "repository", "name": "quoting" }));
    session.finish("Proposed.", "answered");
    sandbox.rewarm(&["memory", "approve", &proposals()[0]]).ok();
    lacks(told("first", "Write SQL"), &["quoting"]);
}

#[test]
fn a_secret_reaches_commands_and_services_and_no_event_request_diff_or_push() {
    let (sandbox, value) = (built(), "canary\"pass word");
    sandbox.sh(&format!("printf '%s\\r\\n' '{value}' | ./rewarm secret set ./app DATABASE_PASSWORD"));
    let refusals = "echo abc | ./rewarm secret set app SHORT 2>&1 || echo abcdefg | ./rewarm secret set app 1X 2>&1 || true";
    has(sandbox.sh(refusals), &["cannot be told from ordinary text", "a variable's"]);
    has(sandbox.rewarm(&["secret", "list"]).ok(), &["DATABASE_PASSWORD", "/app"]);
    assert_eq!(sandbox.run("app", "cat /run/app; echo ${DATABASE_PASSWORD-none}").ok(), "none\nnone\n");

    let session = Session::new(&sandbox, &["app", &format!("It is {value}")]);
    has(session.news(), &["It is ${DATABASE_PASSWORD}", "secrets as variables: DATABASE_PASSWORD"]);
    has(session.shell("echo ${#DATABASE_PASSWORD}; cat /run/app"), &["16\n${DATABASE_PASSWORD}\n"]);
    lacks(session.shell("yes \"$DATABASE_PASSWORD\" | head -c 4300003 | tr -d '\\n'; echo \"$DATABASE_PASSWORD\" | tee .env"), &["pass word", "\"pass", "word$"]);
    has(session.call("read", json!({ "path": ".env" })), &["1\t${DATABASE_PASSWORD}"]);
    has(session.verb("diff", &[]).ok(), &["+${DATABASE_PASSWORD}"]);
    session.request().say("Done.");
    has(session.news(), &["not pushed: it holds the value of ${DATABASE_PASSWORD}"]);
    session.shell("git reset -q --hard HEAD~");
    lacks(session.peek(|request| request.body.to_string()), &["pass word"]);
    session.finish("Done.", "answered");
    lacks(Value::from(session.events()), &["pass word"]);

    sandbox.rewarm(&["secret", "rm", "app", "DATABASE_PASSWORD"]).ok();
    session.prompt("And now?");
    has(session.shell("cat /run/app; echo ${DATABASE_PASSWORD-unset}"), &["none\nunset\n"]);
    session.finish("Gone.", "answered");
}
