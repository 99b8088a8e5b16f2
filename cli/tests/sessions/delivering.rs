//! `delivered` means that all the work is on the branch.

use std::net::TcpListener;

use serde_json::json;

use crate::fixture::built;
use crate::gitea::Gitea;
use crate::sandbox::eventually;
use crate::session::{Session, has, lacks};

#[test]
fn work_in_a_submodule_is_refused_and_named_and_the_files_of_a_new_repository_are_committed() {
    let sandbox = built();
    sandbox.sh("git init -q -b main lib; cd lib; for version in one two; do echo $version >file; git add .; git commit -qm $version; git tag $version; done
        cd ../app; git -c protocol.file.allow=always submodule -q add ../lib; echo '*.log' >.gitignore; git add .; git commit -qm lib");
    let session = Session::new(&sandbox, &["app", "Go"]);
    let on_branch = |script: &str| sandbox.sh(&format!("cd app; branch={}; {script}", session.branch()));

    session.shell("echo edited >>lib/file");
    session.request().say("Done.");
    has(session.news(), &["not pushed", "within a submodule", "`lib`"]);
    session.shell("git -C lib commit -qam edited");
    has(&session.finish("Done.", "failed")["message"], &["not pushed", "submodule", "`lib`"]);

    session.prompt("Do without");
    session.shell(
        "git -C lib checkout -q one; git init -q new; echo a >new/a; git init -q new/inner; echo b >new/inner/b
        git init -q staged; cd staged; echo c >c; git add c; git commit -qm c; cd ..; git add staged",
    );
    session.call("write", json!({ "path": "notes.log", "content": "kept out" }));
    session.request().say("Done.");
    has(session.news(), &["not pushed yet", "git ignores", "`notes.log`"]);
    has(&session.finish("Done.", "delivered")["message"], &["Not pushed", "`notes.log`"]);
    assert_eq!(on_branch("git show $branch:new/a $branch:new/inner/b $branch:staged/c"), "a\nb\nc\n");
    assert_eq!(on_branch("git diff --name-only main $branch"), "lib\nnew/a\nnew/inner/b\nstaged/c\n");
    assert_eq!(on_branch("git rev-parse $branch:lib"), on_branch("git -C lib rev-parse one"));

    // A colleague moves the submodule on, and the next turn has it there.
    on_branch("git worktree add -q ../theirs $branch; cd ../theirs; git update-index --cacheinfo 160000,$(git -C ../lib rev-parse two),lib
        git commit -qm theirs; git checkout -q --detach");
    session.prompt("More");
    has(session.shell("echo d >new/d; cat lib/file"), &["two\n"]);
    session.finish("Done.", "delivered");
    assert_eq!(on_branch("git rev-parse $branch:lib"), on_branch("git -C lib rev-parse two"));
}

#[test]
fn changed_and_new_files_in_git_lfs_are_pushed_as_pointers_with_their_objects() {
    let sandbox = built();
    let gitea = Gitea::start(&sandbox);
    sandbox.sh("cd app; git lfs install --local; git lfs track '*.bin'
        for name in grown same gone theirs; do yes $name | head -c 3000 >$name.bin; done; git add .; git commit -qm large; git push -q origin main");
    let change = "echo more >>grown.bin; rm gone.bin; mkdir 'a b'; seq 5000 >'a b/new.bin'; : >empty.bin";
    let deliver = |session: &Session<'_>| {
        session.shell(change);
        session.finish("Done.", "delivered");
    };
    let check_in = |folder: &str| {
        let script = format!(
            "cd {folder}; tail -c 5 grown.bin; wc -c <grown.bin; tail -n 1 'a b/new.bin'; ls *.bin; git lfs ls-files --name-only; git lfs fsck"
        );
        let expected = "more\n3005\n5000\nempty.bin\ngrown.bin\nsame.bin\ntheirs.bin\na b/new.bin\n";
        let printed = sandbox.sh(&script);
        assert!(printed.starts_with(expected) && printed.ends_with("fsck OK\n"), "{printed}");
    };
    sandbox.sh("git lfs install --skip-repo");

    let local = Session::new(&sandbox, &["app", "Go"]);
    deliver(&local);
    sandbox.sh(&format!("git -C app worktree add -q ../local {}", local.branch()));
    check_in("local");

    sandbox.move_image_to(&gitea.repository());
    gitea.login("dev", 0);
    let remote = Session::new(&sandbox, &["app", "Go", "--user", "dev"]);
    deliver(&remote);
    sandbox.sh(&format!("git clone -q -b {} $(git -C app remote get-url origin) clone", remote.branch()));
    check_in("clone");

    sandbox.sh("cd clone; echo theirs >theirs.bin; git commit -qam theirs; git push -q");
    remote.verb("prompt", &["More", "--user", "dev"]).ok();
    has(remote.shell("echo again >>grown.bin; cat theirs.bin"), &["theirs\n[exit"]);
    remote.finish("Done.", "delivered");
    assert_eq!(sandbox.sh("cd clone; git pull -q; cat theirs.bin; tail -n 1 grown.bin"), "theirs\nagain\n");
}

#[test]
fn a_failure_in_a_pipeline_fails_a_verifying_command_and_a_check() {
    let sandbox = built();
    let session = Session::new(&sandbox, &["app", "Go"]);
    let call =
        |verifies| session.call("shell", json!({ "command": "false | tail -1", "verifies": verifies }));
    assert_eq!([call(true), call(false)], ["[exit status 1]", "[exit status 0]"]);

    sandbox.sh("cd app; echo 'piped = \"false | cat\"' >>rewarm.toml; git commit -qam check");
    session.shell("touch new");
    session.request().say("Done.");
    has(session.news(), &["the check `piped` failed"]);
    session.finish("Done.", "failed");
}

#[test]
fn redaction_never_changes_source_and_outlasts_the_secret() {
    let (sandbox, value) = (built(), "k3y-0f-the-tests");
    let set = |value: &str| sandbox.sh(&format!("echo '{value}' | ./rewarm secret set app KEY 2>&1 || true"));
    has(set("postgres"), &["cannot be told from ordinary text"]);
    has(set("assert add(2, 3) == 5"), &["cannot be told", "test_calc.py"]);
    assert_eq!(set(value), "");
    let source = format!("key = {value}\nport = 1\n");
    sandbox.sh(&format!("cd app; printf '{source}' >settings; git add .; git commit -qm leaked"));

    let session = Session::new(&sandbox, &["app", "Go"]);
    session.shell("echo $KEY >/root/kept");
    has(session.call("read", json!({ "path": "settings" })), &["key = ${KEY}"]);
    let write = |content: &str| session.call("write", json!({ "path": "settings", "content": content }));
    has(write("key = ${KEY}\nport = 2\n"), &["Error", "would replace the value"]);
    has(write(&source), &["Error", "held a secret's value"]);
    session.shell("printf 'key = ${KEY}\\nport = 2\\n' >settings");
    session.request().say("Done.");
    has(session.news(), &["not pushed yet", "where a file had that secret's value"]);
    session.shell("git reset -q --hard HEAD~; sed -i 's/port = 1/port = 2/' settings");
    session.finish("Done.", "delivered");
    assert_eq!(
        sandbox.sh(&format!("git -C app show {}:settings", session.branch())),
        format!("key = {value}\nport = 2\n")
    );

    sandbox.rewarm(&["secret", "rm", "app", "KEY"]).ok();
    sandbox.kill_daemon();
    session.prompt("And now?");
    has(session.shell("cat /root/kept"), &["${KEY}"]);
    session.finish("Done.", "answered");
    lacks(serde_json::Value::from(session.events()), &[value]);
}

#[test]
fn a_turn_waits_out_a_short_outage_of_its_repositorys_server() {
    let sandbox = built();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    sandbox.sh("git clone -q --bare app origin.git");
    sandbox.move_image_to(&format!("git://127.0.0.1:{port}/origin.git"));
    let session = Session::new(&sandbox, &["app", "Go"]);
    eventually("a fetch has failed", || {
        serde_json::Value::from(session.events()).to_string().contains("Trying again")
    });

    let serve = format!(
        "exec $(git --exec-path)/git-daemon --listen=127.0.0.1 --port={port} --base-path=. --export-all --enable=receive-pack"
    );
    let mut server = sandbox.command("sh").args(["-c", &serve]).spawn().unwrap();
    session.shell("touch new");
    session.finish("Done.", "delivered");
    server.kill().unwrap();
    server.wait().unwrap();
}
