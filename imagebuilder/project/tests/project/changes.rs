use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::UNIX_EPOCH;

use rewarm_types::Source;

use crate::fixture::{Fixture, Guest, files, git};

fn project(folder: &str) -> Fixture {
    let fixture = Fixture::with(&[("outside", "old")]);
    for name in ["kept", "edited", "deleted", "renamed", "script", "to-folder", "to-file/a/b", "to-link/kept"]
    {
        fixture.write(Path::new(folder).join(name), name);
    }
    fixture.commit();
    fixture
}

fn change_everything(dir: &Path) {
    fs::write(dir.join("edited"), "new").unwrap();
    fs::remove_file(dir.join("deleted")).unwrap();
    fs::rename(dir.join("renamed"), dir.join("-n ame\"")).unwrap();
    fs::set_permissions(dir.join("script"), Permissions::from_mode(0o755)).unwrap();
    fs::remove_file(dir.join("to-folder")).unwrap();
    fs::create_dir(dir.join("to-folder")).unwrap();
    fs::write(dir.join("to-folder").join("long".repeat(50)), "inner").unwrap();
    fs::remove_dir_all(dir.join("to-file")).unwrap();
    fs::write(dir.join("to-file"), "now a file").unwrap();
    fs::remove_dir_all(dir.join("to-link")).unwrap();
    symlink(".//.", dir.join("to-link")).unwrap();
    symlink("far/".repeat(60), dir.join("long-link")).unwrap();
    fs::write(dir.join(OsStr::from_bytes(b"line\nbreak\xff")), "odd").unwrap();
}

#[test]
fn every_kind_of_change_arrives_whether_unstaged_staged_or_committed() {
    for step in [&["status"][..], &["add", "--all"], &["commit", "--all", "--message=Some"]] {
        let fixture = project("");
        let guest = Guest::new(&fixture.open(&fixture.path()));
        change_everything(&fixture.dir);
        fixture.git(step);
        let changes = guest.sync(&fixture.open(&fixture.path()));
        assert_eq!(guest.files(), files(&fixture.dir), "after {step:?}");
        assert!(!changes.written.contains(&"kept".into()));
    }
}

#[test]
fn a_url_brings_the_fetched_commit_and_no_uncommitted_file() {
    let fixture = project("");
    let guest = Guest::new(&fixture.open(&fixture.url()));
    change_everything(&fixture.dir);
    let commit = fixture.commit();
    let committed = files(&fixture.dir);
    fixture.write("edited", "uncommitted");

    guest.sync(&fixture.open(&fixture.url()));
    assert_eq!(guest.files(), committed);
    assert_eq!(guest.git(&["rev-parse", "trunk"]), commit);
    assert_eq!(guest.git(&["status", "--porcelain"]), "");
    guest.git(&["fsck", "--full"]);
}

#[test]
fn an_earlier_commit_undoes_the_later_ones() {
    let fixture = project("");
    change_everything(&fixture.dir);
    fixture.commit();
    let guest = Guest::new(&fixture.open(&fixture.path()));
    fixture.git(&["checkout", "HEAD~"]);
    let changes = guest.sync(&fixture.open(&fixture.path()));
    assert_eq!(guest.files(), files(&fixture.dir));
    assert!(changes.git.is_some() && guest.git(&["branch", "--show-current"]).is_empty());
}

#[test]
fn a_subfolder_is_a_project_of_its_own() {
    let fixture = project("apps/w\neb");
    let dir = fixture.dir.join("apps/w\neb");
    let source = Source::Path(dir.clone());
    let guest = Guest::new(&fixture.open(&source));
    assert_eq!(guest.files(), files(&dir));
    assert!(!guest.dir.path().join(".git").exists());

    fixture.write("outside", "committed");
    fs::write(dir.join("committed"), "new").unwrap();
    fixture.commit();
    fixture.write("outside", "edited");
    change_everything(&dir);
    assert!(guest.sync(&fixture.open(&source)).git.is_none());
    assert_eq!(guest.files(), files(&dir));
}

#[test]
fn ignored_files_stay_behind_even_if_they_were_once_tracked() {
    let fixture = Fixture::with(&[("old.env", "public"), ("untracked", "same")]);
    let guest = Guest::new(&fixture.open(&fixture.path()));
    fixture.git(&["rm", "--cached", "old.env", "untracked"]);
    fixture.write(".gitignore", "*.env");
    fixture.write("old.env", "secret");
    fixture.write("new.env", "secret");
    guest.sync(&fixture.open(&fixture.path()));
    assert_eq!(
        guest.files().into_keys().collect::<Vec<_>>(),
        [Path::new(".gitignore"), Path::new("untracked")]
    );
}

