//! The files that an image starts with.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use walkdir::WalkDir;

use super::Repository;
use super::archive::{Archive, Blob, git_mode};
use super::large_files::{LargeFiles, MAX_POINTER_BYTES};
use super::submodules::Submodule;
use crate::error::{Error, IoContext, Result};
use crate::git::{self, Git, Objects};

impl Repository {
    /// Writes a tar stream of a clean clone at the commit, with its history, branches, tags, remotes, submodules and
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
        if let Some(state) = self.git_state()? {
            let scratch = tempfile::tempdir().cannot("create a folder in", &std::env::temp_dir())?;
            let clone = scratch.path();
            let git = |subcommand| Git::new(clone, subcommand).unconfigured();
            git("init").args(["--template=", git::object_format_option(&self.commit)]).run()?;
            state.fill(clone)?;
            git("read-tree").args(["--reset", "-u", "HEAD"]).run()?;
            self.fill_large_files(clone)?;
            for entry in WalkDir::new(clone).min_depth(1).sort_by_file_name() {
                let entry = entry.map_err(io::Error::from).cannot("read", clone)?;
                let name = entry.path().strip_prefix(clone).expect("the walk stays under its root");
                archive.add_path(&folder.join(name), entry.path(), git_mode)?;
            }
        } else {
            self.add_committed_files(archive)?;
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

    fn add_committed_files(&self, archive: &mut Archive) -> Result<()> {
        let listing = Git::new(&self.dir, "ls-tree").args(["-r", "-z", &self.commit]).run()?;
        if listing.is_empty() {
            return Err(Error::NothingCommitted(self.source.clone()));
        }
        self.add_listed_files(&listing, Path::new(""), archive)
    }

    /// Adds the files in the output of `git ls-tree`, by their names within `folder`.
    pub(super) fn add_listed_files(
        &self,
        listing: &[u8],
        folder: &Path,
        archive: &mut Archive,
    ) -> Result<()> {
        let mut objects = Objects::new(&self.dir)?;
        let mut large = LargeFiles::new(self);
        for (name, blob) in git::fields(listing).filter_map(listed_blob) {
            archive.add_blob(name.strip_prefix(folder).unwrap_or(name), &blob, &mut objects, &mut large)?;
        }
        Ok(())
    }
}

pub(super) fn listed_blob(entry: &[u8]) -> Option<(&Path, Blob)> {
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
