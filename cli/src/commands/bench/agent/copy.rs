//! The repository that a task's image is built from and that its sessions push to, in place of the user's.
//!
//! A new copy has the history up to the task's parent commit, and no other object, branch or remote. To run the hidden
//! tests, the task's own commit is fetched into it. So it is made anew before each build and each session.

use std::path::Path;

use anyhow::{Context as _, Result};

use super::git::{Git, records};
use super::history::{Candidate, History};
use super::paths;

/// The copy's only branch.
pub(super) const BRANCH: &str = "main";

const FETCH: [&str; 6] =
    ["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow"];

pub(super) struct WorkingCopy<'a> {
    history: &'a History,
    candidate: &'a Candidate,
    /// What each new copy is cloned from. It never gets anything later than the parent.
    past: Git,
    git: Git,
}

impl<'a> WorkingCopy<'a> {
    /// Makes the copy in the empty `folder`, under the repository's `name`.
    pub(super) fn new(
        history: &'a History,
        candidate: &'a Candidate,
        folder: &Path,
        name: &str,
    ) -> Result<Self> {
        let format = format!("--object-format={}", history.git.text(&["rev-parse", "--show-object-format"])?);
        Git::new(folder).text(&["init", "--quiet", "--bare", "--template=", &format, ".past"])?;
        let past = Git::new(&folder.join(".past"));
        let branch = format!("refs/heads/{BRANCH}");
        past.text(&["symbolic-ref", "HEAD", &branch])?;
        let wanted = format!("{}:{branch}", candidate.parent);
        past.text(&[&FETCH[..], &["--", history.git.address()?, &wanted]].concat())?;
        past.run(&["update-ref", "--stdin"], earlier_tags(history, &candidate.parent)?.as_bytes())?;

        let copy = Self { history, candidate, past, git: Git::new(&folder.join(name)) };
        copy.reset().map(|()| copy)
    }

    pub(super) fn path(&self) -> &Path {
        &self.git.folder
    }

    /// Drops the task's commit, and all that earlier sessions have pushed.
    pub(super) fn reset(&self) -> Result<()> {
        if self.path().exists() {
            std::fs::remove_dir_all(self.path()).with_context(|| self.path().display().to_string())?;
        }
        self.past.text(&["clone", "--quiet", "--bare", "--template=", "--", ".", self.git.address()?])?;
        let remote = self.git.text(&["remote"])?;
        self.git.text(&["remote", "remove", &remote]).map(drop)
    }

    /// Makes a commit with the files of `work`, but with exactly the test files of the task's commit. Whatever `work`
    /// has done to tests, such as adding one that always passes, is undone.
    pub(super) fn with_hidden_tests(&self, work: &str) -> Result<String> {
        let solution = &self.candidate.commit;
        self.git.text(&[&FETCH[..], &["--", self.history.git.address()?, solution]].concat())?;
        let work_files = self.git.run(&["ls-tree", "-r", "-z", work], b"")?;
        let solution_files = self.git.run(&["ls-tree", "-r", "-z", solution], b"")?;
        // Each entry is `MODE KIND ID`, a tab and a path.
        let is_test = |entry: &&[u8]| {
            String::from_utf8_lossy(entry).split_once('\t').is_some_and(|(_, path)| paths::is_test(path))
        };
        let entries = records(&work_files).filter(|entry| !is_test(entry));
        let entries = entries.chain(records(&solution_files).filter(is_test));
        let entries: Vec<u8> = entries.flat_map(|entry| [entry, b"\0"].concat()).collect();
        self.git.text(&["read-tree", "--empty"])?;
        self.git.run(&["update-index", "-z", "--index-info"], &entries)?;
        let tree = self.git.text(&["write-tree"])?;
        self.git.text(&["commit-tree", "--no-gpg-sign", "-p", work, "-m", "Add the hidden tests", &tree])
    }

    /// What `work` has changed since the parent, as a patch.
    pub(super) fn diff(&self, work: &str) -> Result<String> {
        self.git.text(&["diff-tree", "--patch", &self.candidate.parent, work])
    }
}

