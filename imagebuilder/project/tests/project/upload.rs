use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rewarm_project::{Error, Repository, Upload};
use rewarm_types::Source;
use rewarm_types::tree::WorkingTree;
use tar::EntryType;

use crate::fixture::{Fixture, Guest, files, sh};

const QUESTIONS: &str =
    "git rev-parse HEAD --symbolic-full-name HEAD; git status --porcelain; git log --format=%s
    git ls-files --stage; git diff --cached; git diff; git fsck --no-dangling";

/// A repository with a mirror and an image, and a clone of it.
struct Team {
    origin: Fixture,
    guest: Guest,
    laptop: PathBuf,
}

impl Team {
    fn new() -> Self {
        let origin = Fixture::with(&[("a", "1"), ("b", "1"), ("folder/c", "1"), (".gitignore", "ignored\n")]);
        sh(
            &origin.dir,
            "git tag first; head -c 600000 /dev/urandom | base64 >large; echo 2 >b; git add .; git commit -qm second",
        );
        origin.git(&["clone", "-q", &origin.url().to_string(), "../laptop"]);
        let laptop = origin.scratch.path().canonicalize().unwrap().join("laptop");
        Self { guest: Guest::new(&origin.open(&origin.url())), origin, laptop }
    }

    fn open_laptop(&self) -> Repository {
        Repository::open_around(&self.laptop, None, &self.laptop).unwrap().0
    }

    /// As a client and a server would agree on it.
    fn base(&self) -> String {
        let laptop = self.open_laptop();
        let mirror = self.origin.open(&self.origin.url());
        let first = |commits: &[String]| mirror.first_published(commits, &self.guest.commit).unwrap();
        let pushed = laptop.remotes().unwrap().remove(0).commit;
        first(&[pushed]).or_else(|| first(&laptop.ancestors(100).unwrap())).unwrap()
    }

    fn upload(&self) -> Arc<Upload> {
        let (tree, mut file) = self.open_laptop().upload_since(&self.base()).unwrap();
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        assert_eq!(tree.bytes, bytes.len() as u64);
        Arc::new(Upload::new(tree, bytes).unwrap())
    }

    fn changes(&self, upload: &Arc<Upload>) -> rewarm_project::Result<rewarm_project::Changes> {
        let Guest { commit, git_digest, .. } = &self.guest;
        let mirrors = self.origin.scratch.path().join("mirrors");
        let mirror = Repository::at_hand(&self.origin.url(), None, Some(commit), &mirrors).unwrap();
        mirror.changes_for(upload, commit, git_digest).map(Option::unwrap)
    }
}

#[test]
fn the_guest_gets_the_tree_and_its_git_from_a_small_upload_whatever_was_done_to_it() {
    let push = "git push -q origin HEAD:refs/heads/topic";
    for change in [
        "true",
        "echo 2 >a; rm b; echo new >new; chmod +x folder/c; ln -s /etc/passwd link; echo secret >ignored",
        "echo 2 >a; git add a; echo 3 >a; git mv b 'c d'; echo new >later; git add -N later",
        "rm -r folder a; echo file >folder; mkdir a; echo x >a/x",
        r#"for name in 'two words' '-rf' 'line
break' 'ü*' "$(printf '\377')" $(printf %0200d 1); do echo x >"./$name"; done"#,
        "sed -i '5s/./!/; 9000s/./!/' large",
        "mv large renamed",
        "git mv large folder; echo more >>folder/large",
        "git checkout -qb topic; echo more >>large; git commit -qam own; echo 3 >a",
        "git checkout -q --detach first; echo 3 >a",
        "git reset -q --hard first; echo own >b; git commit -qam diverged",
        &format!(
            "git checkout -qb topic; head -c 99999 /dev/urandom | base64 >pushed; git add .; git commit -qm p; {push}; rm a"
        ),
        &format!(
            "git rm -qr folder; echo f >folder; git add .; git commit -qm f; {push}; rm folder; mkdir folder; echo >folder/d"
        ),
        &format!("echo 2 >a; git commit -qam gone; {push}; git -C '../my project' branch -qD topic"),
        "git remote remove origin; git remote add other '../my project'; echo 2 >a; git commit -qam own",
        "git checkout -qb left; echo l >a; git commit -qam l; git checkout -q trunk; echo r >a; git commit -qam r; ! git merge left",
    ] {
        let team = Team::new();
        sh(&team.laptop, change);
        let upload = team.upload();
        team.guest.take(team.changes(&upload).unwrap());
        let mut expected = files(&team.laptop);
        expected.remove(Path::new("ignored"));
        assert!(team.guest.files() == expected, "after {change}");
        assert_eq!(team.guest.sh(QUESTIONS), sh(&team.laptop, QUESTIONS), "after {change}");
        assert!(upload.bytes().len() < 3000, "{} bytes after {change}", upload.bytes().len());
    }
}

#[test]
fn an_edit_on_the_images_commit_leaves_the_guests_git_alone_and_a_folder_stands_for_its_repository() {
    let team = Team::new();
    sh(&team.laptop, "echo 2 >a");
    let changes = team.changes(&team.upload()).unwrap();
    assert!(changes.git.is_none());
    assert_eq!(changes.paths(), [Path::new("a")]);
    let (whole, folder) = Repository::open_around(&team.laptop.join("folder"), None, &team.laptop).unwrap();
    assert!(!whole.is_subfolder() && folder == Path::new("folder"));
}

