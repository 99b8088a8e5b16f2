//! What takes an image's checkout to the project as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Repository;
use super::archive::{Archive, Blob};
use super::git_state::{GitState, Staged};
use super::large_files::LargeFiles;
use super::submodules::{GITLINK_MODE, Submodule};
use crate::error::Result;
use crate::git::{self, Git, Objects};

/// What takes an image's checkout to the project as it is now. Paths are relative to the project.
#[derive(Clone, Debug)]
pub struct Changes {
    /// To delete before anything is written, in this order. Some may be gone already. A folder is listed, after its
    /// files, when a file takes its place.
    pub removed: Vec<PathBuf>,
    /// Files, symbolic links and submodules to create or replace.
    pub written: Vec<PathBuf>,
    /// What git is to know, unless the checkout's git knows that already or there is none.
    pub git: Option<GitState>,
    /// The commit that the checkout has.
    pub known_commit: String,
    /// The paths that differ from the commit, whether or not they are to be written.
    pub(super) uncommitted: BTreeSet<PathBuf>,
    /// Stands for what git is to know, in any case.
    pub(super) git_digest: String,
    /// Stands for what it knows now.
    image_git_digest: String,
    /// The written files whose content comes from git and not from the working tree.
    blobs: BTreeMap<PathBuf, Blob>,
    /// The written paths that are submodules.
    submodules: BTreeSet<PathBuf>,
    pub(super) repository: Repository,
}

/// A path that may differ from the image.
pub(super) struct Difference {
    pub(super) in_image: bool,
    pub(super) now: State,
}

pub(super) enum State {
    Absent,
    Committed(Blob),
    Submodule,
    Edited,
}

pub(super) type Differences = BTreeMap<PathBuf, Difference>;

impl Repository {
    /// [`Self::changes_since`] for the next image, which has no uncommitted file.
    pub fn commits_since(&self, image_commit: &str) -> Result<Option<Changes>> {
        self.git_state()?;
        Self { follows_working_tree: false, ..self.clone() }.changes_since(image_commit, "")
    }

    /// Writes these files and submodules as `commit` has them, and leaves `HEAD` alone.
    pub fn contents_at(&self, commit: &str, paths: &[PathBuf]) -> Result<Changes> {
        let repository = Self { commit: commit.to_owned(), follows_working_tree: false, ..self.clone() };
        let mut changes = Changes::none(repository);
        let listing = Git::new(&self.dir, "ls-tree").args(["-z", commit, "--"]).args(paths).run()?;
        for entry in git::fields(&listing) {
            let Some((path, mode, id)) = super::checkout::listed_entry(entry) else { continue };
            if mode == GITLINK_MODE {
                changes.removed.push(path.to_owned());
                changes.submodules.insert(path.to_owned());
            } else if let Some(blob) = Blob::new(mode, id) {
                changes.blobs.insert(path.to_owned(), blob);
            } else {
                continue;
            }
            changes.written.push(path.to_owned());
        }
        Ok(changes)
    }

    /// Compares the project with an image, by its commit and its [`GitState::digest`]. Returns `None` if this
    /// repository does not have that commit.
    pub fn changes_since(&self, image_commit: &str, image_git_digest: &str) -> Result<Option<Changes>> {
        let mut differences = Differences::new();
        if image_commit != self.commit {
            if !self.has_commit(image_commit)? {
                return Ok(None);
            }
            self.add_committed(image_commit, &mut differences)?;
        }
        // A restore waits for both, and each is mostly the wait for a process.
        let (state, uncommitted) = std::thread::scope(|scope| {
            let state = scope.spawn(|| self.git_state());
            let uncommitted = self.follows_working_tree.then(|| self.add_uncommitted(&mut differences));
            (state.join().expect("reading references does not panic"), uncommitted.transpose())
        });
        let (uncommitted, staged) = uncommitted?.unwrap_or_default();
        let staged = self.upload.as_ref().map_or(staged, |upload| upload.staged.clone());
        let state = state?.map(|state| state.with_staged(staged));
        let git_digest = state.as_ref().map(GitState::digest).unwrap_or_default();
        let git = state.filter(|_| git_digest != image_git_digest);
        Ok(Some(Changes {
            git,
            git_digest,
            image_git_digest: image_git_digest.to_owned(),
            uncommitted,
            known_commit: image_commit.to_owned(),
            ..self.changes_of(differences)
        }))
    }