/// Input for `git update-ref` that makes the tags of `commit` and its ancestors, from which some projects take their
/// version. A tag's own message may have been written later, so it stays out.
fn earlier_tags(history: &History, commit: &str) -> Result<String> {
    let format = "--format=%(refname) %(if)%(*objectname)%(then)%(*objectname) %(*objecttype)\
                  %(else)%(objectname) %(objecttype)%(end)";
    let listing = history.git.text(&["for-each-ref", format, "--merged", commit, "refs/tags"])?;
    Ok(listing
        .lines()
        .filter_map(|line| line.strip_suffix(" commit"))
        .map(|tag| format!("create {tag}\n"))
        .collect())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rewarm_api::Source;

    use super::*;

    const COMMITS: &str = "
        git init -qb trunk app; cd app; mkdir tests
        save() { git add -A; git commit -qm \"$1\"; }
        echo wrong >calc.py; echo old >tests/test_calc.py; echo gone >tests/test_gone.py; save First
        git tag -am 'Soon: FUTURE' v1
        echo words >README.md; echo older >tests/test_calc.py; save 'Only tests and words'
        echo FUTURE >calc.py; echo 'FUTURE test' >tests/test_calc.py; rm tests/test_gone.py; save 'Mend add'
        git tag v2; git branch side
        echo FUTURE again >calc.py; save 'Only source'
        git gc -q";

    fn sh(folder: &Path, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin");
        for role in ["AUTHOR", "COMMITTER"] {
            shell
                .env(format!("GIT_{role}_NAME"), "test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    fn assert_has_only_the_past(copy: &WorkingCopy<'_>) {
        let objects = sh(copy.path(), "git cat-file --batch-all-objects --batch");
        assert!(
            objects.contains("Only tests") && !objects.contains("FUTURE") && !objects.contains("Mend add")
        );
        let names = sh(copy.path(), "git for-each-ref --format='%(refname)'; git remote");
        assert_eq!(names, "refs/heads/main\nrefs/tags/v1");
    }

    #[test]
    fn a_copy_has_no_later_object_and_the_users_repository_is_not_changed() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        sh(home, COMMITS);
        let state = || sh(home, "find app -type f | sort | xargs cksum");
        let before = state();
        let url = format!("file://{}/app", home.display());
        for source in [Source::Path(home.join("app")), Source::Url(url)] {
            let scratch = tempfile::tempdir().unwrap();
            let history = History::open(&source, scratch.path()).unwrap();
            let candidates = history.candidates("HEAD", 10).unwrap();
            let [candidate] = &candidates[..] else { panic!("{} candidates", candidates.len()) };
            assert_eq!(candidate.subject(), "Mend add");
            assert_eq!(candidate.test_files, ["tests/test_calc.py"]);

            let copy = WorkingCopy::new(&history, candidate, scratch.path(), "app").unwrap();
            assert_has_only_the_past(&copy);
            copy.with_hidden_tests(&candidate.parent).unwrap();
            sh(copy.path(), "git branch rewarm/earlier main");
            copy.reset().unwrap();
            assert_has_only_the_past(&copy);
        }
        assert_eq!(state(), before);
    }

    #[test]
    fn the_hidden_tests_replace_every_test_of_the_work_in_a_shallow_clone_too() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path();
        sh(home, COMMITS);
        sh(home, "git clone -q --depth 3 \"file://$PWD/app\" shallow");
        let history = History::open(&Source::Path(home.join("shallow")), home).unwrap();
        let candidates = history.candidates("HEAD", 10).unwrap();
        let copy = WorkingCopy::new(&history, &candidates[0], home, "copy").unwrap();
        let work = sh(
            home,
            "git clone -q copy work; cd work; echo mine >calc.py; echo skip >conftest.py; rm -r tests; ln -s /tmp tests
             git add -A; git commit -qm Mine; git push -q origin HEAD:refs/heads/mine; git rev-parse HEAD",
        );
        let judged = copy.with_hidden_tests(&work).unwrap();
        let files = sh(copy.path(), &format!("git grep '' {judged} | cut -d: -f2-"));
        assert_eq!(files, "README.md:words\ncalc.py:mine\ntests/test_calc.py:FUTURE test");
        assert!(copy.diff(&work).unwrap().contains("-wrong\n+mine"));
    }
}
