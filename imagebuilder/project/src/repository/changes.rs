//! What takes an image's checkout to the project as it is now.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Repository;
use super::archive::{Archive, Blob};
use super::large_files::LargeFiles;
use super::submodules::{GITLINK_MODE, Submodule};
use crate::error::Result;
use crate::git::{self, Git, Objects};

/// What takes an image's checkout to the project as it is now. Paths are relative to the project.
#[derive(Debug)]
pub struct Changes {
    /// To delete before anything is written, in this order. Some may be gone already. A folder is listed, after its
    /// files, when a file takes its place.
    pub removed: Vec<PathBuf>,
    /// Files, symbolic links and submodules to create or replace.
    pub written: Vec<PathBuf>,
    /// Set when `HEAD` moved and the checkout has a `.git`.
    pub head: Option<NewHead>,
    /// The written files whose content comes from git and not from the working tree.
    blobs: BTreeMap<PathBuf, Blob>,
    /// The written paths that are submodules.
    submodules: BTreeSet<PathBuf>,
    repository: Repository,
    /// For `git pack-objects`.
    revisions: String,
}

/// Where `HEAD` is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewHead {
    /// The commit's full id.
    pub commit: String,
    /// The branch's short name, unless `HEAD` is detached.
    pub branch: Option<String>,
}

/// A path that may differ from the image.
struct Difference {
    in_image: bool,
    now: State,
}

enum State {
    Absent,
    Committed(Blob),
    Submodule,
    Edited,
}

type Differences = BTreeMap<PathBuf, Difference>;

impl Repository {
    /// [`Self::changes_since`] for the next image: it has no uncommitted file, and always names the branch.
    pub fn commits_since(&self, image_commit: &str) -> Result<Option<Changes>> {
        let changes = Self { follows_working_tree: false, ..self.clone() }.changes_since(image_commit)?;
        Ok(changes.map(|changes| Changes { head: self.new_head(), ..changes }))
    }

    /// Writes these files and submodules as `commit` has them, and leaves `HEAD` alone.
    pub fn contents_at(&self, commit: &str, paths: &[PathBuf]) -> Result<Changes> {
        let repository = Self { commit: commit.to_owned(), follows_working_tree: false, ..self.clone() };
        let mut changes = Changes::none(repository, String::new());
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

    fn new_head(&self) -> Option<NewHead> {
        (!self.is_subfolder()).then(|| NewHead { commit: self.commit.clone(), branch: self.branch.clone() })
    }

    /// Compares the project with an image's commit. Returns `None` if this repository does not have that commit.
    pub fn changes_since(&self, image_commit: &str) -> Result<Option<Changes>> {
        let mut differences = Differences::new();
        let has_moved = image_commit != self.commit;
        if has_moved {
            if !self.has_commit(image_commit)? {
                return Ok(None);
            }
            self.add_committed(image_commit, &mut differences)?;
        }
        if self.follows_working_tree {
            self.add_uncommitted(&mut differences)?;
        }

        let revisions = format!("{}\n^{image_commit}\n", self.commit);
        let mut changes =
            Changes { head: self.new_head().filter(|_| has_moved), ..Changes::none(self.clone(), revisions) };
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
        Ok(Some(changes))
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

    fn add_uncommitted(&self, differences: &mut Differences) -> Result<()> {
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
        // Each record is two letters, for the index and the working tree, a space and a path. A file that left the
        // index but not the disk comes again later as untracked, unless it is ignored.
        for (letters, path) in git::fields(&output).filter_map(|record| record.split_at_checked(3)) {
            let index = letters[0];
            let working_tree = letters[1];
            let now = match (index, working_tree) {
                (b'U', _) | (_, b'U') => State::Edited,
                (b'D', _) | (_, b'D') => State::Absent,
                _ => State::Edited,
            };
            let in_head = !matches!((index, working_tree), (b'?' | b'A', _) | (_, b'A'));
            let path = self.project_path(path);
            let in_image = differences.get(&path).map_or(in_head, |known| known.in_image);
            differences.insert(path, Difference { in_image, now });
        }
        Ok(())
    }

    fn project_path(&self, from_root: &[u8]) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(from_root));
        path.strip_prefix(&self.prefix).unwrap_or(path).to_owned()
    }
}

impl Changes {
    fn none(repository: Repository, revisions: String) -> Self {
        Self {
            removed: Vec::new(),
            written: Vec::new(),
            head: None,
            blobs: BTreeMap::new(),
            submodules: BTreeSet::new(),
            repository,
            revisions,
        }
    }

    /// Whether the image's checkout is already right.
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.written.is_empty() && self.head.is_none()
    }

    /// All that is removed or written.
    pub fn paths(&self) -> Vec<PathBuf> {
        [&*self.removed, &self.written].concat()
    }

    /// Writes a tar stream of the written files as they are now. It has no entries for their folders.
    pub fn write_tar(&self, out: &mut dyn Write) -> Result<()> {
        let mut archive = Archive::new(out);
        let Self { blobs, submodules, repository, .. } = self;
        for path in
            self.written.iter().filter(|path| !blobs.contains_key(*path) && !submodules.contains(*path))
        {
            archive.add_path(path, &repository.dir.join(path), |mode| mode)?;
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

    /// Writes a git pack of the objects that the new head has and the image's commit lacks, which may be none.
    pub fn write_pack(&self, out: &mut dyn Write) -> Result<()> {
        Git::new(&self.repository.dir, "pack-objects")
            .args(["--quiet", "--revs", "--stdout"])
            .stream(&self.revisions, out)
    }
}
