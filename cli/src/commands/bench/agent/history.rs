//! The user's repository, which is only ever read, and the commits in it that may make a task.

use std::path::Path;

use anyhow::{Result, bail};
use rewarm_api::{Code, Failure, Source};

use super::git::{Git, records};
use super::paths;

/// How far back to look.
pub(super) const MAX_COMMITS: usize = 1000;
/// A commit that changes more is more than its message can ask for.
const MAX_SOURCE_FILES: usize = 20;
const SUBMODULE_MODE: &str = "160000";

pub(super) struct History {
    pub(super) git: Git,
}

/// A commit that changed both source and tests.
pub(super) struct Candidate {
    pub(super) commit: String,
    pub(super) parent: String,
    pub(super) message: String,
    /// The test files that it added or changed.
    pub(super) test_files: Vec<String>,
}

impl Candidate {
    pub(super) fn subject(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }
}

impl History {
    /// A URL is cloned into the folder `scratch`.
    pub(super) fn open(source: &Source, scratch: &Path) -> Result<Self> {
        let git = match source {
            Source::Path(path) => Git::new(path),
            Source::Url(url) => {
                Git::new(scratch).text(&[
                    "clone",
                    "--quiet",
                    "--bare",
                    "--template=",
                    "--",
                    url,
                    "history",
                ])?;
                Git::new(&scratch.join("history"))
            }
        };
        if !git.text(&["rev-parse", "--show-prefix"])?.is_empty() {
            let message = format!("{source} is a folder within a repository; give the repository's root");
            bail!(Failure::new(Code::BadRepository, message));
        }
        Ok(Self { git })
    }

    /// Up to `limit` candidates among the ancestors of `reference`, the newest first.
    pub(super) fn candidates(&self, reference: &str, limit: usize) -> Result<Vec<Candidate>> {
        let unknown =
            |_| Failure::new(Code::BadRepository, format!("the repository has no commit `{reference}`"));
        let commit = format!("{reference}^{{commit}}");
        let tip = self.git.text(&["rev-parse", "--verify", "--end-of-options", &commit]).map_err(unknown)?;
        let count = format!("--max-count={MAX_COMMITS}");
        let listing = self.git.text(&["rev-list", "--no-merges", "--parents", &count, &tip, "--"])?;
        let commits = listing.lines().filter_map(|line| line.split_once(' '));
        commits
            .filter_map(|(commit, parent)| self.candidate(commit, parent).transpose())
            .take(limit)
            .collect()
    }

    fn candidate(&self, commit: &str, parent: &str) -> Result<Option<Candidate>> {
        let listing = self.git.run(&["diff-tree", "-r", "-z", "--no-renames", parent, commit], b"")?;
        let listing: Vec<_> = records(&listing).map(String::from_utf8_lossy).collect();
        let mut source_files = 0;
        let mut test_files = Vec::new();
        // Each change is `:MODE MODE ID ID STATUS`, and then a path.
        for [change, path] in listing.as_chunks().0 {
            if change.trim_start_matches(':').split(' ').any(|word| word == SUBMODULE_MODE) {
                return Ok(None);
            } else if paths::is_source(path) {
                source_files += 1;
            } else if paths::is_test(path) && !change.ends_with('D') {
                test_files.push(path.to_string());
            }
        }
        if test_files.is_empty() || !(1..=MAX_SOURCE_FILES).contains(&source_files) {
            return Ok(None);
        }
        let show = ["log", "-1", "--no-show-signature", "--encoding=UTF-8", "--format=%B", commit, "--"];
        let message = self.git.text(&show)?;
        Ok(Some(Candidate { commit: commit.to_owned(), parent: parent.to_owned(), message, test_files }))
    }
}
