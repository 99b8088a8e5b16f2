//! Forges with no VM: registering an app on a mock of GitHub, and the client against a real Gitea.

#[path = "../../../agent-runtime/forge/tests/github/mock/mod.rs"]
mod mock;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use rewarm_forge::{Account, Forge, Kind, Proposal};
use rewarm_project::{Push, Repository};
use rewarm_types::Source;
use serde_json::{Value, json};

use self::mock::GitHub;
use crate::gitea::Gitea;
use crate::sandbox::{PEERS, Ran, Sandbox};

const BROWSER: &str = r#"
import sys
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=["--disable-gpu"]).new_page()
    page.set_default_timeout(180_000)
    start = sys.argv[1]
    assert page.goto(start.split("/start/")[0] + "/registered?code=theirs&state=theirs").status == 403
    page.goto(start)
    page.get_by_role("button", name="Continue to GitHub").click()
    page.get_by_text("Go back to the terminal").wait_for()
"#;

fn empty_sandbox() -> Sandbox {
    Sandbox::new(Path::new(env!("CARGO_BIN_EXE_rewarm")))
}

#[test]
fn a_browser_registers_a_github_app_whose_settings_the_daemon_takes() {
    let sandbox = empty_sandbox();
    let github = GitHub::start();
    let arguments =
        ["github-app", "--github", &github.url, "--org", "acme", "--url", "https://rewarm.example.com"];
    sandbox.rewarm(&["github-app", "--org", "acme/../other"]).says(1, &["not the name of an organization"]);
    sandbox
        .rewarm(&["github-app", "--url", "https://rewarm.example.com/under"])
        .says(1, &["a scheme and a host"]);

    let mut command = sandbox.rewarm_command(&arguments).spawn().unwrap();
    let mut said = BufReader::new(command.stderr.take().unwrap()).lines().map(Result::unwrap);
    let start = said.find(|line| line.contains("/start/")).unwrap();
    let browser = Command::new(format!("{PEERS}/python/bin/python"))
        .args(["-c", BROWSER, start.trim()])
        .output()
        .unwrap();
    if !browser.status.success() {
        command.kill().unwrap();
    }
    let output = command.wait_with_output().unwrap();
    Ran(browser).ok();
    let rest = said.collect::<String>();
    assert!(rest.ends_with("/installations/new"), "{rest}");

    let manifest = github.state().manifest.clone();
    assert_eq!(github.take("/organizations/acme/settings/apps/new").len(), 1);
    assert_eq!(manifest["default_permissions"], mock::usual_permissions());
    assert_eq!(manifest["hook_attributes"]["url"], "https://rewarm.example.com/hooks/forges/github");
    assert_eq!(manifest["callback_urls"], json!(["https://rewarm.example.com/auth/callback"]));
    let modes = sandbox.sh(r#"cd "$REWARM_DATA_DIR/secrets"; stat -c '%a %n' *"#);
    assert_eq!(modes, "600 github-client-secret\n600 github-key.pem\n600 github-webhook-secret\n");

    let settings = Ran(output).ok();
    assert!(settings.contains("app_id = 1\n") && settings.contains("members = [\"@"), "{settings}");
    sandbox.write(sandbox.data("config.toml"), &settings);
    let check = || rewarm_daemon::check_config(&sandbox.data(""), &Default::default());
    check().unwrap();
    sandbox.rewarm(&arguments).says(1, &["github-key.pem exists"]);
    sandbox.write(sandbox.data("secrets/github-key.pem"), "no key");
    assert!(check().unwrap_err().message.contains("private key"));
}

#[tokio::test]
async fn a_renamed_repository_on_gitea_has_drafts_threads_statuses_and_teams() {
    let sandbox = empty_sandbox();
    sandbox.sh("git init -qb main app; cd app; echo one >file; git add .; git commit -qm first");
    let gitea = Gitea::start(&sandbox);
    let commit = sandbox.sh(
        "cd app; echo two >file; git commit -qam second; git push -q origin HEAD:topic; git rev-parse HEAD",
    );
    a_rule_rejects_a_push_and_a_missing_right_fails_it(&gitea, commit.trim());
    let forge = Forge::new(Kind::Gitea, &gitea.url, None).unwrap();
    let project = forge.project(&gitea.repository()).unwrap();
    let account = Account::new(forge, &gitea.tokens[1], mock::http());
    gitea.api("PATCH", "repos/author/app", json!({ "name": "new", "private": false }));
    let api = |method, route: &str, body| gitea.api(method, &format!("repos/author/new/{route}"), body);

    let draft = Proposal { head: "topic", base: "main", title: "Count", body: "Half", is_draft: true };
    let (opened, _) = account.propose(&project, draft).await.unwrap();
    assert_eq!(account.propose(&project, draft).await.unwrap(), (opened, false));
    let finished = Proposal { title: "Another", body: "Whole", is_draft: false, ..draft };
    for (was_draft, title) in [(false, "WIP: Count"), (true, "Count")] {
        account.revise(&project, 1, finished, was_draft).await.unwrap();
        let pull = api("GET", "pulls/1", Value::Null);
        assert!(pull["title"] == title && pull["draft"] != was_draft, "{pull}");
    }
    assert_eq!(account.text_of(&project, 1).await.unwrap(), "Whole");
    account.attach(&project, 1, "after.png", vec![0]).await.unwrap();
    assert!(account.patch(&project, 1).await.unwrap().ends_with("+two\n"));

    // A page has 50.
    for number in 0..51 {
        account.comment(&project, 1, &number.to_string()).await.unwrap();
        api(
            "POST",
            &format!("statuses/{}", commit.trim()),
            json!({ "state": "failure", "context": number.to_string() }),
        );
    }
    let checks = account.checks(&project, commit.trim()).await.unwrap();
    assert_eq!(checks.iter().filter(|check| check.has_failed()).count(), 51);
    for body in ["Why?", "Still?"] {
        let comments = json!([{ "path": "file", "new_position": 1, "body": body }]);
        api(
            "POST",
            "pulls/1/reviews",
            json!({ "event": "REQUEST_CHANGES", "body": "No", "comments": comments }),
        );
    }
    let threads = account.reviews(&project, 1).await.unwrap().threads;
    assert!(
        threads.len() == 1 && threads[0].remarks.iter().map(|remark| &remark.text).eq(["Why?", "Still?"]),
        "{threads:?}"
    );

    gitea.api("POST", "orgs", json!({ "username": "Acme" }));
    let team = gitea.api(
        "POST",
        "orgs/acme/teams",
        json!({ "name": "Ops", "units": ["repo.code"], "permission": "read" }),
    );
    gitea.api("PUT", &format!("teams/{}/members/colleague", team["id"]), Value::Null);
    for (group, belongs) in
        [("@acme", true), ("@acme/ops", true), ("@acme/owners", false), ("@other/ops", false)]
    {
        assert_eq!(
            account.belongs_to("colleague", &group.parse().unwrap()).await.unwrap(),
            belongs,
            "{group}"
        );
    }

    let before = account.discussion(&project, 1).await.unwrap();
    api("DELETE", "collaborators/colleague", Value::Null);
    let after = account.discussion(&project, 1).await.unwrap();
    assert!(
        before.is_pull_request && before.comments.len() == 51 && before.comments[50].text == "50",
        "{before:?}"
    );
    assert!(!before.opening.is_by_outsider && after.opening.is_by_outsider);
}

/// Gitea refuses both in its `pre-receive` hook.
fn a_rule_rejects_a_push_and_a_missing_right_fails_it(gitea: &Gitea<'_>, commit: &str) {
    gitea.api("POST", "repos/author/app/branch_protections", json!({ "rule_name": "locked/*" }));
    gitea.api("PUT", "repos/author/app/collaborators/bot", json!({ "permission": "read" }));
    let scratch = tempfile::tempdir().unwrap();
    let source = Source::Url(gitea.repository());
    let [_, writer, reader] = gitea.tokens.each_ref().map(|token| Some(token.as_str()));
    let repository = Repository::open_with(&source, writer, None, scratch.path()).unwrap();
    let pack = repository.pack(commit, commit).unwrap();
    let push = |token, branch| repository.push((&source, token), (commit, &pack), branch, scratch.path());
    let pushed = push(writer, "locked/one").unwrap();
    assert!(matches!(&pushed, Push::Rejected(reason) if reason.contains("protected branch")), "{pushed:?}");
    let failure = push(reader, "free").unwrap_err();
    assert!(matches!(failure, rewarm_project::Error::Push { .. }), "{failure}");
}
