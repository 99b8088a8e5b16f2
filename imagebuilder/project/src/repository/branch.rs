//! Carrying a branch between a repository and a guest, which never reaches the repository itself.

use std::fs::{self, File};
use std::path::Path;

use rewarm_types::Source;

use super::mirror::Contact;
use super::{Repository, resolve};
use crate::error::{Error, IoContext, Result};
use crate::git::{self, Git};

/// How much of a server's explanation is kept.
const MAX_REASON_CHARS: usize = 8000;

/// What a server says when it turns a push down for its own state or for the credential, and not for the commits.
const NOT_THE_COMMITS_FAULT: [&str; 8] = [
    "(branch is currently checked out)",
    "(failed to update ref)",
    "(cannot lock ref",
    "(unpacker error)",
    "(internal server error)",
    "(failure)",
    "(permission denied)",
    "permission denied for writing",
];

/// How a push ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Push {
    /// The branch is at the commit.
    Done,
    /// The branch has commits that this one lacks, and is as it was.
    Behind,
    /// The server's rules or hooks refuse the commits, for this reason. The branch is as it was.
    Rejected(String),
}

impl Repository {
    /// The commit that `branch` is at. For a URL, that is as of the latest fetch.
    pub fn head_of(&self, branch: &str) -> Result<Option<String>> {
        Ok(resolve(&self.dir, &format!("refs/heads/{branch}"))?.map(|(commit, _)| commit))
    }

    /// Whether `branch` leads to `commit`.
    pub fn branch_has(&self, branch: &str, commit: &str) -> Result<bool> {
        let question = Git::new(&self.dir, "merge-base").args([
            "--is-ancestor",
            commit,
            &format!("refs/heads/{branch}"),
        ]);
        Ok(question.attempt()?.status.success())
    }

    /// Whether the commit descends from `ancestor`, which may be any text.
    pub fn leads_to(&self, ancestor: &str) -> bool {
        let question = Git::new(&self.dir, "merge-base").args(["--is-ancestor", ancestor, &self.commit]);
        git::is_object_id(ancestor) && question.attempt().is_ok_and(|answer| answer.status.success())
    }

    /// A git pack of what `commit` has and `known` lacks.
    pub fn pack(&self, commit: &str, known: &str) -> Result<Vec<u8>> {
        let mut pack = Vec::new();
        let git = Git::new(&self.dir, "pack-objects").args(["--quiet", "--revs", "--stdout"]);
        git.stream(&format!("{commit}\n^{known}\n"), &mut pack)?;
        Ok(pack)
    }

    /// Moves `branch` of `source` forward to `commit`, and no other reference. The commit and the `pack` that brings
    /// it may be hostile. They are checked in a folder under `scratch_dir`, and only what the commit needs goes on.
    pub fn push(
        &self,
        (source, token): (&Source, Option<&str>),
        (commit, pack): (&str, &[u8]),
        branch: &str,
        scratch_dir: &Path,
    ) -> Result<Push> {
        if !git::is_object_id(commit) {
            return Err(Error::UnknownReference {
                repository: self.source.clone(),
                reference: commit.to_owned(),
            });
        }
        let scratch = fs::create_dir_all(scratch_dir).and_then(|()| tempfile::tempdir_in(scratch_dir));
        let scratch = scratch.cannot("create a folder in", scratch_dir)?;
        let objects = scratch.path();
        let received = scratch.path().join("received");
        let own = Git::new(&self.dir, "rev-parse")
            .args(["--path-format=absolute", "--git-path", "objects"])
            .run()?;
        let prepare = || {
            ["info", "pack"].into_iter().try_for_each(|name| fs::create_dir(objects.join(name)))?;
            fs::write(objects.join("info/alternates"), &own)?;
            fs::write(&received, pack).and_then(|()| File::open(&received))
        };
        let received = prepare().cannot("write in", objects)?;
        let index = Git::new(&self.dir, "index-pack").args(["--stdin", "--strict"]);
        index.env("GIT_OBJECT_DIRECTORY", objects).input(received).run()?;

        let (git, contact) = match source {
            Source::Url(url) => {
                let contact = Contact { url, token, is_confined: false };
                (contact.git(&self.dir, "push"), Some(contact))
            }
            // The user's hooks are for the user's own pushes.
            Source::Path(_) => (
                Git::new(&self.dir, "push")
                    .arg("--receive-pack=git -c core.hooksPath=/dev/null receive-pack"),
                None,
            ),
        };
        let output = (git.env("GIT_OBJECT_DIRECTORY", objects))
            .args(["--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no", "--"])
            .arg(contact.map_or(".", |contact| contact.url))
            .arg(format!("{commit}:refs/heads/{branch}"))
            .attempt()?;
        if output.status.success() {
            return Ok(Push::Done);
        }
        let said = String::from_utf8_lossy(&output.stdout);
        let complaint = String::from_utf8_lossy(&output.stderr);
        // The line of a reference that was not moved is `!`, its names and a verdict, with tabs between them.
        let verdict =
            said.lines().find_map(|line| line.strip_prefix("!\t")?.split_once('\t')).map(|(_, rest)| rest);
        if verdict.is_some_and(|verdict| verdict.starts_with("[rejected]")) {
            return Ok(Push::Behind);
        } else if let Some(reason) = verdict.and_then(|verdict| rejection(verdict, &complaint)) {
            return Ok(Push::Rejected(reason));
        }
        let message = verdict.into_iter().chain(complaint.lines().take(8)).collect::<Vec<_>>().join("; ");
        Err(Error::Push {
            repository: self.source.clone(),
            message: super::mirror::without_credentials(&message),
        })
    }
}

/// The server's reason for refusing the commits, from git's `verdict` and the server's own lines in git's `complaint`.
fn rejection(verdict: &str, complaint: &str) -> Option<String> {
    let summary = verdict.strip_prefix("[remote rejected]")?.trim();
    let explanation = complaint.lines().filter_map(|line| line.strip_prefix("remote:")).map(str::trim);
    let lines: Vec<_> = [summary].into_iter().chain(explanation).filter(|line| !line.is_empty()).collect();
    let reason = lines.join("\n").replace(|each: char| each.is_control() && each != '\n', "");
    let lowercase = reason.to_lowercase();
    let is_about_commits = !NOT_THE_COMMITS_FAULT.iter().any(|sign| lowercase.contains(sign));
    is_about_commits.then(|| format!("{:.MAX_REASON_CHARS$}", super::mirror::without_credentials(&reason)))
}