#[test]
fn a_sessions_branch_is_no_base_so_its_commits_must_be_sent() {
    let team = Team::new();
    sh(
        &team.laptop,
        "echo private >a; git commit -qam private; git push -q origin HEAD:refs/heads/rewarm/ses_1",
    );
    assert_eq!(team.base(), team.guest.commit);
    let private = sh(&team.laptop, "git rev-parse HEAD");
    let claim = |base: &str| {
        let tree = WorkingTree { base: base.to_owned(), head: private.clone(), branch: None, bytes: 0 };
        team.changes(&Arc::new(Upload::new(tree, archive(&[])).unwrap()))
    };
    assert!(matches!(claim(&private), Err(Error::UnknownReference { .. })));

    // Nor does naming it as the head make the server send it.
    let update = claim(&team.guest.commit).unwrap().git.unwrap().update_from(b"").unwrap();
    let mut stream = Vec::new();
    update.write_tar(&team.guest.commit, &mut stream).unwrap();
    tar::Archive::new(&*stream).unpack(&team.guest.dir).unwrap();
    team.guest.sh(&format!("git index-pack --stdin <.git/rewarm-incoming/pack; ! git cat-file -e {private}"));
}

/// Each entry is a kind, a name, and its content or its link's target.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let is_link = kind.is_symlink() || kind.is_hard_link();
        if is_link {
            header.set_link_name(content).unwrap();
        }
        let content = if is_link { "" } else { content };
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    zstd::encode_all(&*builder.into_inner().unwrap(), 1).unwrap()
}

fn refusal_of(bytes: Vec<u8>) -> String {
    let tree = WorkingTree { base: "1".repeat(40), head: "1".repeat(40), branch: None, bytes: 0 };
    Upload::new(tree, bytes).unwrap_err().to_string()
}

#[test]
fn an_upload_that_leaves_the_tree_or_is_not_one_is_refused() {
    use EntryType::{Char, GNULongName, Link, Regular, Symlink};
    let long_name = "x".repeat(1 << 20);
    let cases: [(&[_], _); 13] = [
        (&[(Regular, "../out", "")], r#""../out" leaves the tree"#),
        (&[(Regular, "a/../../out", "")], "leaves the tree"),
        (&[(Regular, "/etc/passwd", "")], "leaves the tree"),
        (&[(Regular, ".git/hooks/pre-commit", "")], "leaves the tree"),
        (&[(Regular, "./.git/config", "")], "leaves the tree"),
        (&[(Regular, ".git/patches/../../../out", "")], "leaves the tree"),
        (&[(Regular, ".git/removed", "a\0../out\0")], "leaves the tree"),
        (&[(Regular, ".git/removed", ".git\0")], "leaves the tree"),
        (&[(Symlink, "link", "/etc"), (Regular, "link/passwd", "")], "through a link"),
        (&[(Symlink, "link", "/etc/passwd"), (Regular, "link", "")], "twice"),
        (&[(Link, "hard", "/etc/passwd")], "not a file"),
        (&[(Char, "device", "")], "not a file"),
        (&[(GNULongName, "././@LongLink", &*long_name), (Regular, "a", "")], "a header is too long"),
    ];
    for (entries, cause) in cases {
        let refusal = refusal_of(archive(entries));
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(refusal_of(b"not zstd".to_vec()).contains("is refused"));

    let mut huge = tar::Header::new_gnu();
    huge.set_path("huge").unwrap();
    huge.set_size(1 << 40);
    huge.set_cksum();
    assert!(refusal_of(zstd::encode_all(&huge.as_bytes()[..], 1).unwrap()).contains("1.0 GiB, the limit"));
}

#[test]
fn a_tree_past_the_limit_is_refused_with_its_largest_file() {
    for (make, limit) in [("truncate -s 2G dump", "1.0 GiB"), ("head -c 66M /dev/urandom >dump", "64.0 MiB")]
    {
        let team = Team::new();
        sh(&team.laptop, make);
        let refusal = team.open_laptop().upload_since(&team.base()).unwrap_err().to_string();
        assert!([limit, ".gitignore", "dump ("].iter().all(|part| refusal.contains(part)), "{refusal}");
    }
}

#[test]
fn a_remote_is_known_in_each_spelling_and_no_other_is_taken_for_it() {
    let is_same =
        |left: &str, right: &str| Source::Url(left.into()).is_same_repository(&Source::Url(right.into()));
    let app = "https://git.test/acme/app";
    for same in [
        "git@git.test:acme/app.git",
        "git.test:/acme/app",
        "ssh://git@GIT.test:2222/Acme/App.git/",
        "https://ann:token@git.test:443/acme/app.git",
        "git://git.test/acme/app",
    ] {
        assert!(is_same(app, same), "{same}");
    }
    for other in [
        "git@git.test:acme/app2",
        "git@other.test:acme/app",
        "https://git.test:8443/acme/app",
        "/acme/app",
        "",
    ] {
        assert!(!is_same(app, other), "{other}");
    }
    assert!(is_same("file:///srv/app", "/srv/app/.git") && !is_same("/srv/app", "/srv/app.git"));
}