    /// The files to remove and to write.
    pub(super) fn changes_of(&self, differences: Differences) -> Changes {
        let mut changes = Changes::none(self.clone());
        let mut removed = BTreeSet::new();
        for (path, Difference { in_image, now }) in differences {
            let is_on_disk = || {
                self.follows_working_tree
                    && self
                        .dir
                        .join(&path)
                        .symlink_metadata()
                        .is_ok_and(|file| file.is_file() || file.is_symlink())
            };
            match now {
                State::Committed(_) | State::Edited if is_on_disk() => changes.written.push(path),
                // A sparse checkout lacks committed files, too.
                State::Committed(blob) => {
                    changes.written.push(path.clone());
                    changes.blobs.insert(path, blob);
                }
                // It is replaced whole.
                State::Submodule => {
                    changes.written.push(path.clone());
                    changes.submodules.insert(path.clone());
                    removed.insert(path);
                }
                State::Absent | State::Edited => removed.extend(in_image.then_some(path)),
            }
        }
        let folders = removed.iter().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned);
        let replaced: Vec<_> =
            folders.filter(|folder| changes.written.binary_search(folder).is_ok()).collect();
        removed.extend(replaced);
        changes.removed = removed.into_iter().rev().collect();
        changes
    }

    fn has_commit(&self, id: &str) -> Result<bool> {
        let probe = Git::new(&self.dir, "cat-file").args(["-e", &format!("{id}^{{commit}}")]);
        Ok(git::is_object_id(id) && probe.attempt()?.status.success())
    }

    fn add_committed(&self, image_commit: &str, differences: &mut Differences) -> Result<()> {
        let output = Git::new(&self.dir, "diff-tree")
            .args(["-r", "-z", "--raw", "--no-renames", image_commit, &self.commit, "--"])
            .args(self.is_subfolder().then_some("."))
            .run()?;
        // Each record is `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, then a path.
        let mut fields = git::fields(&output);
        while let (Some(record), Some(path)) = (fields.next(), fields.next()) {
            let record = String::from_utf8_lossy(&record[1..]);
            if let [old_mode, new_mode, old_id, new_id, _] = record.split(' ').collect::<Vec<_>>()[..] {
                let in_image = Blob::new(old_mode, old_id).is_some() || old_mode == GITLINK_MODE;
                let otherwise = if new_mode == GITLINK_MODE { State::Submodule } else { State::Absent };
                let now = Blob::new(new_mode, new_id).map_or(otherwise, State::Committed);
                differences.insert(self.project_path(path), Difference { in_image, now });
            }
        }
        Ok(())
    }

    /// Returns the paths that it has added, and what is staged.
    fn add_uncommitted(&self, differences: &mut Differences) -> Result<(BTreeSet<PathBuf>, Staged)> {
        let output = Git::new(&self.dir, "status")
            .args([
                "--porcelain=v1",
                "-z",
                "--no-renames",
                "--untracked-files=all",
                "--ignore-submodules=all",
            ])
            .args(self.is_subfolder().then_some("."))
            .run()?;
        let mut uncommitted = BTreeSet::new();
        let mut staged = BTreeSet::new();
        let mut intended = Vec::new();
        // Each record is two letters, for the index and the working tree, a space and a path. A file that left the
        // index but not the disk comes again later as untracked, unless it is ignored.
        for (letters, path) in git::fields(&output).filter_map(|record| record.split_at_checked(3)) {
            let index = letters[0];
            let working_tree = letters[1];
            match (index, working_tree) {
                (b' ', b'A') => intended.push(path),
                (b' ' | b'?', _) => {}
                _ => _ = staged.insert(path),
            }
            let now = match (index, working_tree) {
                (b'U', _) | (_, b'U') => State::Edited,
                (b'D', _) | (_, b'D') => State::Absent,
                _ => State::Edited,
            };
            let in_head = !matches!((index, working_tree), (b'?' | b'A', _) | (_, b'A'));
            let path = self.project_path(path);
            let in_image = differences.get(&path).map_or(in_head, |known| known.in_image);
            uncommitted.insert(path.clone());
            differences.insert(path, Difference { in_image, now });
        }
        let staged = if self.is_subfolder() { Staged::default() } else { self.staged(&staged, &intended)? };
        Ok((uncommitted, staged))
    }

    fn project_path(&self, from_root: &[u8]) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(from_root));
        path.strip_prefix(&self.prefix).unwrap_or(path).to_owned()
    }
}

