//! The files that an image starts with.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rewarm_types::Source;
use walkdir::WalkDir;

use super::Repository;
use super::archive::{Archive, Blob, git_mode};
use super::large_files::{LargeFiles, MAX_POINTER_BYTES};
use super::submodules::Submodule;
use crate::error::{Error, IoContext, Result};
use crate::git::{self, Git, Objects};

/// Names the commit between its fetch and its checkout.
const TEMPORARY_REFERENCE: &str = "refs/rewarm/checkout";

impl Repository {
    /// Writes a tar stream of a clean clone at the commit, with its history, tags, branch name, submodules and
    /// large files.
    ///
    /// The clone holds no credential, hook or path of this host. A subfolder gets its files alone, with no `.git`.
    pub fn write_checkout(&self, out: &mut dyn Write) -> Result<()> {
        let mut archive = Archive::new(out);
        self.add_checkout(Path::new(""), &mut archive)?;
        archive.finish()
    }

    /// Each submodule is a clone of its own, with its `.git` inside it.
    pub(super) fn add_checkout(&self, folder: &Path, archive: &mut Archive) -> Result<()> {
        if self.is_subfolder() {
            self.add_committed_files(archive)?;
        } else {
            let scratch = tempfile::tempdir().cannot("create a folder in", &std::env::temp_dir())?;
            let clone = scratch.path();
            self.clone_into(clone)?;
            self.fill_large_files(clone)?;
            for entry in WalkDir::new(clone).min_depth(1).sort_by_file_name() {
                let entry = entry.map_err(io::Error::from).cannot("read", clone)?;
                let name = entry.path().strip_prefix(clone).expect("the walk stays under its root");
                archive.add_path(&folder.join(name), entry.path(), git_mode)?;
            }
        }
        for Submodule { path, repository } in self.submodules(|_| true)? {
            repository.add_checkout(&folder.join(path), archive)?;
        }
        Ok(())
    }

    /// git is told not to look at these files, or without git-lfs it would take each for an edit.
    fn fill_large_files(&self, clone: &Path) -> Result<()> {
        let listing = Git::new(clone, "ls-files").unconfigured().env("GIT_LITERAL_PATHSPECS", "0");
        let listing = listing.args(["-z", ":(attr:filter=lfs)"]).run()?;
        let mut large = LargeFiles::new(self);
        for name in git::fields(&listing).map(|name| Path::new(OsStr::from_bytes(name))) {
            let path = clone.join(name);
            if path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_POINTER_BYTES)
                && let Some(content) = large.content(name, &fs::read(&path).cannot("read", &path)?)?
            {
                let copy = || io::copy(&mut fs::File::open(&content)?, &mut fs::File::create(&path)?);
                copy().cannot("copy", &content)?;
            }
        }
        if !listing.is_empty() {
            let mark =
                Git::new(clone, "update-index").unconfigured().args(["-z", "--assume-unchanged", "--stdin"]);
            mark.stream(&String::from_utf8_lossy(&listing), &mut io::sink())?;
        }
        Ok(())
    }

    fn clone_into(&self, clone: &Path) -> Result<()> {
        // A reflog would record the source's path, and the user's name.
        let settings = ["core.logAllRefUpdates=false", "protocol.file.allow=always", "protocol.version=2"];
        let git = |subcommand| Git::with_settings(clone, &settings, subcommand);
        git("init").unconfigured().args(["--template=", git::object_format_option(&self.commit)]).run()?;
        // This one keeps the user's configuration, which may be what marks the source as safe to read.
        git("fetch")
            .args([
                "--quiet",
                "--tags",
                "--update-shallow",
                "--no-write-fetch-head",
                "--no-auto-gc",
                "--keep",
                "--",
            ])
            .arg(&self.dir)
            .arg(format!("{}:{TEMPORARY_REFERENCE}", self.commit))
            .run()?;
        if let Some(branch) = &self.branch {
            git("symbolic-ref").unconfigured().args(["HEAD", &format!("refs/heads/{branch}")]).run()?;
        }
        let detach = self.branch.is_none().then_some("--no-deref");
        git("update-ref").unconfigured().args(detach).args(["HEAD", &self.commit]).run()?;
        git("update-ref").unconfigured().args(["-d", TEMPORARY_REFERENCE]).run()?;
        git("read-tree").unconfigured().args(["--reset", "-u", "HEAD"]).run()?;
        if let Source::Url(url) = &self.source
            && !url.starts_with("file:")
        {
            git("remote").unconfigured().args(["add", "--", "origin", url]).run()?;
        }
        Ok(())
    }

    fn add_committed_files(&self, archive: &mut Archive) -> Result<()> {
        let listing = Git::new(&self.dir, "ls-tree").args(["-r", "-z", &self.commit]).run()?;
        if listing.is_empty() {
            return Err(Error::NothingCommitted(self.source.clone()));
        }
        let mut objects = Objects::new(&self.dir)?;
        let mut large = LargeFiles::new(self);
        for (name, blob) in git::fields(&listing).filter_map(listed_blob) {
            archive.add_blob(name, &blob, &mut objects, &mut large)?;
        }
        Ok(())
    }
}

fn listed_blob(entry: &[u8]) -> Option<(&Path, Blob)> {
    let (path, mode, id) = listed_entry(entry)?;
    Some((path, Blob::new(mode, id)?))
}

/// Reads `MODE KIND ID`, a tab and a name, and returns the name, the mode and the id.
pub(super) fn listed_entry(entry: &[u8]) -> Option<(&Path, &str, &str)> {
    let mut parts = entry.splitn(2, |byte| *byte == b'\t');
    let mut words = str::from_utf8(parts.next()?).ok()?.split(' ');
    let mode = words.next()?;
    let id = words.nth(1)?;
    Some((Path::new(OsStr::from_bytes(parts.next()?)), mode, id))
}
