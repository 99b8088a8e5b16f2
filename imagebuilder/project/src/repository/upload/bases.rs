//! Finding a commit that a client and a server both have.

use std::path::{Path, PathBuf};

use rewarm_types::session::BRANCH_PREFIX;
use rewarm_types::tree::GitRemote;
use rewarm_types::{Source, public_url};

use crate::error::{IoContext, Result};
use crate::git::{self, Git};
use crate::repository::Repository;

impl Repository {
    /// [`Self::open`] for the whole repository that `folder` is in. Also returns the folder's path within that.
    pub fn open_around(
        folder: &Path,
        reference: Option<&str>,
        mirrors_dir: &Path,
    ) -> Result<(Self, PathBuf)> {
        let folder = folder.canonicalize().cannot("find", folder)?;
        let mut repository = Self::open(&Source::Path(folder.clone()), reference, mirrors_dir)?;
        let prefix = std::mem::take(&mut repository.prefix);
        repository.dir = folder.ancestors().nth(prefix.iter().count()).unwrap_or(&folder).to_owned();
        repository.source = Source::Path(repository.dir.clone());
        Ok((repository, prefix))
    }

    /// Its remotes, with `origin` first.
    pub fn remotes(&self) -> Result<Vec<GitRemote>> {
        let listing = Git::new(&self.dir, "remote").arg("-v").run()?;
        let listing = String::from_utf8_lossy(&listing);
        // A line is a name, a tab, an address and `(fetch)` or `(push)`. A partial clone's has its filter after that.
        let mut remotes: Vec<_> =
            listing.lines().filter_map(|line| line.rsplit_once(" (fetch)")?.0.split_once('\t')).collect();
        remotes.sort_by_key(|(name, _)| *name != "origin");
        let describe = |(name, url): (&str, &str)| {
            let is_relative_path = !url.starts_with('/') && !url.contains(':');
            let path = is_relative_path.then(|| self.dir.join(url).canonicalize().ok()).flatten();
            let url = path.map_or_else(|| public_url(url), |path| path.display().to_string());
            Ok(GitRemote { url, commit: self.last_pushed(name)? })
        };
        remotes.into_iter().map(describe).collect()
    }

    /// The latest ancestor that a branch of `remote` is known to have. With none, it is the commit itself.
    fn last_pushed(&self, remote: &str) -> Result<String> {
        let listing = Git::new(&self.dir, "rev-list")
            .args(["--boundary", "--date-order", &self.commit, "--not"])
            .args([format!("--exclude={remote}/{BRANCH_PREFIX}*"), format!("--remotes={remote}/*")])
            .run()?;
        let listing = String::from_utf8_lossy(&listing);
        Ok(listing.lines().find_map(|line| line.strip_prefix('-')).unwrap_or(&self.commit).to_owned())
    }

    /// The commit and its ancestors, newest first, up to `count` in all.
    pub fn ancestors(&self, count: usize) -> Result<Vec<String>> {
        let listing = Git::new(&self.dir, "rev-list")
            .args(["--date-order", &format!("-n{count}"), &self.commit])
            .run()?;
        Ok(String::from_utf8_lossy(&listing).lines().map(str::to_owned).collect())
    }

    /// The first of `commits`, which may be any text, that a tag, a branch or `image_commit` leads to. The branches of
    /// sessions do not count, since each is its owner's.
    pub fn first_published(&self, commits: &[String], image_commit: &str) -> Result<Option<String>> {
        let asked: String =
            commits.iter().filter(|id| git::is_object_id(id)).map(|id| format!("{id}\n")).collect();
        let answers = Git::new(&self.dir, "cat-file")
            .arg("--batch-check=%(objecttype) %(objectname)")
            .input(git::input_of(asked.as_bytes())?)
            .run()?;
        let answers = String::from_utf8_lossy(&answers);
        let present: Vec<_> = answers.lines().filter_map(|line| line.strip_prefix("commit ")).collect();
        if present.first().is_none_or(|first| *first == image_commit) {
            return Ok(present.first().map(|id| (*id).to_owned()));
        }
        let private = Git::new(&self.dir, "rev-list")
            .arg("--ignore-missing")
            .args(&present)
            .args(["--not", image_commit, &format!("--exclude={BRANCH_PREFIX}*"), "--branches", "--tags"])
            .run()?;
        let private = String::from_utf8_lossy(&private);
        Ok(present.into_iter().find(|id| !private.contains(id)).map(str::to_owned))
    }
}