#[test]
fn a_touched_file_is_no_change_and_the_index_is_left_alone() {
    let fixture = Fixture::with(&[("uv.lock", "same")]);
    File::open(fixture.dir.join("uv.lock")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    let index = fs::read(fixture.dir.join(".git/index")).unwrap();
    let repository = fixture.open(&fixture.path());
    assert!(!repository.changes_since(repository.commit(), "").unwrap().unwrap().has_files());
    assert_eq!(fs::read(fixture.dir.join(".git/index")).unwrap(), index);
}

#[test]
fn a_sparse_checkout_still_brings_committed_files() {
    let fixture = Fixture::with(&[("here/a", "1"), ("away/b", "1")]);
    let guest = Guest::new(&fixture.open(&fixture.path()));
    fixture.write("away/b", "2");
    fixture.commit();
    fixture.git(&["sparse-checkout", "set", "here"]);
    guest.sync(&fixture.open(&fixture.path()));
    assert_eq!(guest.files()[Path::new("away/b")], "file 2");
}

#[test]
fn nested_repositories_and_submodules_that_are_not_listed_are_left_out() {
    let fixture = Fixture::with(&[("a", "1")]);
    let before = Guest::new(&fixture.open(&fixture.path()));
    for name in ["module", "nested"] {
        fixture.write(format!("{name}/file"), "inner");
        git(&fixture.dir.join(name), &["init"]);
        git(&fixture.dir.join(name), &["commit", "--allow-empty", "--message=Inner"]);
    }
    fixture.git(&["add", "module"]);
    fixture.git(&["commit", "--message=Add a submodule"]);
    let repository = fixture.open(&fixture.path());
    before.sync(&repository);
    assert_eq!(Guest::new(&repository).files(), before.files());
    assert_eq!((before.files().len(), &*before.git(&["status", "--porcelain"])), (1, ""));
}

#[test]
fn submodules_follow_their_parent_from_a_path_and_from_a_url() {
    let (fixture, library) = (Fixture::with(&[("a", "1")]), Fixture::with(&[("old", "1")]));
    fixture.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        library.dir.to_str().unwrap(),
        "vendor/lib",
    ]);
    fixture.commit();
    let guests = [fixture.path(), fixture.url()].map(|source| (Guest::new(&fixture.open(&source)), source));
    library.git(&["mv", "old", "new"]);
    library.commit();
    git(&fixture.dir.join("vendor/lib"), &["pull"]);
    fixture.commit();
    for (guest, source) in guests {
        assert!(guest.files().contains_key(Path::new("vendor/lib/old")));
        guest.sync(&fixture.open(&source));
        assert_eq!((guest.files(), &*guest.git(&["status", "--porcelain"])), (files(&fixture.dir), ""));
    }
}

#[test]
fn an_unknown_commit_gives_no_changes() {
    let fixture = Fixture::with(&[("a", "1")]);
    let repository = fixture.open(&fixture.path());
    for commit in ["1".repeat(40).as_str(), "--help", "HEAD", ""] {
        assert!(repository.changes_since(commit, "").unwrap().is_none(), "{commit}");
    }
}

#[test]
fn lock_files_and_inputs_are_recognised() {
    let touching = |name: &str| {
        let fixture = Fixture::with(&[]);
        fixture.write(name, "new");
        let repository = fixture.open(&fixture.path());
        repository.changes_since(repository.commit(), "").unwrap().unwrap()
    };
    let build = |input: &str| {
        rewarm_project::Recipe::parse(&format!("build.inputs = ['{input}']"), "recipe").unwrap().build
    };
    for name in ["uv.lock", "web/package.json", "requirements/dev.txt", "test-requirements.txt"] {
        assert!(build("none").needs_update(&touching(name).paths()), "{name}");
    }
    let changes = touching("scripts/notes.txt");
    assert!(!build("none").needs_update(&changes.paths()));
    for (input, expected) in
        [("./scripts/", true), ("scripts/notes.txt", true), (".", true), ("script", false)]
    {
        assert_eq!(build(input).needs_setup(&changes.paths()), expected, "{input}");
    }
}
