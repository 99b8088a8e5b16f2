//! From a prompt to a pull request in Gitea.

use serde_json::{Value, json};

use crate::fixture::built;
use crate::gitea::Gitea;
use crate::scripted::KEY;
use crate::session::{Session, has, lacks};

const PYTEST: &str = "python3 -m pytest -q -p no:cacheprovider";

#[test]
fn a_failing_test_becomes_a_verified_pull_request_that_a_second_user_follows_up_after_a_pause() {
    let sandbox = built();
    let gitea = Gitea::start(&sandbox);
    sandbox.rewarm(&["image", "rm", "app"]).ok();
    gitea.login("second", 1);
    let stranger = Session::new(&sandbox, &[&gitea.repository(), "Look", "--user", "first"]);
    has(
        &stranger.finish("Seen.", "failed")["message"],
        &["cannot fetch", &format!("first can run `rewarm login {}`", gitea.url)],
    );
    has(gitea.login("first", 0), &["first is signed in", "as author"]);

    let session = Session::new(&sandbox, &[&gitea.repository(), "Make the test pass", "--user", "first"]);
    has(session.shell(PYTEST), &["1 failed", "[exit status 1]"]);
    session.call("edit", json!({ "path": "calc.py", "old": "a - b", "new": "a + b  # TODO" }));
    has(session.shell("sed -i '/^style/d' rewarm.toml; sleep 9999 & echo $! >/run/sleeper; git remote -v; git push origin HEAD:main"), &["author/app", "[exit status 128]"]);
    session.call("describe", json!({ "title": "Add, and do not subtract" }));
    session.request().say("Fixed.");
    has(session.news(), &["not pushed", "the check `style` failed", "a + b  # TODO"]);
    assert_eq!(gitea.get("branches").as_array().unwrap().len(), 1);
    session.call("edit", json!({ "path": "calc.py", "old": "  # TODO", "new": "" }));
    has(session.call("shell", json!({ "command": PYTEST, "verifies": true })), &["1 passed"]);
    let info = session.finish("`add` subtracted.", "delivered");

    let pull = gitea.get("pulls/1");
    let expected = [
        json!("author"),
        json!("Add, and do not subtract"),
        json!(session.branch()),
        json!("main"),
        json!(false),
    ];
    assert_eq!(
        [&pull["user"]["login"], &pull["title"], &pull["head"]["ref"], &pull["base"]["ref"], &pull["merged"]],
        expected.each_ref()
    );
    assert_eq!(info["pull_request"]["url"], pull["html_url"]);
    has(
        &pull["body"],
        &["`add` subtracted.", "`! grep -n TODO *.py`: passed", &format!("`{PYTEST}`: passed")],
    );

    // A person pushes a new dependency, and the daemon is shut down.
    let branch = session.branch();
    sandbox.sh(&format!("cd app; git fetch -q; git checkout -q {branch}; echo two >requirements.txt; git commit -qam theirs; git push -q"));
    sandbox.rewarm(&["shutdown"]).ok();
    assert_eq!(sandbox.json(&["vm", "list"])[0]["state"], "paused");
    session.verb("prompt", &["Add a note", "--user", "second"]).ok();
    has(session.peek(|request| request.history()), &["Make the test pass", "[From second]\\nAdd a note"]);
    has(
        session.shell("cat /var/installed; cat /proc/$(cat /run/sleeper)/comm; echo note >NOTE"),
        &["two\nsleep\n"],
    );
    sandbox.sh("cd app; echo more >MORE; git add MORE; git commit -qm meanwhile; git push -q");
    session.finish("Noted.", "delivered");

    sandbox.sh("cd app; git pull -q");
    let log = sandbox.sh("cd app; git log --no-merges --format='%ae %s' main.. | sort; git ls-files");
    let commits =
        "author@example.com Add, and do not subtract\n".repeat(2) + "colleague@example.com Add a note\n";
    let rest = "test@example.com meanwhile\ntest@example.com theirs\nMORE\nNOTE\ncalc.py\nrequirements.txt\nrewarm.toml\ntest_calc.py\n";
    assert_eq!(log, commits + rest);
    assert_eq!(gitea.get("pulls?state=all").as_array().unwrap().len(), 1);
    let comment = &gitea.get("issues/1/comments")[0];
    assert!(
        comment["user"]["login"] == "colleague" && comment["body"].as_str().unwrap().starts_with("Noted."),
        "{comment}"
    );
    has(
        session.verb("watch", &[]).ok(),
        &["first> Make the test pass", "  $ python3", "* Check style failed", "/author/app/pulls/1"],
    );

    // Neither key nor token is in the guest's memory or disk, which are both found to hold what they should.
    let canaries = [KEY, &gitea.tokens[0], &gitea.tokens[1]];
    lacks(Value::from(session.events()), &canaries);
    sandbox.write("canaries", &canaries.join("\n"));
    let snapshot = session.info()["snapshots"]["2"].as_str().unwrap().to_owned();
    sandbox.sh(&format!(
        r#"cd "$REWARM_DATA_DIR"; ~/rewarm shutdown; rm -r cache; ~/rewarm vm start {snapshot}
        grep -rqa --include '*.flat' 'echo note >NOTE' cache; ! grep -rlaFf ~/canaries cache logs vms || exit 1
        ! grep -la {KEY} state/* || exit 1"#
    ));
    let search = "sync; find / -xdev -type f -newer /usr/bin/git -print0 | xargs -0 cat; cat /proc/[0-9]*/environ 2>/dev/null; true";
    let files = sandbox.exec(&session.vm(), search).ok();
    has(&files, &["return a + b", "PATH="]);
    lacks(files, &canaries);
}

#[test]
fn no_bot_opens_the_pull_request_of_an_expired_token_and_its_text_then_follows_the_whole_change() {
    let sandbox = built();
    let gitea = Gitea::start(&sandbox);
    sandbox.move_image_to(&gitea.repository());
    sandbox.write(sandbox.data("bot.token"), &gitea.tokens[2]);
    sandbox.configure(&format!(
        "[forges.work]\nkind = 'gitea'\nurl = '{}'\ntoken_file = 'bot.token'",
        gitea.url
    ));
    has(sandbox.sh("echo wrong | ./rewarm login work 2>&1 || true"), &["does not accept the token"]);
    gitea.login("second", 1);
    sandbox.sql("gitea/data/gitea.db", "DELETE FROM access_token WHERE uid = 2");

    gitea.api("POST", "repos/author/app/issues", json!({ "title": "It is missing" }));
    let session = Session::with(&sandbox, "openai/scripted").started(&[
        "app",
        "Change it",
        "--user",
        "second",
        "--issue",
        "1",
    ]);
    has(session.news(), &["The work is for issue #1"]);
    session.shell("echo >NEW");
    let info = session.finish("Done.", "failed");
    has(
        &info["message"],
        &["the work is pushed", "second must sign in", &format!("rewarm login {}", gitea.url)],
    );
    assert_eq!((gitea.get("branches").as_array().unwrap().len(), gitea.get("pulls")), (2, json!([])));

    gitea.login("second", 0);
    let prompt = |text: &str| session.verb("prompt", &[text, "--user", "second"]).ok();
    let describe = |body: &str, unfinished: bool| {
        session.call("describe", json!({ "title": "Add it", "body": body, "unfinished": unfinished }))
    };
    prompt("Open it now");
    describe("Adds half of it.", true);
    session.finish("Half is done.", "delivered");
    let pull = gitea.get("pulls/2");
    assert_eq!([&pull["user"]["login"], &pull["draft"]], [&json!("author"), &json!(true)]);
    has(&pull["body"], &["This work is unfinished.", "Adds half of it.", "Part of #1."]);

    // The text follows the whole change and not the last reply, until a person has edited it.
    prompt("Finish it");
    session.shell("echo >MORE");
    describe("Adds all of it.", false);
    session.finish("The rest is done.", "delivered");
    let pull = gitea.get("pulls/2");
    assert_eq!([&pull["title"], &pull["draft"]], [&json!("Add it"), &json!(false)]);
    has(&pull["body"], &["Adds all of it.", "Closes #1."]);
    lacks(&pull["body"], &["half", "unfinished", "The rest is done."]);
    gitea.api("PATCH", "repos/author/app/pulls/2", json!({ "body": "In my own words." }));
    prompt("Reword it");
    describe("Adds everything.", false);
    session.finish("Reworded.", "delivered");
    assert_eq!(gitea.get("pulls/2")["body"], "In my own words.");
    has(gitea.get("issues/2/comments"), &["The rest is done.", "Adds everything."]);
    sandbox.rewarm(&["login", "work", "--user", "second", "--forget"]).ok();
    sandbox.rewarm(&["login", "work", "--user", "second", "--forget"]).says(1, &["no login of second"]);
}
