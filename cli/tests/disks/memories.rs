//! Editing memories as Markdown.

use crate::fixture::empty;

#[test]
fn a_memory_is_written_edited_shown_and_removed() {
    let sandbox = empty();
    sandbox.write("saved.md", "\u{feff}Use tabs.\r\n");
    sandbox.sh("./rewarm memory write user/ada/style.md <saved.md");
    sandbox.sh("EDITOR='sed -i s/tabs/spaces/' ./rewarm memory edit user/ada/style.md");
    assert_eq!(sandbox.sh("./rewarm memory show user/ada/style.md"), "Use spaces.\n");

    sandbox
        .sh("echo 'Run make.' | ./rewarm memory write build.md --repository https://git.test/acme/shop.git");
    let listed = sandbox.sh("./rewarm memory list");
    let [of_repository, "user/ada/style.md"] = listed.lines().collect::<Vec<_>>()[..] else {
        panic!("{listed}")
    };
    assert!(of_repository.starts_with("repository/shop-"), "{listed}");
    sandbox.rewarm(&["memory", "rm", of_repository]).ok();
    sandbox.rewarm(&["memory", "rm", of_repository]).says(1, &["there is no memory"]);
    sandbox.rewarm(&["memory", "write", "everyone/../../config.toml"]).says(1, &["everyone/NAME.md"]);
}

#[test]
fn an_edit_that_is_refused_is_kept_and_one_that_is_abandoned_changes_nothing() {
    let sandbox = empty();
    sandbox.sh("echo first | ./rewarm memory write everyone/a.md");
    sandbox.rewarm(&["memory", "write", "everyone/a.md"]).says(1, &["standard input is empty"]);
    sandbox.sh("! EDITOR='echo second >\"$0\"; false' ./rewarm memory edit everyone/a.md");
    let said = sandbox.sh("! TMPDIR=$PWD EDITOR='seq 200000 >' ./rewarm memory edit everyone/a.md 2>&1");
    assert!(said.contains("1 MiB, the limit") && said.contains("your edit is kept in"), "{said}");
    assert_eq!(sandbox.sh("tail -n 1 rewarm-memory-*.md"), "200000\n");
    assert_eq!(sandbox.sh("./rewarm memory show everyone/a.md"), "first\n");
}
