//! `run` on a path gives the working tree as it is now, without a rebuild.

use crate::fixture::built;
use crate::sandbox::eventually;

#[test]
fn a_clean_tree_runs_nothing_of_the_recipe_again() {
    let (stdout, stderr) =
        built().run("./app", "git status --porcelain; wc -l </var/steps; cat /var/app").exits(0);
    assert_eq!((&*stdout, &*stderr), ("4\none\n", ""));
}

#[test]
fn edits_deletions_and_untracked_files_arrive_and_ignored_ones_do_not() {
    let sandbox = built();
    sandbox.sh("cd app; echo two >code.txt; rm -r folder; echo secret >ignored; ln -s code.txt link
        printf '#!/bin/sh\\necho ran' >'new file'; chmod +x 'new file'");
    let checkout = "cd app; find . -type f -exec sha256sum {} + | sort";
    let before = sandbox.sh(checkout);
    let script = "cat link; './new file'; ls; echo -; cat /var/app; echo -; tail -n +5 /var/steps; redis-cli exists built";
    let files = "code.txt\nlink\nnew file\nrequirements.txt\nrewarm.toml\ntools.sh";
    assert_eq!(sandbox.run("./app", script).ok(), format!("two\nran\n{files}\n-\none\ntwo\n-\nmigrate\n1\n"));
    assert_eq!(sandbox.sh(checkout), before);
    assert_eq!(sandbox.run("app", "cat code.txt").ok(), "one\n");
}

#[test]
fn a_changed_lock_file_runs_update_and_a_changed_input_runs_setup_too() {
    let sandbox = built();
    sandbox.sh("echo six >app/requirements.txt");
    assert_eq!(sandbox.run("./app", "tail -n +5 /var/steps").ok(), "update\nmigrate\n");
    sandbox.sh("echo changed >app/tools.sh");
    assert_eq!(sandbox.run("./app", "tail -n +5 /var/steps").ok(), "setup\nupdate\nmigrate\n");
}

#[test]
fn new_commits_arrive_with_their_branch_and_a_comment_in_the_recipe_needs_no_rebuild() {
    let sandbox = built();
    sandbox.sh("cd app; git checkout -qb topic; echo two >code.txt; git commit -qam second
        printf '\\357\\273\\277# saved on Windows\\n' | cat - rewarm.toml | sed 's/$/\\r/' >saved; mv saved rewarm.toml");
    let script = "git log --format=%s; git branch --show-current; git status --porcelain; git fsck 2>&1";
    assert_eq!(sandbox.run("./app", script).ok(), "second\nfirst\ntopic\n M rewarm.toml\n");
    assert_eq!(sandbox.json(&["image", "show", "app"])["generation"], 1);
}

#[test]
fn the_result_of_update_for_an_uncommitted_lock_file_is_kept_until_that_changes() {
    let sandbox = built();
    let run = || sandbox.run("./app", "cat code.txt; tail -n +5 /var/steps | xargs").exits(0);
    sandbox.sh("cd app; echo six >requirements.txt; echo two >code.txt");
    assert!(run().1.contains("Running update"));
    assert_eq!(run(), ("two\nupdate migrate\n".to_owned(), String::new()));
    sandbox.rewarm(&["store", "gc"]).ok();
    sandbox.sh("cd app; git checkout -q code.txt");
    let (printed, said) = run();
    assert!(
        printed == "one\nupdate migrate migrate\n" && !said.contains("Running update"),
        "{printed}{said}"
    );
    sandbox.sh("cd app; echo attrs >requirements.txt");
    assert!(run().1.contains("Running update"));
}

#[test]
fn new_tags_a_remotes_branches_and_the_index_arrive_and_the_image_follows_the_commits_unasked() {
    let sandbox = built();
    sandbox.sh(
        "cd app; git update-ref refs/remotes/origin/main HEAD; echo two >code.txt; git commit -qam second
        git tag -am new v2; echo staged >new; git add new",
    );
    let questions = "git describe; git diff --name-only origin/main...HEAD; git status --porcelain";
    assert_eq!(sandbox.run("./app", questions).ok(), "v2\ncode.txt\nA  new\n");
    eventually("the image has followed", || sandbox.json(&["image", "show", "app"])["generation"] == 2);
    assert_eq!(sandbox.run("app", questions).ok(), "v2\ncode.txt\n");
}
