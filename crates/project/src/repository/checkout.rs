//! The files that an image starts with.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use walkdir::WalkDir;

use super::Repository;
use super::archive::{Archive, Blob, git_mode};
use crate::Source;
use crate::error::{Error, IoContext, Result};
use crate::git::{self, Git, Objects};

/// Names the commit between its fetch and its checkout.
const TEMPORARY_REFERENCE: &str = "refs/rewarm/checkout";

impl Repository {
    /// Writes a tar stream of a clean clone at the commit, with its history, tags and branch name.
    ///
    /// The clone holds no credential, hook or path of this host. A subfolder gets its files alone, with no `.git`.
    pub fn write_checkout(&self, out: &mut dyn Write) -> Result<()> {
        let mut archive = Archive::new(out);
        if self.is_subfolder() {
            self.add_committed_files(&mut archive)?;
        } else {
            let scratch = tempfile::tempdir().cannot("create a folder in", &std::env::temp_dir())?;
            let clone = scratch.path();
            self.clone_into(clone)?;
            for entry in WalkDir::new(clone).min_depth(1).sort_by_file_name() {
                let entry = entry.map_err(io::Error::from).cannot("read", clone)?;
                let name = entry.path().strip_prefix(clone).expect("the walk stays under its root");
                archive.add_path(name, entry.path(), git_mode)?;
            }
        }
        archive.finish()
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
        for (name, blob) in git::fields(&listing).filter_map(listed_blob) {
            archive.add_blob(name, &blob, &mut objects)?;
        }
        Ok(())
    }
}

/// Reads `MODE KIND ID`, a tab and a name.
fn listed_blob(entry: &[u8]) -> Option<(&Path, Blob)> {
    let mut parts = entry.splitn(2, |byte| *byte == b'\t');
    let mut words = str::from_utf8(parts.next()?).ok()?.split(' ');
    let blob = Blob::new(words.next()?, words.nth(1)?)?;
    Some((Path::new(OsStr::from_bytes(parts.next()?)), blob))
}
