use rewarm_types::Source;

use crate::fixture::{Fixture, Guest, files, sh};

const QUESTIONS: &str = "git for-each-ref --format='%(refname) %(objectname) %(symref) %(upstream)'; git status --porcelain --branch
    git ls-files --stage; git describe --always; git diff --cached; git diff; git diff origin/trunk...HEAD; git fsck --no-dangling";

/// A repository, and the path of a clone of it.
fn with_clone(options: &str) -> (Fixture, std::path::PathBuf) {
    let origin = Fixture::with(&[("a", "1"), ("b", "1")]);
    sh(&origin.dir, "git tag -am old v1; git branch feature; git commit -q --allow-empty -m second");
    origin.git(&["clone", "-q", options, &origin.url().to_string(), "../clone"]);
    let clone = origin.scratch.path().canonicalize().unwrap().join("clone");
    (origin, clone)
}

#[test]
fn git_answers_in_the_guest_as_on_the_host_whatever_is_done_there() {
    for change in [
        "true",
        "git tag -am new v2",
        "git checkout -qb topic",
        "git checkout -qb topic; echo 2 >a; git commit -qam own",
        "git checkout -qb other; echo 2 >a; git commit -qam aside; git checkout -q trunk",
        "git -C '../my project' commit -q --allow-empty -m theirs; git fetch -q",
        "git tag -d v1; git update-ref -d refs/remotes/origin/feature; git update-ref refs/remotes/origin/feature/x HEAD",
        "git checkout -q --detach v1",
        "git checkout -q feature",
        "echo 2 >a; git add a; echo 3 >a; git mv b 'c d'; echo new >later; git add -N later",
        "git checkout -qb left; echo l >a; git commit -qam l; git checkout -q trunk; echo r >a; git commit -qam r; ! git merge left",
    ] {
        let (origin, clone) = with_clone("--no-single-branch");
        let open = || origin.open(&Source::Path(clone.clone()));
        let guest = Guest::new(&open());
        sh(&clone, change);
        guest.sync(&open());
        assert_eq!(guest.sh(QUESTIONS), sh(&clone, QUESTIONS), "after {change}");
    }
}

#[test]
fn a_shallow_clone_that_is_deepened_brings_its_history() {
    let (origin, clone) = with_clone("--depth=1");
    let open = || origin.open(&Source::Path(clone.clone()));
    let guest = Guest::new(&open());
    sh(&clone, "git fetch -q --unshallow");
    guest.sync(&open());
    assert_eq!(guest.sh("git fsck --no-dangling; git rev-list --count HEAD"), "2");
}

#[test]
fn a_url_is_origin_and_a_fetch_moves_only_that_and_the_tags() {
    let origin = Fixture::with(&[("a", "1")]);
    sh(&origin.dir, "git branch feature; git branch rewarm/of-another");
    let guest = Guest::new(&origin.open(&origin.url()));
    let names = "git for-each-ref --format='%(refname:lstrip=1)' | xargs; git rev-parse --abbrev-ref @{u}";
    assert_eq!(
        guest.sh(names),
        "heads/trunk remotes/origin/HEAD remotes/origin/feature remotes/origin/trunk\norigin/trunk"
    );

    guest.sh("git checkout -qb mine; git tag my-tag; echo mine >b; git add b");
    sh(&origin.dir, "echo 2 >a; git commit -qam second; git tag v2; git branch -D feature");
    guest.update_git(origin.open(&origin.url()).git_state().unwrap().unwrap().for_session().as_fetch());
    let answers = "git status --porcelain --branch; git show origin/trunk:a trunk:a; echo; git tag; git branch -r --list '*feature'";
    assert_eq!(guest.sh(answers), "## mine\nA  b\n2\n1\nmy-tag\nv2");
}

#[test]
fn a_checkout_that_has_earlier_edits_gets_only_what_has_changed_since() {
    let fixture = Fixture::with(&[("undone", "1"), ("deleted", "1"), ("same", "1"), ("again", "1")]);
    let guest = Guest::new(&fixture.open(&fixture.path()));
    let lacks = || guest.lacks(&fixture.open(&fixture.path()));
    sh(&fixture.dir, "echo 2 | tee undone same again added; rm deleted; git add same");
    let earlier = guest.take(lacks()).edits().unwrap().unwrap();
    assert!(!lacks().beyond(&earlier, &lacks().edits().unwrap().unwrap()).unwrap().has_files());

    sh(&fixture.dir, "git reset -q; git checkout -q undone deleted; echo 3 >again; rm added");
    let rest = guest.take(lacks().beyond(&earlier, &lacks().edits().unwrap().unwrap()).unwrap());
    assert_eq!(rest.written, ["again", "deleted", "undone"].map(std::path::PathBuf::from));
    assert_eq!(guest.files(), files(&fixture.dir));
    assert_eq!(guest.git(&["status", "--porcelain"]), fixture.git(&["status", "--porcelain"]));
}