impl Changes {
    fn none(repository: Repository) -> Self {
        Self {
            removed: Vec::new(),
            written: Vec::new(),
            git: None,
            known_commit: repository.commit.clone(),
            uncommitted: BTreeSet::new(),
            git_digest: String::new(),
            image_git_digest: String::new(),
            blobs: BTreeMap::new(),
            submodules: BTreeSet::new(),
            repository,
        }
    }

    /// Whether any file is removed or written.
    pub fn has_files(&self) -> bool {
        !self.removed.is_empty() || !self.written.is_empty()
    }

    pub(super) fn retain_written(&mut self, keeps: impl Fn(&Path) -> bool) {
        self.written.retain(|path| keeps(path));
        self.blobs.retain(|path, _| keeps(path));
        self.submodules.retain(|path| keeps(path));
    }

    /// Whether the written files need nothing to be fetched: no submodule, and nothing from Git LFS.
    pub fn is_at_hand(&self) -> bool {
        let has_no_large_files = || self.repository.uses_large_files().is_ok_and(|uses| !uses);
        self.submodules.is_empty() && (self.blobs.is_empty() || has_no_large_files())
    }

    /// The repository, at the commit that these lead to or that an upload goes on top of.
    pub fn repository(&self) -> &Repository {
        &self.repository
    }

    /// Has git get its state [as a session sees it](GitState::for_session).
    pub fn for_session(mut self) -> Result<Self> {
        let state = self.git.take().or(self.repository.git_state()?.map(Arc::unwrap_or_clone));
        self.git =
            state.map(|state| state.for_session()).filter(|state| state.digest() != self.image_git_digest);
        Ok(self)
    }

    /// All that is removed or written.
    pub fn paths(&self) -> Vec<PathBuf> {
        [&*self.removed, &self.written].concat()
    }

    /// Writes a tar stream of the written files as they are now. It has no entries for their folders.
    pub fn write_tar(&self, out: &mut dyn Write) -> Result<()> {
        let mut archive = Archive::new(out);
        let Self { blobs, submodules, repository, .. } = self;
        let mut others =
            self.written.iter().filter(|path| !blobs.contains_key(*path) && !submodules.contains(*path));
        match &repository.upload {
            Some(upload) => upload.add_files(repository, &mut archive)?,
            None => {
                others.try_for_each(|path| archive.add_path(path, &repository.dir.join(path), |mode| mode))?
            }
        }
        if !blobs.is_empty() {
            let mut objects = Objects::new(&repository.dir)?;
            let mut large = LargeFiles::new(repository);
            for (path, blob) in blobs {
                archive.add_blob(path, blob, &mut objects, &mut large)?;
            }
        }
        if !submodules.is_empty() {
            for path in submodules {
                // git takes a submodule without even a folder for a deleted one.
                archive.add_folder(path, 0o755)?;
            }
            for Submodule { path, repository } in repository.submodules(|path| submodules.contains(path))? {
                repository.add_checkout(&path, &mut archive)?;
            }
        }
        archive.finish()
    }
}
