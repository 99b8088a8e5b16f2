use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{env, fs, thread};

use rewarm_project::Error;
use rewarm_types::Source;

use crate::fixture::{Fixture, Guest, files, git};

#[test]
fn a_checkout_is_a_clean_clone_that_knows_nothing_of_the_host() {
    let fixture = Fixture::with(&[("a", "1"), (".gitattributes", "a export-ignore")]);
    fixture.git(&["tag", "--annotate", "--message=First", "v1"]);
    fixture.write("folder/b", "2");
    fixture.commit();
    let committed = files(&fixture.dir);
    fixture.write("a", "uncommitted");
    fixture.git(&["remote", "add", "origin", "https://secret@example.com/a"]);

    for source in [fixture.path(), fixture.url()] {
        let guest = Guest::new(&fixture.open(&source));
        assert_eq!(guest.files(), committed);
        assert_eq!(guest.sh("git status --porcelain; git branch --show-current"), "trunk");
        assert!(guest.git(&["describe"]).starts_with("v1-1-"));
        guest.git(&["fsck", "--full"]);
        assert!(!guest.dir.path().join(".git/hooks").exists());
        for entry in walkdir::WalkDir::new(guest.dir.path()).into_iter().map(Result::unwrap) {
            let content = String::from_utf8_lossy(&fs::read(entry.path()).unwrap_or_default()).into_owned();
            let host_path = fixture.scratch.path().to_str().unwrap();
            assert!(!content.contains("secret") && !content.contains(host_path), "{entry:?}");
        }
    }
}

#[test]
fn a_reference_chooses_the_commit_and_its_recipe() {
    let fixture = Fixture::with(&[("rewarm.toml", "machine.cpus = 3")]);
    let first = fixture.git(&["rev-parse", "HEAD"]);
    fixture.git(&["branch", "topic"]);
    fixture.git(&["tag", "--annotate", "--message=First", "v1"]);
    fixture.git(&["update-ref", "refs/pull/1/head", "HEAD"]);
    fixture.write("rewarm.toml", "machine.cpus = 4");
    fixture.commit();
    fixture.write("rewarm.toml", "machine.cpus = 5");

    for (source, default_cpus) in [(fixture.path(), 5), (fixture.url(), 4)] {
        assert_eq!(fixture.open(&source).recipe(None).unwrap().recipe.machine.cpus, default_cpus);
        for (reference, branch) in
            [("topic", "topic"), ("v1", ""), (&first[..12], ""), ("refs/pull/1/head", "")]
        {
            let repository = fixture.try_open(&source, Some(reference)).unwrap();
            assert_eq!(repository.commit(), first);
            assert_eq!(repository.recipe(None).unwrap().recipe.machine.cpus, 3);
            assert!(!repository.changes_since(&first, "").unwrap().unwrap().has_files());
            assert_eq!(Guest::new(&repository).git(&["branch", "--show-current"]), branch);
        }
        for reference in ["absent", "--all", "topic:x", "topic..trunk", ""] {
            let error = fixture.try_open(&source, Some(reference)).unwrap_err();
            assert!(matches!(error, Error::UnknownReference { .. }), "{reference}: {error}");
        }
    }
}

#[test]
fn shallow_bare_and_linked_repositories_work() {
    let fixture = Fixture::with(&[("a", "1")]);
    let commit = fixture.commit();
    let url = fixture.url().to_string();
    git(fixture.scratch.path(), &["clone", "--depth=1", &url, "shallow"]);
    git(fixture.scratch.path(), &["clone", "--bare", &url, "bare"]);
    fixture.git(&["worktree", "add", "../linked"]);
    for name in ["shallow", "bare", "linked"] {
        let repository = fixture.open(&Source::Path(fixture.scratch.path().join(name)));
        assert_eq!(repository.recipe(None).unwrap().origin, "default recipe");
        let guest = Guest::new(&repository);
        assert!(guest.lacks(&repository).git.is_none() && !guest.lacks(&repository).has_files());
        assert_eq!((guest.git(&["rev-parse", "HEAD"]), guest.files()), (commit.clone(), files(&fixture.dir)));
        guest.git(&["fsck", "--full"]);
    }
}

#[test]
fn concurrent_callers_share_one_mirror() {
    let fixture = Fixture::with(&[("a", "1")]);
    let commit = fixture.commit();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert_eq!(fixture.open(&fixture.url()).commit(), commit));
        }
    });
}

#[test]
fn a_folder_with_nothing_committed_is_told_what_to_do() {
    let fixture = Fixture::empty();
    let outside = fixture.try_open(&Source::Path(fixture.scratch.path().into()), None).unwrap_err();
    assert!(outside.to_string().contains("git init"), "{outside}");
    for source in [fixture.path(), fixture.url()] {
        assert!(matches!(fixture.try_open(&source, None), Err(Error::NothingCommitted(_))));
    }
    fixture.commit();
    fixture.write("new/a", "1");
    let subfolder = fixture.open(&Source::Path(fixture.dir.join("new")));
    assert!(matches!(subfolder.recipe(None), Err(Error::NothingCommitted(_))));
    assert!(matches!(subfolder.write_checkout(&mut Vec::new()), Err(Error::NothingCommitted(_))));
}

#[test]
fn a_server_that_wants_a_password_fails_without_a_prompt_or_a_leak() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(
                b"HTTP/1.1 401 No\r\nWWW-Authenticate: Basic realm=\"git\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
            );
        }
    });
    let fixture = Fixture::empty();
    for credentials in ["", "secret@", "user:secret@"] {
        let source = Source::Url(format!("http://{credentials}{address}/a.git"));
        let error = fixture.try_open(&source, None).unwrap_err();
        assert!(matches!(error, Error::Fetch { .. }));
        assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
    }
}

#[test]
fn the_digest_follows_committed_inputs_only() {
    let fixture = Fixture::with(&[("scripts/a", "1"), ("other", "1")]);
    let digest = || fixture.open(&fixture.path()).inputs_digest(&["./scripts".into(), "-x".into()]).unwrap();
    let before = digest();
    fixture.write("other", "2");
    fixture.commit();
    fixture.write("scripts/a", "2");
    assert_eq!(digest(), before);
    fixture.commit();
    assert_ne!(digest(), before);
}

#[test]
fn the_environment_of_a_git_hook_misleads_nothing() {
    let other = Fixture::with(&[("other", "1")]);
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "changes::every_kind_of_change_arrives_whether_unstaged_staged_or_committed"])
        .env("GIT_DIR", other.dir.join(".git"))
        .env("GIT_WORK_TREE", &other.dir)
        .env("GIT_INDEX_FILE", other.dir.join(".git/index"))
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
