//! A working tree's uncommitted files, as a record that a later working tree can be compared with.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::changes::{Changes, Difference, Differences, State};
use super::checkout::listed_blob;
use crate::error::{IoContext, Result};
use crate::git::{self, Git};

/// With more, the record and the reading would cost more than they save.
const MAX_FILES: usize = 2000;

/// Stands for a file that is not there.
const ABSENT: &str = "";

/// What a checkout has beyond its commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edits {
    /// The commit.
    pub commit: String,
    /// By path, a digest of each file that differs from it.
    pub files: BTreeMap<String, String>,
    /// Stands for the state of its git.
    pub git_digest: String,
}

impl Changes {
    /// The paths that differ from the commit.
    pub fn uncommitted(&self) -> Vec<PathBuf> {
        self.uncommitted.iter().cloned().collect()
    }

    /// Reads the uncommitted files. `None` if there are too many, or a name is not text.
    pub fn edits(&self) -> Result<Option<Edits>> {
        if self.uncommitted.len() > MAX_FILES {
            return Ok(None);
        }
        let mut files = BTreeMap::new();
        for path in &self.uncommitted {
            let Some(name) = path.to_str() else { return Ok(None) };
            let file = self.repository.dir.join(path);
            let is_written = self.written.binary_search(path).is_ok();
            let digest = if is_written { digest_of(&file).cannot("read", &file)? } else { ABSENT.to_owned() };
            files.insert(name.to_owned(), digest);
        }
        Ok(Some(Edits { commit: self.repository.commit.clone(), files, git_digest: self.git_digest.clone() }))
    }

    /// What is left of these changes, whose edits are `now`, for a checkout at the same commit that has `earlier` ones.
    pub fn beyond(&self, earlier: &Edits, now: &Edits) -> Result<Self> {
        let repository = &self.repository;
        let mut differences = Differences::new();
        let mut add =
            |path: &Path, now| differences.insert(path.to_owned(), Difference { in_image: true, now });
        for (path, digest) in
            now.files.iter().filter(|(path, digest)| earlier.files.get(*path) != Some(digest))
        {
            add(Path::new(path), if digest == ABSENT { State::Absent } else { State::Edited });
        }
        let undone: Vec<_> = earlier.files.keys().filter(|path| !now.files.contains_key(*path)).collect();
        if !undone.is_empty() {
            undone.iter().for_each(|path| _ = add(Path::new(path), State::Absent));
            let listing = Git::new(&repository.dir, "ls-tree")
                .args(["-r", "-z", &repository.commit, "--"])
                .args(undone)
                .run()?;
            git::fields(&listing)
                .filter_map(listed_blob)
                .for_each(|(path, blob)| _ = add(path, State::Committed(blob)));
        }
        let mut changes = repository.changes_of(differences);
        if earlier.git_digest != now.git_digest {
            changes.git = self.git.clone().or(repository.git_state()?.map(std::sync::Arc::unwrap_or_clone));
        }
        Ok(changes)
    }
}

fn digest_of(path: &Path) -> io::Result<String> {
    let metadata = path.symlink_metadata()?;
    let mut hasher = blake3::Hasher::new();
    hasher.update(&metadata.mode().to_le_bytes());
    if metadata.is_symlink() {
        hasher.update(fs::read_link(path)?.as_os_str().as_bytes());
    } else {
        hasher.update_reader(File::open(path)?)?;
    }
    Ok(hasher.finalize().to_string())
}
